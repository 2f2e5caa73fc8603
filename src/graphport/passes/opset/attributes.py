"""Operators that an opset has, but without some attribute, input or element type."""

from itertools import chain, repeat

import numpy as np

from graphport.graph import Node, Permutation, Size, Value
from graphport.graph.sizes import exact_quotient, is_nonnegative
from graphport.ops import cast, constant, op, rebuild, traits, transpose
from graphport.ops.lengths import BEYOND, flipped
from graphport.ops.parameters import axes_in, axis_of
from graphport.ops.shapes.registry import elements_or_unknown
from graphport.passes.cleanup.parts import constant_padding
from graphport.passes.opset.lacking import where_lacking
from graphport.rewrite import NO_MATCH, Outcome


@where_lacking("Shape")
def slice_whole_shape(node: Node) -> Outcome:
    """Shape(x, start, end) = Slice(Shape(x))"""
    if not node.attributes:
        return NO_MATCH
    return op("Slice", op("Shape", node.input(0)), [node.attr("start")], [node.attr("end", BEYOND)])


@where_lacking("Reshape")
def drop_allowzero(node: Node) -> Outcome:
    """Reshape with `allowzero` = Reshape without, of a tensor that is empty along each axis where the result is"""
    (x, target), result = node.given, node.output
    if not node.attr("allowzero"):
        return NO_MATCH
    if result.is_static and 0 in result.shape:
        return constant(np.zeros(result.static_shape, result.dtype))
    pairs = zip(elements_or_unknown(target), chain(x.facts.shape or (), repeat(1)), strict=False)
    if not all(_is_zero_only_with(asked, own) for asked, own in pairs):
        column = op("Reshape", x, [-1] + [1] * (target.size(0) - 1))
        x = op("Tile", column, cast(cast(target, bool), np.int64))
    return op("Reshape", x, target)


def _is_zero_only_with(asked: Size, own: Size) -> bool:
    """Without `allowzero`, a 0 in the target copies the input's `own` size of that axis."""
    return asked == -1 or is_nonnegative(asked - 1) or exact_quotient(own, asked) is not None


@where_lacking("Pad")
def pad_every_axis(node: Node) -> Outcome:
    """A Pad of some `axes` = a Pad of all, most by nothing; wrapping = a Concat of the ends"""
    x = node.input(0)
    if node.optional(3) is None and node.attr("mode") != "wrap":
        return NO_MATCH
    amounts = constant_padding(node)
    if node.attr("mode") != "wrap":
        return rebuild(node, x, amounts.T.ravel(), node.optional(2))
    for axis, (before, after) in enumerate(amounts.tolist()):
        if before or after:
            x = op("Gather", x, np.arange(-before, x.size(axis) + after) % x.size(axis), axis=axis)
    return x


@where_lacking("Resize")
def resize_every_axis(node: Node) -> Outcome:
    """A Resize of some `axes`, or to sizes that are whole multiples = a Resize with a scale for each axis"""
    x, scales = node.input(0), node.optional(2)
    if node.optional(1) or node.attr("keep_aspect_ratio_policy") != "stretch":
        return NO_MATCH
    axes = axes_in(node.attr("axes") or range(x.rank), x.rank)
    if scales is None and node.attr("axes"):
        places = [x.rank + axes.index(axis) if axis in axes else axis for axis in range(x.rank)]
        sizes = op("Gather", op("Concat", op("Shape", x), node.input(3), axis=0), places)
        return rebuild(node, x, None, None, sizes, axes=None)
    if scales is None:
        ratios = [exact_quotient(new, old) for new, old in zip(node.output.shape, x.shape, strict=True)]
        whole = all(isinstance(ratio, int) for ratio in ratios)
        return rebuild(node, x, None, np.array(ratios, np.float32)) if whole else NO_MATCH
    if not node.attr("axes"):
        return NO_MATCH
    places = [1 + axes.index(axis) if axis in axes else 0 for axis in range(x.rank)]
    return rebuild(node, x, None, op("Gather", op("Concat", [1.0], scales, axis=0), places), axes=None)


