"""Operators that read or write at indices. TFLite takes no negative index, so these are wrapped first."""

import numpy as np

from graphport.graph import Facts, Node, Permutation, Value
from graphport.ops import cast, op, transpose
from graphport.ops.lengths import positions, scalar
from graphport.ops.matching import counts_exactly
from graphport.ops.parameters import axis_of
from graphport.rewrite import NO_MATCH, Decline, Outcome
from graphport.targets.tflite.builtins import builtin, builtins
from graphport.targets.tflite.lowering.extents import INT32, along, int32, positions_along, scalar_length
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.lowerings import lowering, selection
from graphport.targets.tflite.lowering.signs import is_nonnegative


def wrapped(indices: Value, lengths: Value) -> Value:
    """Indices in 32 bits and counted from the front. One that is out of range stays so, and fails the run."""
    if is_nonnegative(indices):
        return int32(indices)
    indices = int32(indices)
    shifted = computed("Add", indices, int32(lengths))
    return computed("Where", computed("Less", indices, 0), shifted, indices)


@lowering("Gather")
def lower_gather(node: Node) -> Outcome:
    """GATHER"""
    x, indices, axis = node.input(0), node.input(1), axis_of(node)
    return builtin("GATHER", x, wrapped(indices, scalar_length(x, axis)), axis=axis)


@lowering("GatherElements")
def lower_gather_elements(node: Node) -> Outcome:
    """GATHER with batch axes, or GATHER_ND"""
    (x, indices), axis = node.given, axis_of(node)
    if axis == x.rank - 1 and x.shape[:axis] == indices.shape[:axis]:
        return builtin("GATHER", x, wrapped(indices, scalar_length(x, axis)), axis=axis, batch_dims=axis)
    return op("GatherND", x, coordinates(indices, axis))


def _grid(indices: Value, axes: range, shape: Value) -> list[Value]:
    """For each of `axes`, the position along it of each element of `indices`, broadcast to `shape`."""
    return [op("Expand", positions_along(indices, axis), shape) for axis in axes]


def coordinates(indices: Value, axis: int) -> Value:
    """Indices along one axis, as full coordinates along a new last axis."""
    parts = _grid(indices, range(indices.rank), op("Shape", indices))
    parts[axis] = cast(indices, np.int64)
    return op("Concat", *(op("Unsqueeze", part, [-1]) for part in parts), axis=-1)


@lowering("GatherND")
def lower_gather_nd(node: Node) -> Outcome:
    """GATHER_ND"""
    x, indices = node.given
    if batch := node.attr("batch_dims"):
        column = op("Concat", op("Shape", indices, end=-1), [1], axis=0)
        return op("GatherND", x, op("Concat", *_grid(indices, range(batch), column), indices, axis=-1))
    return builtin("GATHER_ND", x, wrapped(indices, op("Shape", x, end=indices.size(-1))))


@lowering("NonZero")
def lower_non_zero(node: Node) -> Outcome:
    """WHERE"""
    x, y = node.input(0), node.output
    if x.rank == 0:
        return Decline("its input is a scalar")
    found = builtin("WHERE", cast(x, bool), facts=Facts(y.dtype, y.shape[::-1]))
    found = cast(cast(found, np.int32), np.int64)
    return op("Reshape", found, [1, -1]) if x.rank == 1 else transpose(found, [1, 0])


@lowering("Compress")
def lower_compress(node: Node) -> Outcome:
    """WHERE and GATHER"""
    x, axis = node.input(0), node.attr("axis")
    kept = op("Reshape", op("NonZero", node.input(1)), [-1])
    return op("Gather", op("Reshape", x, [-1]) if axis is None else x, kept, axis=axis or 0)


@lowering("TopK")
def lower_top_k(node: Node) -> Outcome:
    """TOPK_V2"""
    x, largest = node.input(0), node.attr("largest")
    swap = Permutation.swapping(x.rank, axis_of(node), -1)
    shape, count = swap.apply(node.output.shape), int32(scalar(node.input(1)))
    source = transpose(x if largest else _in_reverse_order(x), swap)
    values, indices = builtins("TOPK_V2", [Facts(x.dtype, shape), Facts(INT32, shape)], source, count)
    return [
        transpose(values if largest else _in_reverse_order(values), swap),
        transpose(cast(indices, np.int64), swap),
    ]


def _in_reverse_order(x: Value) -> Value:
    """Its own inverse. Negation would wrap around for unsigned integers, and for the lowest signed one."""
    return op("Sub", ~np.zeros((), x.dtype), x) if x.dtype.kind in "iu" else op("Neg", x)


@lowering("OneHot")
def lower_one_hot(node: Node) -> Outcome:
    """EQUAL and SELECT_V2"""
    (indices, depth, values), rank = node.given, node.output.rank
    axis, depth = node.attr("axis") % rank, cast(scalar(depth), np.int32)
    classes = along(cast(positions(depth), np.int32), axis, rank)
    hot = op("Equal", op("Unsqueeze", wrapped(cast(indices, np.int64), depth), [axis]), classes)
    return op("Where", hot, op("Slice", values, [1], [2]), op("Slice", values, [0], [1]))


@selection("ReverseSequence")
def select_reverse_sequence(node: Node) -> Outcome:
    """REVERSE_SEQUENCE"""
    x, lengths = node.given
    axes = {"seq_dim": node.attr("time_axis"), "batch_dim": node.attr("batch_axis")}
    return builtin("REVERSE_SEQUENCE", x, int32(lengths), **axes)


@lowering("Range")
def count_float_range(node: Node) -> Outcome:
    """Of floats, from an exact count: RANGE rounds its quotient, and so may have one element less"""
    start, limit, step = map(scalar, node.given)
    if start.dtype.kind != "f" or counts_exactly(start, step):
        return NO_MATCH
    span = op("Sub", limit, start)
    rest = op("Mod", span, step, fmod=1)
    whole = op("Round", op("Div", op("Sub", span, rest), step))
    taken = op("Sub", limit, span)  # Knuth's two-sum, for what the subtraction rounded away
    lost = op("Add", op("Sub", limit, op("Add", span, taken)), op("Sub", taken, start))
    count = op("Max", op("Add", whole, op("Ceil", op("Div", op("Add", rest, lost), step))), 0)
    return op("Add", op("Mul", cast(positions(count), start.dtype), step), start)
