"""Layers that only move values."""

from collections.abc import Sequence
from itertools import pairwise

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import multi, op, transpose
from graphport.ops.lengths import BEYOND, joined, lengths
from graphport.readers.caffe.definition import block_shape
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import regroup, require_rank, require_shape, rows


@layer("Split")
def split(layer: Layer) -> list[Value]:
    """Every top is the bottom."""
    return layer.bottoms * layer.top_count


@layer("Silence", bottoms=(0, None))
def silence(layer: Layer) -> list[Value]:
    """Keeps its bottoms from being outputs."""
    return []


@layer("Flatten", block="flatten_param")
def flatten(layer: Layer) -> Value:
    """Joins the axes from `axis` to `end_axis`."""
    x, first, last = layer.bottom, layer.axis(), layer.axis("end_axis", -1)
    if last < first:
        raise InputError(f"its end_axis ({last}) lies before its axis ({first}).")
    return rows(x, first) if last == x.rank - 1 else regroup(x, first, last + 1, [-1])


@layer("Reshape", block="reshape_param")
def reshape(layer: Layer) -> Value:
    """Replaces `num_axes` axes from `axis` on. A size of 0 is copied, and one of -1 is inferred."""
    x, parameters = layer.bottom, layer.parameters
    start, count = parameters.integer("axis", 0), parameters.integer("num_axes", -1, least=-1)
    start += x.rank + 1 if start < 0 else 0
    end = x.rank if count == -1 else start + count
    target = block_shape(parameters.message("shape"))
    copied = [axis for axis, size in enumerate(target, start) if size == 0]
    if not 0 <= start <= end <= x.rank or max(copied, default=-1) >= x.rank:
        raise InputError(f"its axis, num_axes or a size of 0 lies outside its bottom of shape {x.shape}.")
    if target.count(-1) > 1 or min(target, default=0) < -1:
        raise InputError(f"its shape {target} may have one negative size, which must be -1.")
    sizes = [size or x.shape[axis] for axis, size in enumerate(target, start)]
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) == len(sizes):
        return regroup(x, start, end, fixed)
    # ONNX reads 0 and -1 as Caffe does, but has no way to say "and the axes after these".
    return op("Reshape", x, joined(*[0] * start, *target, lengths(x, end)))


@layer("Permute", block="permute_param")
def permute(layer: Layer) -> Value:
    """Fork (SSD). Reorders the axes; those not in `order` follow."""
    x, order = layer.bottom, layer.parameters.integers("order", least=0)
    order += [axis for axis in range(x.rank) if axis not in order]
    if len(order) != x.rank:
        raise InputError(f"its order repeats an axis, or has one that its bottom of shape {x.shape} lacks.")
    return transpose(x, order)


@layer("ShuffleChannel", block="shuffle_channel_param")
def shuffle_channel(layer: Layer) -> Value:
    """Fork (ShuffleNet). Interleaves `group` groups of channels."""
    x, groups = require_rank(layer.bottom, 2), layer.parameters.integer("group", 1, least=1)
    grouped = regroup(x, 1, 2, [groups, -1])
    return regroup(transpose(grouped, [0, 2, 1, *range(3, grouped.rank)]), 1, 3, [-1])


@layer("Concat", block="concat_param", bottoms=(1, None))
def concat(layer: Layer) -> Value:
    """Joins blobs along `axis`, or the older `concat_dim`."""
    axis = layer.axis(_axis_field(layer, "concat_dim"))
    shape = layer.bottom.shape
    for index, part in enumerate(layer.bottoms):
        size = require_rank(part, len(shape), len(shape)).shape[axis]
        require_shape(f"bottom {index}", part, (*shape[:axis], size, *shape[axis + 1 :]))
    return op("Concat", *layer.bottoms, axis=axis) if len(layer.bottoms) > 1 else layer.bottom


@layer("Slice", block="slice_param")
def slice_(layer: Layer) -> Sequence[Value]:
    """Cuts `axis`, or the older `slice_dim`, at each `slice_point` or into equal parts."""
    x, count, axis = layer.bottom, layer.top_count, layer.axis(_axis_field(layer, "slice_dim"))
    length, points = x.shape[axis], layer.parameters.integers("slice_point")
    if not points and count > 1 and isinstance(length, int):
        if length % count:
            raise InputError(f"it cannot cut an axis of size {length} into {count} equal parts.")
        points = list(range(length // count, length, length // count))
    if not points and count > 1:
        return multi("Split", count, x, op("Div", lengths(x, axis, axis + 1), [count] * count), axis=axis)
    if not points:
        return [x]
    parts = list(pairwise([0, *points, length if isinstance(length, int) else BEYOND]))
    if any(start >= end for start, end in parts):
        raise InputError(f"its slice_point {points} must rise, and lie inside an axis of size {length}.")
    if isinstance(length, int):
        return multi("Split", len(parts), x, [end - start for start, end in parts], axis=axis)
    return [op("Slice", x, [start], [end], [axis]) for start, end in parts]


def _axis_field(layer: Layer, old_name: str) -> str:
    if old_name in layer.parameters and "axis" in layer.parameters:
        raise InputError(f"it may have axis or {old_name}, but not both.")
    return old_name if old_name in layer.parameters else "axis"


@layer("Crop", block="crop_param", bottoms=2)
def crop(layer: Layer) -> Value:
    """Cuts the axes from `axis` on to the sizes of the second bottom, starting at `offset`."""
    x, reference = layer.bottoms
    require_rank(reference, x.rank, x.rank)
    axes = list(range(layer.axis(default=2), x.rank))
    offsets = layer.parameters.integers("offset", least=0) or [0]
    offsets *= len(axes) if len(offsets) == 1 else 1
    if len(offsets) != len(axes):
        raise InputError(f"it needs one offset, or one for each of {len(axes)} axes, but has {len(offsets)}.")
    spare = (
        x.shape[axis] - reference.shape[axis] - offset for axis, offset in zip(axes, offsets, strict=True)
    )
    if any(isinstance(size, int) and size < 0 for size in spare):
        raise InputError(
            f"a bottom of shape {x.shape} is too small to crop to {reference.shape} at {offsets}."
        )
    wanted = lengths(reference, axes[0])
    return op("Slice", x, offsets, op("Add", wanted, offsets) if any(offsets) else wanted, axes)


@layer("Tile", block="tile_param")
def tile(layer: Layer) -> Value:
    """Repeats the whole of `axis`, `tiles` times."""
    repeats = [1] * layer.bottom.rank
    repeats[layer.axis()] = layer.parameters.integer("tiles", least=1)
    return op("Tile", layer.bottom, repeats)
