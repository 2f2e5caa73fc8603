"""Clean-up: constants, operators that do nothing, and work that is done twice."""

from graphport.passes.cleanup import duplicates, folding, no_ops  # noqa: F401
