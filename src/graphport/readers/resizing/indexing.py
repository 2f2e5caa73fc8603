"""Ways through operators that pick, pad, repeat or resample. Their parameters often spell out the old batch size."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, op, rebuild, transpose
from graphport.ops.lengths import joined
from graphport.ops.parameters import axes_in, axis_in, axis_of, padding
from graphport.readers.resizing.places import ADDED, measured, with_entry
from graphport.readers.resizing.ways import Way, aligned, along, carries, padded, stacked


def _picked(vector: Value, places: Sequence[int]) -> Value:
    indices = np.array(places, np.int64)
    return op("Gather", vector, indices) if vector.constant is None else constant(vector.constant[indices])


@carries("Slice")
def slice_(node: Node) -> Iterator[Way]:
    x, listed, steps = node.input(0), node.optional(3), node.optional(4)
    cut = axes_in(listed.ints, x.rank) if listed else tuple(range(node.input(1).size(0)))
    dtype = node.input(1).dtype

    def without(axis: int, data: Value, starts: Value, ends: Value, *rest: Value | None) -> Sequence[Value]:
        kept = [at for at, other in enumerate(cut) if other != axis]
        if not kept:
            return [op("Identity", data)]
        axes, strides = np.array([cut[at] for at in kept], dtype), steps and _picked(steps, kept)
        return rebuild(node, data, _picked(starts, kept), _picked(ends, kept), axes, strides)

    def batched(data: Value, starts: Value, ends: Value, _: object = None, *rest: Value) -> Sequence[Value]:
        return rebuild(node, data, starts, ends, np.array(cut, dtype) + 1, *rest)

    yield from along(node, (axis for axis in range(x.rank) if axis not in cut))
    for at, axis in enumerate(cut):
        is_forward = steps is None or steps.ints[at] > 0
        if node.output.shape[axis] == x.shape[axis] and (is_forward or x.shape[axis] == 1):
            yield Way([axis], [axis], partial(without, axis))
    yield stacked(node, batched)


@carries("Pad")
def pad(node: Node) -> Iterator[Way]:
    rank, listed = node.output.rank, node.optional(3)

    def batched(x: Value, amounts: Value, fill: Value | None = None, _: object = None) -> Sequence[Value]:
        if listed:
            return rebuild(node, x, amounts, fill, [axis + 1 for axis in axes_in(listed.ints, rank)])
        halves = (_picked(amounts, range(start, start + rank)) for start in (0, rank))
        return rebuild(node, x, joined(0, next(halves), 0, next(halves)), fill)

    yield stacked(node, batched)
    yield from along(node, (axis for axis, amounts in enumerate(padding(node)) if amounts == (0, 0)))


@carries("Expand")
def expand(node: Node) -> Iterator[Way]:
    x, result = node.input(0), node.output

    def keeping(axis: int, data: Value, target: Value) -> Sequence[Value]:
        index = axis - result.rank + target.size(0)
        return rebuild(node, data, with_entry(target, index, 1) if index >= 0 else target)

    for axis in range(result.rank):
        if (own := aligned(x, result, axis)) is not None and x.shape[own] == result.shape[axis]:
            yield Way([own], [axis], partial(keeping, axis))
    yield stacked(node, lambda data, target: rebuild(node, padded(data, x, result.rank), target))


@carries("Tile")
def tile(node: Node) -> Iterator[Way]:
    yield stacked(node, lambda x, repeats: rebuild(node, x, joined(1, repeats)))
    yield from along(node, (axis for axis, count in enumerate(node.input(1).elements) if count == 1))


@carries("Resize", "legacy.Resize")
def resize(node: Node) -> Iterator[Way]:
    x, wanted = node.input(0), node.optional(3)
    mode, policy = (
        node.attr("coordinate_transformation_mode"),
        node.attr("keep_aspect_ratio_policy", "stretch"),
    )
    listed = axes_in(node.attr("axes") or range(x.rank), x.rank)

    def keeping(
        axis: int, data: Value, roi: Value | None, scales: Value | None, target: Value
    ) -> Sequence[Value]:
        return rebuild(node, data, roi, scales, with_entry(target, listed.index(axis), measured(data, axis)))

    yield from along(node, (axis for axis in range(x.rank) if axis not in listed))
    if mode in ("tf_crop_and_resize", "tf_half_pixel_for_nn") or policy != "stretch":
        return  # these move even an axis that keeps its size
    if wanted is not None and wanted.shape != (0,):
        same = (axis for axis in listed if node.output.shape[axis] == x.shape[axis])
        yield from (Way([axis], [axis], partial(keeping, axis)) for axis in same)
    else:
        scales = node.input(2 if node.kind == "Resize" else 1).array
        yield from along(node, (axis for axis, scale in zip(listed, scales, strict=True) if scale == 1))


@carries("Gather")
def gather(node: Node) -> Iterator[Way]:
    data, indices, axis = node.input(0), node.input(1), axis_of(node)
    for other in range(data.rank):
        if other != axis:
            yield Way([other], [other if other < axis else other + indices.rank - 1])
    yield from (Way([None, other], [axis + other]) for other in range(indices.rank))
    yield stacked(node, lambda *inputs: rebuild(node, *inputs, axis=axis + 1))
    if axis == 0:
        yield Way([None, ADDED], [ADDED])


@carries("GatherElements", "ScatterElements")
def elements(node: Node) -> Iterator[Way]:
    """Along any axis the indices may be shorter than the data."""
    data, indices, axis = node.input(0), node.input(1), axis_of(node)
    whole = (
        other for other in range(data.rank) if other != axis and data.shape[other] == indices.shape[other]
    )
    yield from along(node, whole, len(node.inputs))
    yield stacked(node, lambda *inputs: rebuild(node, *inputs, axis=axis + 1), len(node.inputs))


@carries("GatherND")
def gather_nd(node: Node) -> Iterator[Way]:
    data, indices, shared = node.input(0), node.input(1), node.attr("batch_dims")
    first = shared + indices.size(-1)
    yield from along(node, range(shared), operands=2)
    yield from (Way([None, axis], [axis]) for axis in range(shared, indices.rank - 1))
    yield from (Way([axis], [axis - first + indices.rank - 1]) for axis in range(first, data.rank))
    if not shared:
        yield Way([None, ADDED], [ADDED])
        yield stacked(node, partial(_with_the_batch_last, node, [0]))
    yield stacked(node, lambda *inputs: rebuild(node, *inputs, batch_dims=shared + 1), operands=2)


@carries("ScatterND")
def scatter_nd(node: Node) -> Iterator[Way]:
    data, indices = node.input(0), node.input(1)
    first = indices.size(-1)
    yield from (
        Way([axis, None, axis - first + indices.rank - 1], [axis]) for axis in range(first, data.rank)
    )
    yield Way([ADDED, None, ADDED], [ADDED], partial(_with_the_batch_last, node, [0, 2]))


def _with_the_batch_last(node: Node, batched: Sequence[int], *operands: Value) -> Sequence[Value]:
    """The indices address the first axes, and whatever follows them is taken whole."""
    turned = (transpose(x, [*range(1, x.rank), 0]) if at in batched else x for at, x in enumerate(operands))
    rank = node.output.rank
    return [transpose(rebuild(node, *turned)[0], [rank, *range(rank)])]


@carries("OneHot")
def one_hot(node: Node) -> Iterator[Way]:
    axis = axis_in(node.attr("axis"), node.output.rank)
    yield from (Way([other], [other + (other >= axis)]) for other in range(node.input(0).rank))
    yield stacked(node, lambda *inputs: rebuild(node, *inputs, axis=axis + 1))


@carries("Squeeze", "Unsqueeze")
def unit_axes(node: Node) -> Iterator[Way]:
    x, result, listed = node.input(0), node.output, node.optional(1)
    rank = max(x.rank, result.rank)
    if listed and listed.ints:
        units = axes_in(listed.ints, rank)
    else:
        units = tuple(
            axis for axis, size in enumerate(x.static_shape) if size == 1 and node.kind == "Squeeze"
        )

    def build(shift: int, data: Value, *_: Value) -> Sequence[Value]:
        return rebuild(node, data, [axis + shift for axis in units]) if units else [op("Identity", data)]

    for short, long in enumerate(axis for axis in range(rank) if axis not in units):
        own, made = (long, short) if node.kind == "Squeeze" else (short, long)
        yield Way([own], [made], partial(build, 0))
    yield stacked(node, partial(build, 1))
