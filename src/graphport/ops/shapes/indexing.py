"""Inference for operators that take parts of tensors, join them, pad them or resample them."""

from fractions import Fraction
from functools import reduce

import numpy as np

from graphport.graph import Facts, Node, NotKnown, Size, sizes
from graphport.ops.parameters import ENDLESS, Cut, axes_in, axis_in, axis_of, cuts, indices_of, padding
from graphport.ops.shapes.registry import as_extent, elements_or_unknown, infers, like

#: A float32 scale times a size is exact if the scale is a fraction with a denominator up to this.
EXACT_DENOMINATOR = 64


@infers("Concat")
def concat(node: Node) -> Facts:
    known = [value.facts.without_contents() for value in node.given if value.facts.shape is not None]
    shape = list(reduce(Facts.refined, known).shape or ()) if known else list(node.input(0).shape)
    axis = axis_in(node.attr("axis"), len(shape))
    shape[axis] = sum(v.shape[axis] if v.facts.shape is not None else sizes.unknown() for v in node.given)
    return like(node.input(0), shape)


@infers("Split")
def split(node: Node) -> list[Facts]:
    x, axis, count = node.input(0), axis_of(node), len(node.outputs)
    if (given := node.optional(1)) is not None:
        parts = [as_extent(part) for part in elements_or_unknown(given)]
    elif node.attr("num_outputs") or isinstance(x.shape[axis], int):
        part = (x.shape[axis] + count - 1) // count
        parts = [part] * (count - 1) + [x.shape[axis] - part * (count - 1)]
    else:
        parts = [x.shape[axis] // count] * count
    return [like(x, (*x.shape[:axis], part, *x.shape[axis + 1 :])) for part in parts]


@infers("Slice")
def slice_(node: Node) -> Facts:
    x, axes = node.input(0), node.optional(3)
    shape = list(x.shape)
    try:
        for axis, cut in cuts(node).items():
            shape[axis] = _cut_length(cut, shape[axis])
    except NotKnown:
        for axis in axes_in(axes.ints, x.rank) if axes else range(node.input(1).size(0)):
            shape[axis] = sizes.unknown()
    return like(x, shape)


def _cut_length(cut: Cut, length: Size) -> Size:
    start, end, step = cut
    if isinstance(length, int) and isinstance(start, int) and isinstance(end, int):
        return len(indices_of(cut, length))
    if step < 0:
        reverses = isinstance(start, int) and isinstance(end, int) and end <= -ENDLESS
        reverses = reverses and (start == -1 or (isinstance(start, int) and start >= ENDLESS))
        return (length - step - 1) // -step if reverses else sizes.unknown()
    first, last = _position(start, length), _position(end, length)
    if first is None or last is None:
        return sizes.unknown()
    distance = last if first == 0 else sizes.maximum(last - first, 0)
    return (distance + step - 1) // step


def _position(bound: Size, length: Size) -> Size | None:
    """Where a bound of a forward slice falls, between 0 and `length`."""
    if bound == 0 or (isinstance(bound, int) and bound <= -ENDLESS):
        return 0
    if bound == length or (isinstance(bound, int) and bound >= ENDLESS):
        return length
    if isinstance(bound, int) and bound < 0:
        return sizes.maximum(length + bound, 0)
    return sizes.minimum(bound, length) if sizes.is_nonnegative(bound) else None


@infers("Gather")
def gather(node: Node) -> Facts:
    x, axis = node.input(0), axis_of(node)
    return like(x, (*x.shape[:axis], *node.input(1).shape, *x.shape[axis + 1 :]))


@infers("NonZero")
def non_zero(node: Node) -> Facts:
    """For a scalar the standard gives no row, and ONNX Runtime one."""
    return Facts(
        np.dtype(np.int64), (len(node.input(0).facts.shape or ()) or sizes.unknown(), sizes.unknown())
    )


@infers("Pad")
def pad(node: Node) -> Facts:
    x = node.input(0)
    return like(
        x, (size + before + after for size, (before, after) in zip(x.shape, padding(node), strict=True))
    )


@infers("Resize")
def resize(node: Node) -> Facts:
    x, scales, wanted = node.input(0), node.optional(2), node.optional(3)
    shape = list(x.shape)
    axes = axes_in(node.attr("axes") or range(x.rank), x.rank)
    if wanted is not None and node.attr("keep_aspect_ratio_policy") == "stretch":
        new = [as_extent(size) for size in elements_or_unknown(wanted)]
    elif wanted is None and scales and node.attr("coordinate_transformation_mode") != "tf_crop_and_resize":
        new = [
            _scaled(shape[axis], scale)
            for axis, scale in zip(axes, scales.array.ravel().tolist(), strict=True)
        ]
    else:
        new = [sizes.unknown() for _ in axes]
    for axis, size in zip(axes, new, strict=True):
        shape[axis] = size
    return like(x, shape)


@infers("legacy.Resize")
def legacy_resize(node: Node) -> Facts:
    x = node.input(0)
    return like(
        x, (_scaled(*pair) for pair in zip(x.shape, node.input(1).array.ravel().tolist(), strict=True))
    )


def _scaled(size: Size, scale: float) -> Size:
    if not np.isfinite(scale):
        raise ValueError("the scale is not a number")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale)
    return (
        size * ratio.numerator // ratio.denominator
        if ratio.denominator <= EXACT_DENOMINATOR
        else sizes.unknown()
    )
