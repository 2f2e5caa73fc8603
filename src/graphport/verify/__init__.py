"""Decide by running them whether two model files compute the same.

This package knows files and runtimes only. It shares no code with the readers, rules and writers that it
checks.
"""

from graphport.verify.subject import Subject, Values
from graphport.verify.verdict import OutputError, Parting, Verification
from graphport.verify.verifier import Verifier, verify

__all__ = ["OutputError", "Parting", "Subject", "Values", "Verification", "Verifier", "verify"]
