"""RoiAlign and DeformConv, which interpolate an image at places that the model computes.

The image is a table with a row for each pixel. Each neighbour of the places is one GATHER from it, so no
tensor is much larger than the result.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, loop, multi, op, transpose
from graphport.ops.lengths import joined, length, lengths, reshaped, zeros
from graphport.ops.parameters import window
from graphport.rewrite import Outcome
from graphport.targets.tflite.lowering.extents import INT32, positions_along, scalar_length
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative, nonzero
from graphport.targets.tflite.lowering.windows import channels_first, channels_last

#: A RoiAlign with more samples along an axis of a bin takes them in a loop.
MAX_UNROLLED_RATIO = 3
#: Up to this many elements, all samples are taken at once and then pooled, which needs far fewer builtins.
MAX_SAMPLED_AT_ONCE = 2**22


class _Tap(NamedTuple):
    #: How many rows of the table further the neighbour lies, for its place along one axis.
    rows: Value
    weight: Value


def _weighted(table: Value, axes: Sequence[Sequence[_Tap]]) -> Iterator[Value]:
    """Each combination of one tap for each axis, with the table's columns as a new last axis."""
    for corner in itertools.product(*axes):
        rows = reduce(partial(op, "Add"), (tap.rows for tap in corner))
        weight = reduce(partial(op, "Mul"), (tap.weight for tap in corner))
        yield op("Mul", op("Gather", table, nonnegative(rows)), op("Unsqueeze", weight, [-1]))


def _size(x: Value, axis: int) -> Value:
    return cast(scalar_length(x, axis), np.float32)


class _Side:
    """The bins of all boxes along one axis of the image. Tensors are by box, row and column of bins."""

    def __init__(self, node: Node, axis: int, start: Value, end: Value, repeats: int) -> None:
        """Each bin is there `repeats` times in a row."""
        x, count = node.input(0), node.attr("output_height" if axis == 2 else "output_width")
        extent = op("Sub", end, start)
        if node.attr("coordinate_transformation_mode") != "half_pixel":
            extent = op("Max", extent, 1)
        self.bin = op("Div", extent, count)
        slots = np.arange(count * repeats, dtype=np.float32).reshape((-1, 1) if axis == 2 else -1)
        numbers, self.repetition = slots // repeats, constant(slots % repeats)
        self.starts, self.size = op("Add", start, op("Mul", self.bin, numbers)), _size(x, axis)
        ratio = node.attr("sampling_ratio")
        self.samples = constant(ratio, np.float32) if ratio > 0 else _bins_to_cover(extent, count)
        self.divisor = nonzero(computed("Max", self.samples, 1))
        self.stride = cast(scalar_length(x, 3), INT32) if axis == 2 else None
        self.first_row = None
        if self.stride and x.shape[0] != 1:
            pixels = op("Mul", self.stride, cast(scalar_length(x, 2), INT32))
            self.first_row = op("Mul", op("Unsqueeze", cast(node.input(2), INT32), [1, 2]), pixels)

    def taps(self, sample: Value) -> list[_Tap]:
        """A sample up to a pixel outside the image counts as on its edge, and one further out as zero."""
        within = op("Div", op("Mul", self.bin, computed("Add", sample, 0.5)), self.divisor)
        place, last = op("Add", self.starts, within), op("Sub", self.size, 1)
        counts = cast(op("Equal", op("Min", op("Max", place, -1), self.size), place), np.float32)
        place = op("Min", op("Max", place, 0), last)
        below = op("Floor", place)
        upper = op("Mul", op("Sub", place, below), counts)
        above = op("Min", op("Add", below, 1), last)
        return [_Tap(self._rows(below), op("Sub", counts, upper)), _Tap(self._rows(above), upper)]

    def _rows(self, place: Value) -> Value:
        rows = op("Mul", cast(place, INT32), self.stride) if self.stride else cast(place, INT32)
        return op("Add", rows, self.first_row) if self.first_row else rows


def _bins_to_cover(extent: Value, count: int) -> Value:
    """Ceil(extent / count), settled by a product: a rounded reciprocal would give a whole quotient one more."""
    nearest = op("Round", op("Div", extent, count))
    is_short = op("Less", op("Mul", nearest, count), extent)
    return op("Max", op("Add", nearest, cast(is_short, np.float32)), 0)


