"""Slice and Pad. Their builtins take an amount for every axis, and Pad takes no negative one."""

from collections.abc import Sequence

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, multi, op
from graphport.ops.matching import scalar_of
from graphport.ops.parameters import ENDLESS, axes_in, cuts, indices_of
from graphport.rewrite import NO_MATCH, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import INT32_MAX, cropped, int32, narrow_source, scalar_length
from graphport.targets.tflite.lowering.lowerings import lowering, selection
from graphport.targets.tflite.lowering.signs import is_nonnegative, nonnegative

#: A longer step is cut down to its axis, since LiteRT 2.1 adds steps to an offset of 32 bits.
MAX_PLAIN_STEP = 1024


@selection("Slice")
def select_slice(node: Node) -> Outcome:
    """SLICE, or STRIDED_SLICE with steps or symbolic sizes"""
    x, starts, ends = node.given[:3]
    given_axes, given_steps, count = node.optional(3), node.optional(4), starts.size(0)
    axes = axes_in(given_axes.ints, x.rank) if given_axes else range(count)
    steps = given_steps or constant([1] * count, np.int64)
    if all(bound.constant is not None for bound in (starts, ends, steps)):
        taken = {
            axis: indices_of(cut, x.size(axis))
            for axis, cut in cuts(node).items()
            if isinstance(x.shape[axis], int)
        }
        if len(taken) == count and all(part.step == 1 or len(part) < 2 for part in taken.values()):
            begin = [max(0, taken[axis].start) if axis in taken else 0 for axis in range(x.rank)]
            return builtin("SLICE", x, begin, [len(taken[a]) if a in taken else -1 for a in range(x.rank)])
    whole = sum(1 << axis for axis in range(x.rank) if axis not in axes)
    endless = 0
    if ends.constant is not None and steps.constant is not None:
        bounds = zip(axes, ends.ints, steps.ints, strict=True)
        endless = sum(1 << axis for axis, end, step in bounds if (end if step > 0 else -end) >= ENDLESS)
        # XNNPACK reads an end of 0 as "to the end". It leaves a slice with a step to LiteRT's own kernel.
        steps = constant(np.where((ends.array == 0) & (steps.array == 1), 2, steps.array))
    if _may_start_before_its_axis(starts, steps):
        # A backward slice that starts before its axis takes the first element in ONNX, and none in TFLite.
        starts = op("Max", _saturated(starts), op("Neg", _lengths(x, axes, least=1)))
    if steps.constant is None or max(map(abs, steps.ints)) > MAX_PLAIN_STEP:
        longest = _lengths(x, axes, least=2)
        steps = op("Max", op("Min", _saturated(steps), longest), op("Neg", longest))
    vectors = [
        _for_all_axes(_saturated(v), axes, x.rank, rest) for v, rest in ((starts, 0), (ends, 0), (steps, 1))
    ]
    return builtin("STRIDED_SLICE", x, *vectors, begin_mask=whole, end_mask=whole | endless)


def _may_start_before_its_axis(starts: Value, steps: Value) -> bool:
    if steps.constant is None:
        return True
    backward = steps.array < 0
    return bool(backward.any() if starts.constant is None else (starts.array[backward] < -1).any())


def _lengths(x: Value, axes: Sequence[int], least: int) -> Value:
    return op("Max", op("Gather", int32(op("Shape", x)), np.array(axes, np.int32)), least)


def _saturated(bounds: Value) -> Value:
    if bounds.dtype == np.int64 and not narrow_source(bounds):
        bounds = op("Max", op("Min", bounds, INT32_MAX), -INT32_MAX)
    return int32(bounds)


def _for_all_axes(vector: Value, axes: Sequence[int], rank: int, rest: int) -> Value:
    """A vector with an element for each of `axes`, as one with an element for each axis."""
    return _picked(vector, [axes.index(axis) if axis in axes else len(axes) for axis in range(rank)], rest)


def _picked(vector: Value, places: Sequence[int] | Sequence[Sequence[int]], rest: int) -> Value:
    """Elements of a vector of int32, where the place behind its end holds `rest`."""
    order = np.array(places, np.int32)
    if order.max() == vector.size(0):
        vector = op("Concat", vector, np.array([rest], np.int32), axis=0)
    return vector if np.array_equal(order, np.arange(vector.size(0))) else op("Gather", vector, order)


@lowering("Pad")
def plain_pad(node: Node) -> Outcome:
    """Negative padding as a slice, and the modes `edge` and `wrap` as GATHER"""
    x, pads, mode, axes = node.input(0), node.input(1), node.attr("mode"), _padded_axes(node)
    if not is_nonnegative(pads):
        growth = nonnegative(op("Max", pads, 0))
        if mode == "constant":  # it may crop more than there was
            return _cut(op("Pad", x, growth, *node.inputs[2:]), pads, axes)
        return op("Pad", _cut(x, pads, axes), growth, *node.inputs[2:], mode=mode)
    if mode in ("constant", "reflect"):
        return NO_MATCH
    for place, axis in enumerate(axes):
        before, after = (
            op("Gather", pads, constant(index, np.int64)) for index in (place, place + len(axes))
        )
        if scalar_of(before) != 0 or scalar_of(after) != 0:
            size = scalar_length(x, axis)
            places = op("Range", op("Neg", before), op("Add", size, after), 1)
            inside = (
                op("Mod", places, size)
                if mode == "wrap"
                else op("Min", op("Max", places, 0), op("Sub", size, 1))
            )
            x = op("Gather", x, nonnegative(inside), axis=axis)
    return x


def _padded_axes(pad: Node) -> Sequence[int]:
    given, rank = pad.optional(3), pad.input(0).rank
    return axes_in(given.ints, rank) if given else range(rank)


def _cut(x: Value, pads: Value, axes: Sequence[int]) -> Value:
    """`x` without what the negative ones among `pads` take away."""
    if pads.constant is not None:
        margins = np.zeros((2, x.rank), np.int64)
        margins[:, axes] = np.maximum(0, -pads.array.astype(np.int64)).reshape(2, -1)
        return cropped(x, margins.T.tolist())
    starts, after = multi("Split", 2, op("Max", op("Neg", pads), 0), num_outputs=2)
    return op("Slice", x, starts, op("Sub", op("Gather", op("Shape", x), axes), after), axes)


@selection("Pad")
def select_pad(node: Node) -> Outcome:
    """PAD, PADV2 or MIRROR_PAD"""
    x, fill, axes = node.input(0), node.optional(2), _padded_axes(node)
    count = len(axes)
    places = [[axes.index(a), axes.index(a) + count] if a in axes else [2 * count] * 2 for a in range(x.rank)]
    amounts = _picked(int32(node.input(1)), places, 0)
    if node.attr("mode") == "reflect":
        return builtin("MIRROR_PAD", x, amounts, mode="REFLECT")
    if fill is None or scalar_of(fill) == 0:
        return builtin("PAD", x, amounts)
    return builtin("PADV2", x, amounts, fill)
