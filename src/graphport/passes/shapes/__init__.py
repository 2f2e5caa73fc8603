"""Arithmetic on sizes: what inference knows of it becomes a constant, or is computed once."""

from graphport.passes.shapes import arithmetic, broadcasts, targets  # noqa: F401
