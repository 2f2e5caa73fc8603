"""Constant scales and offsets: into the weights next to them, into each other, and past joins."""

from graphport.passes.affine import folding, joins, runs, splits
from graphport.rewrite import steps

STEPS = steps(
    folding.fold_affine_backward,
    folding.fold_affine_forward,
    joins.move_equal_affine_past_add,
    joins.move_offsets_past_add,
    joins.move_affine_past_concat,
    runs.collapse_affine_pair,
    runs.collapse_affine_run,
    runs.merge_operand_scales,
    splits.fold_scales_before_split,
)
#: Tried after the steps of every family.
LATE = steps(
    folding.fold_scale_past_offset,
)
