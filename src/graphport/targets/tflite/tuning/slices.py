"""XNNPACK takes SLICE, but neither GATHER nor SPLIT_V."""

from itertools import accumulate, pairwise

import numpy as np

from graphport.graph import Node
from graphport.ops import op
from graphport.ops.lengths import BEYOND
from graphport.ops.parameters import axis_of
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("Gather", exact=True, required=True, tuning=True)
def slice_for_gather(node: Node) -> Outcome:
    """SLICE for one constant index or a run of them"""
    x, indices, axis = node.input(0), node.input(1), axis_of(node)
    if indices.constant is not None and indices.rank < 2 and indices.array.size:
        first, count = int(indices.array.flat[0]), indices.array.size
        if (first >= 0 or first + count <= 0) and np.array_equal(
            indices.array.ravel(), first + np.arange(count)
        ):
            part = op("Slice", x, [first], [first + count or BEYOND], [axis])
            return part if indices.rank else op("Squeeze", part, [axis])
    return NO_MATCH


@rule("Split", exact=True, required=True, tuning=True)
def slices_for_split(node: Node) -> Outcome:
    """A SLICE for each of several parts of fixed, unequal sizes"""
    axis = axis_of(node)
    parts = [value.shape[axis] for value in node.outputs]
    if (len(set(parts)) == 1 and parts[0] != 0) or not all(isinstance(part, int) for part in parts):
        return NO_MATCH
    bounds = accumulate((value.size(axis) for value in node.outputs), initial=0)
    return [op("Slice", node.input(0), [start], [end], [axis]) for start, end in pairwise(bounds)]
