"""Data movement and Casts: the fewest nodes that put the same elements in the same places."""

from graphport.passes.movement import (
    casts,
    chains,
    merges,
    padding,
    propagation,
    redundant_reshapes,
    selection,
    stacks,
)
from graphport.rewrite import steps

STEPS = steps(
    casts.drop_idle_cast,
    casts.merge_casts,
    casts.drop_lossy_round_trip,
    casts.drop_clamp_before_quantizer,
    chains.join_interrupted_movement,
    merges.drop_idle_movement,
    merges.cancel_block_operators,
    merges.merge_transposes,
    merges.merge_reshapes,
    redundant_reshapes.broadcast_without_reshape,
    redundant_reshapes.reduce_without_reshape,
    padding.drop_sliced_padding,
    propagation.carry_movement,
    selection.reshape_indices,
)
#: Tried after the steps of every family.
LATE = steps(
    chains.shorten_movement,
    selection.gather_selections,
    stacks.move_stack_as_one,
)
