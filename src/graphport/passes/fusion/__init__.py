"""Several operators that one standard operator can do."""

from graphport.passes.fusion import activations, matrices, normalizations, padding  # noqa: F401