@lowering("RoiAlign")
def lower_roi_align(node: Node) -> Outcome:
    """A GATHER for each neighbour of each sample; in a WHILE if the boxes decide how many samples there are"""
    x, boxes, ratio = node.input(0), node.input(1), node.attr("sampling_ratio")
    is_mean = node.attr("mode") == "avg"
    corners = op("Mul", op("Unsqueeze", boxes, [1]), node.attr("spatial_scale"))
    if node.attr("coordinate_transformation_mode") == "half_pixel":
        corners = op("Sub", corners, 0.5)
    left, top, right, bottom = multi("Split", 4, corners, axis=2, num_outputs=4)
    y = node.output
    is_small = ratio > 1 and y.is_static and math.prod(y.static_shape) * ratio**2 <= MAX_SAMPLED_AT_ONCE
    repeats = ratio if is_small else 1
    down, across = _Side(node, 2, top, bottom, repeats), _Side(node, 3, left, right, repeats)
    table = op("Reshape", channels_last(x), joined(-1, length(x, 1)))
    combined = partial(op, "Add" if is_mean else "Max")
    if is_small:
        grid = reduce(combined, _weighted(table, [side.taps(side.repetition) for side in (down, across)]))
        bins = [ratio, ratio]
        return op(
            "AveragePool" if is_mean else "MaxPool", channels_first(grid), kernel_shape=bins, strides=bins
        )
    if 0 < ratio <= MAX_UNROLLED_RATIO:
        samples = [constant(sample, np.float32) for sample in range(ratio)]
        axes = [[tap for sample in samples for tap in side.taps(sample)] for side in (down, across)]
        total = reduce(combined, _weighted(table, axes))
        return channels_first(op("Mul", total, 1 / ratio**2) if is_mean and ratio > 1 else total)

    counts = op("Reshape", op("Mul", down.samples, across.samples), [-1, 1, 1, 1])

    def add_sample(step: Value, going: Value, total: Value) -> list[Value]:
        number = cast(step, np.float32)
        row = op("Floor", op("Div", op("Add", number, 0.5), across.divisor))
        column = op("Sub", number, op("Mul", row, across.divisor))
        sample = reduce(combined, _weighted(table, [down.taps(row), across.taps(column)]))
        # A maximum starts from the first sample, not from the zeros.
        more = combined(total if is_mean else op("Where", op("Equal", number, 0), sample, total), sample)
        return [going, op("Where", op("Less", number, counts), more, total)]

    most = op("ReduceMax", op("Concat", op("Reshape", counts, [-1]), [0.0], axis=0), keepdims=0)
    shape = joined(length(boxes, 0), node.attr("output_height"), node.attr("output_width"), length(x, 1))
    (total,) = loop(cast(most, np.int64), None, [zeros(shape, x)], add_sample)
    return channels_first(op("Div", total, nonzero(op("Max", counts, 1))) if is_mean else total)


@lowering("DeformConv")
def lower_deform_conv(node: Node) -> Outcome:
    """A GATHER for each neighbour of the shifted taps, then a 1x1 convolution"""
    x, weights, offsets, mask = node.input(0), node.input(1), node.input(2), node.optional(4)
    slide, parts, groups, rank = window(node), node.attr("offset_group"), node.attr("group"), x.rank - 2
    count, channels = math.prod(slide.kernel), weights.size(1) * groups
    # The last axis of the places runs over the kernel's taps, and within a tap over the offset groups.
    tap, part = np.divmod(np.arange(count * parts), parts)
    axes, stride = [], constant(parts, INT32)
    for axis in reversed(range(rank)):
        shift = channels_last(op("Gather", offsets, (part * count + tap) * rank + axis, axis=1))
        in_kernel = np.unravel_index(tap, slide.kernel)[axis] * slide.dilations[axis] - slide.pads[axis]
        regular = op("Add", op("Mul", positions_along(shift, 1 + axis), slide.strides[axis]), in_kernel)
        place = op("Add", shift, cast(regular, np.float32))
        axes.append(_zero_padded_taps(place, _size(x, 2 + axis), stride))
        stride = op("Mul", stride, cast(scalar_length(x, 2 + axis), INT32))
    if parts > 1:
        axes[0] = [_Tap(op("Add", rows, part.astype(INT32)), weight) for rows, weight in axes[0]]
    if x.shape[0] != 1:
        first_rows = op("Mul", cast(positions_along(offsets, 0), INT32), stride)
        axes[0] = [_Tap(op("Add", rows, first_rows), weight) for rows, weight in axes[0]]
    if mask is not None:
        factors = channels_last(op("Gather", mask, part * count + tap, axis=1) if parts > 1 else mask)
        axes[0] = [_Tap(rows, op("Mul", weight, factors)) for rows, weight in axes[0]]
    flat = [[_Tap(*(op("Reshape", v, [-1]) for v in each)) for each in taps] for taps in axes]
    columns = op("Sum", *_weighted(op("Reshape", channels_last(x), [-1, channels // parts]), flat))
    if groups > 1:
        columns = transpose(op("Reshape", columns, [-1, count, groups, channels // groups]), [0, 2, 1, 3])
    image = reshaped(columns, length(offsets, 0), lengths(offsets, 2), count * channels)
    kernel = computed("Transpose", weights, perm=[0, *range(2, rank + 2), 1])
    kernel = computed("Reshape", kernel, [weights.size(0), -1, *[1] * rank])
    return op("Conv", channels_first(image), kernel, node.optional(3), group=groups)


def _zero_padded_taps(place: Value, size: Value, stride: Value) -> list[_Tap]:
    below, last = op("Floor", place), op("Sub", size, 1)
    upper, taps = op("Sub", place, below), []
    for whole, weight in ((below, op("Sub", 1, upper)), (op("Add", below, 1), upper)):
        inside = op("Min", op("Max", whole, 0), last)
        taps.append(
            _Tap(op("Mul", cast(inside, INT32), stride), op("Where", op("Equal", inside, whole), weight, 0))
        )
    return taps
