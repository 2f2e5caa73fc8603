"""Clean-up: constants, operators that do nothing, and work that is done twice."""

from graphport.passes.cleanup import duplicates, folding, logic, no_ops, parts, reductions, sequences  # noqa: F401
