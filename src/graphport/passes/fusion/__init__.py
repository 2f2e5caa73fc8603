"""Several operators that one standard operator can do."""

from graphport.passes.fusion import activations, matrices, normalizations, padding, rectifiers, reshaped  # noqa: F401
