"""AffineGrid and GridSample.

To sample, gather the neighbours of each point from a table with a row for each pixel, and weigh them.
Positions are worked out in float32, with an axis of 1 at the end that broadcasts against the channels.
"""

import itertools
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, multi, op, transpose
from graphport.ops.lengths import element, joined, length, positions, reshaped
from graphport.rewrite import Decline, Outcome
from graphport.targets.tflite.lowering.extents import along, positions_along, scalar_length
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.resampling import neighbours
from graphport.targets.tflite.lowering.signs import nonnegative, nonzero
from graphport.targets.tflite.lowering.windows import channels_first, channels_last

_CUBIC_COEFFICIENT = -0.75


class _Tap(NamedTuple):
    #: How many rows of the table further the neighbour lies, for its place along one axis.
    rows: Value
    weight: Value


@lowering("AffineGrid")
def lower_affine_grid(node: Node) -> Outcome:
    """BATCH_MATMUL of the pixels' positions with each matrix"""
    theta, size = node.given
    rank = size.size(0) - 2
    space = op("Slice", size, [2], [2 + rank])
    columns = [constant(1, theta.dtype)]
    for axis in range(rank):  # a point's first coordinate is for the last axis
        places = _centres(element(space, axis), node.attr("align_corners"))
        columns.insert(0, along(cast(places, theta.dtype), axis, rank + 1))
    column = joined(space, 1)
    points = op("Concat", *(op("Expand", each, column) for each in columns), axis=-1)
    moved = op("MatMul", op("Reshape", points, [-1, rank + 1]), transpose(theta, [0, 2, 1]))
    return reshaped(moved, length(theta, 0), space, rank)


def _centres(count: Value, align_corners: bool) -> Value:
    """Where the pixels of one axis lie between -1 and 1."""
    steps, total = op("Mul", cast(positions(count), np.float32), 2), cast(count, np.float32)
    if align_corners:  # counted from the end, where ONNX Runtime puts a single pixel
        gaps = op("Sub", total, 1)
        return op("Add", op("Div", op("Sub", steps, op("Mul", gaps, 2)), op("Max", gaps, 1)), 1)
    return op("Sub", op("Div", op("Add", steps, 1), nonzero(total)), 1)


@lowering("GridSample")
def lower_grid_sample(node: Node) -> Outcome:
    """A weighted sum of one GATHER for each neighbour"""
    x, grid = node.given
    if x.dtype.kind != "f":
        return Decline("it samples no floats")
    axes = range(x.rank - 1, 1, -1)  # a point's first coordinate is for the last axis
    coordinates = multi("Split", len(axes), grid, axis=-1, num_outputs=len(axes))
    stride, taps = constant(1, np.int32), []
    for axis, coordinate in zip(axes, coordinates, strict=True):
        size = scalar_length(x, axis)
        taps.append(_taps(node, coordinate, cast(size, np.float32), stride))
        stride = op("Mul", stride, cast(size, np.int32))
    if x.shape[0] != 1:
        taps.append(
            [_Tap(op("Mul", cast(positions_along(grid, 0), np.int32), stride), constant(1, np.float32))]
        )
    table, terms = op("Reshape", channels_last(x), op("Concat", [-1], length(x, 1), axis=0)), []
    for corner in itertools.product(*taps):
        rows = op("Squeeze", reduce(partial(op, "Add"), (tap.rows for tap in corner)), [-1])
        weight = reduce(partial(op, "Mul"), (tap.weight for tap in corner))
        terms.append(op("Mul", op("Gather", table, nonnegative(rows)), weight))
    return channels_first(op("Sum", *terms))


def _taps(node: Node, coordinate: Value, size: Value, stride: Value) -> list[_Tap]:
    mode, padding, last = node.attr("mode"), node.attr("padding_mode"), op("Sub", size, 1)
    span = last if node.attr("align_corners") else size
    # In the standard's order of operations, since rounding decides between two nearest neighbours.
    doubled = op("Mul", op("Add", coordinate, 1), span)
    source = op("Mul", doubled if node.attr("align_corners") else op("Sub", doubled, 1), 0.5)
    if mode == "nearest":
        weighted = [(op("Round", source), constant(1, np.float32))]
    else:
        weighted = neighbours(source, mode, _CUBIC_COEFFICIENT)
    taps = []
    for place, weight in weighted:
        folded = _reflected(place, span, last) if padding == "reflection" else place
        inside = op("Min", op("Max", folded, 0), last)
        kept = op("Where", op("Equal", inside, place), weight, 0) if padding == "zeros" else weight
        taps.append(_Tap(op("Mul", cast(inside, np.int32), stride), kept))
    return taps


def _reflected(place: Value, span: Value, last: Value) -> Value:
    """Folded into the stretch of length `span` whose middle is that of the axis."""
    end = op("Mul", op("Add", last, span), 0.5)
    beyond = op(
        "Mod", op("Abs", op("Sub", place, op("Sub", end, span))), op("Max", op("Mul", span, 2), 1), fmod=1
    )
    return op("Sub", end, op("Abs", op("Sub", beyond, span)))