@where_lacking(*traits.REDUCTIONS)
def drop_noop_flag(node: Node) -> Outcome:
    """`noop_with_empty_axes` matters only without axes, where a sum, mean, extreme or product is its input"""
    if not node.attr("noop_with_empty_axes"):
        return NO_MATCH
    if (axes := node.optional(1)) and axes.ints:
        return rebuild(node, noop_with_empty_axes=None)
    plain = node.kind in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
    return node.input(0) if plain else NO_MATCH


@where_lacking("ArgMax", "ArgMin")
def search_backward(node: Node) -> Outcome:
    """The last extreme = the first extreme of the reversed axis, counted from the end"""
    x, axis = node.input(0), axis_of(node)
    if not node.attr("select_last_index"):
        return NO_MATCH
    (first,) = rebuild(node, flipped(x, axis), select_last_index=None)
    return op("Sub", op("Sub", op("Gather", op("Shape", x), axis), 1), first)


@where_lacking("LSTM", "GRU", "RNN")
def time_major_recurrence(node: Node) -> Outcome:
    """A batch-major recurrent operator = the time-major one between Transposes"""
    if not node.attr("layout"):
        return NO_MATCH
    swap = Permutation((1, 0, 2))
    inputs = [
        transpose(value, swap) if value and i in (0, 5, 6) else value for i, value in enumerate(node.inputs)
    ]
    steps, *states = rebuild(node, *inputs, layout=None)
    return [transpose(steps, (2, 0, 1, 3)), *(transpose(state, swap) for state in states)]


@where_lacking("DepthToSpace")
def reorder_depth(node: Node) -> Outcome:
    """DepthToSpace in the order CRD = in the order DCR, of reordered channels"""
    x, block = node.input(0), node.attr("blocksize")
    if node.attr("mode") != "CRD":
        return NO_MATCH
    order = np.arange(x.size(1)).reshape(-1, block * block).T.ravel()
    return rebuild(node, op("Gather", x, order, axis=1), mode=None)


@where_lacking("DequantizeLinear")
def spell_out_dequantize(node: Node) -> Outcome:
    """DequantizeLinear with a scale per channel = (x - zero point) * scale"""
    x, scale, zero = node.input(0), node.input(1), node.optional(2)
    if node.attr("block_size") or x.dtype.kind not in "iu" or scale.dtype != node.output.dtype:
        return NO_MATCH

    def spread(vector: Value) -> Value:
        return op("Reshape", vector, [-1, *[1] * (x.rank - 1 - axis_of(node))]) if vector.rank else vector

    whole = cast(x, scale.dtype)
    return op("Mul", op("Sub", whole, spread(cast(zero, scale.dtype))) if zero else whole, spread(scale))


@where_lacking("Relu", "Clip", "Max", "Min")
def clamp_integers(node: Node) -> Outcome:
    """Relu, Clip, Max and Min of integers = Where over comparisons"""
    x, *others = node.inputs
    if x is None or x.dtype.kind not in "iu":
        return NO_MATCH
    if node.kind == "Relu":
        others = [constant(0, x.dtype)]
    for place, other in enumerate(others):
        keeps_larger = node.kind != "Min" and not (node.kind == "Clip" and place == 1)
        x = op("Where", op("Less" if keeps_larger else "Greater", x, other), other, x) if other else x
    return x


@where_lacking("Pow")
def match_exponent_type(node: Node) -> Outcome:
    """Pow with an exponent of another type = Pow with the exponent cast"""
    base, exponent = node.given
    if base.dtype.kind != "f" or base.dtype == exponent.dtype:
        return NO_MATCH
    return op("Pow", base, cast(exponent, base.dtype))


@where_lacking("Range", exact=False)
def count_in_float32(node: Node) -> Outcome:
    """A Range of 16-bit floats = the Range in float32, cast"""
    dtype = node.output.dtype
    if not traits.is_float(dtype) or dtype.itemsize > 2:
        return NO_MATCH
    return cast(op("Range", *(cast(value, np.float32) for value in node.given)), dtype)


@where_lacking("ReduceMax", "ReduceMin")
def reduce_booleans(node: Node) -> Outcome:
    """An extreme of booleans = that of zeros and ones"""
    x = node.input(0)
    if x.dtype != bool:
        return NO_MATCH
    return op("Greater", rebuild(node, cast(x, np.float32), *node.inputs[1:])[0], 0.5)
