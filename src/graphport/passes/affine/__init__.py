"""Constant scales and offsets: into the weights next to them, into each other, and past joins."""

from graphport.passes.affine import biases, folding, joins, runs, splits  # noqa: F401
