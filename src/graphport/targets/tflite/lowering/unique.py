"""Unique. The builtin takes a vector, and lists its values in the order in which they first appear."""

import numpy as np

from graphport.graph import Facts, Node, Permutation, Value, sizes
from graphport.ops import cast, constant, loop, multi, op, transpose
from graphport.ops.lengths import filled, joined, length, lengths, positions, reshaped, scalar, zeros
from graphport.ops.parameters import axis_of
from graphport.rewrite import Outcome
from graphport.targets.tflite.builtins import builtins
from graphport.targets.tflite.lowering.extents import INT32
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative


@lowering("Unique", exact=True)
def lower_unique(node: Node) -> Outcome:
    """UNIQUE, and TOPK_V2 to sort; along an axis, a WHILE over the elements of a slice"""
    x, is_flat = node.input(0), node.attr("axis") is None
    x, axis = (op("Reshape", x, [-1]), 0) if is_flat else (x, axis_of(node))
    keys = x if x.rank == 1 else _ranks_of_slices(x, axis)
    values, numbers = _distinct(keys, ascending=bool(node.attr("sorted")))
    count, places = length(values, 0), op("Unsqueeze", numbers, [1])
    own = cast(positions(length(keys, 0)), INT32)
    beyond = filled(count, constant(np.iinfo(INT32).max, INT32))
    firsts = nonnegative(cast(op("ScatterND", beyond, places, own, reduction="min"), np.int64))
    ones = filled(length(keys, 0), constant(1, INT32))
    counts = cast(op("ScatterND", zeros(count, own), places, ones, reduction="add"), np.int64)
    y = values if x.rank == 1 else op("Gather", x, firsts, axis=axis)
    return [y, firsts, numbers, counts][: len(node.outputs)]


def _distinct(x: Value, *, ascending: bool) -> tuple[Value, Value]:
    """The values of a vector, and for each element the number of its value."""
    results = [Facts(x.dtype, (sizes.unknown(),)), Facts(INT32, x.shape)]
    values, numbers = builtins("UNIQUE", results, x, idx_out_type="INT32")
    if ascending:
        values, order = multi("TopK", 2, values, length(values, 0), largest=0)
        _, ranks = multi("TopK", 2, cast(order, INT32), length(values, 0), largest=0)
        numbers = op("Gather", ranks, nonnegative(numbers))
    return values, nonnegative(cast(numbers, np.int64))


def _ranks_of_slices(x: Value, axis: int) -> Value:
    """A number for each slice, in lexicographic order: each step breaks the ties by one more element."""
    slices = transpose(x, Permutation([*range(axis), *range(axis + 1, x.rank), axis]))
    width, count = op("ReduceProd", joined(1, lengths(slices, 0, -1))), length(x, axis)
    columns = reshaped(slices, width, count)

    def refine(step: Value, going: Value, ranks: Value) -> list[Value]:
        _, own = _distinct(op("Gather", columns, step), ascending=True)
        return [going, _distinct(op("Add", op("Mul", ranks, count), own), ascending=True)[1]]

    return loop(scalar(width), None, [filled(count, constant(0, np.int64))], refine)[0]
