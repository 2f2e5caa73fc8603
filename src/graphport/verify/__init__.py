"""Decide by running them whether two model files compute the same.

This package knows files and runtimes only. It shares no code with the readers, rules and writers that it
checks.
"""

from graphport.verify.files import fits, is_loadable
from graphport.verify.pairing import paired
from graphport.verify.subject import Subject, Values
from graphport.verify.trial import DROWNED
from graphport.verify.verdict import Culprit, FirstDifference, OutputError, Verification
from graphport.verify.verifier import Verifier, verify

__all__ = [
    "DROWNED",
    "Culprit",
    "FirstDifference",
    "OutputError",
    "Subject",
    "Values",
    "Verification",
    "Verifier",
    "fits",
    "is_loadable",
    "paired",
    "verify",
]
