"""GridSample: gather the neighbours of each point from a table with a row for each pixel, and weigh them.

Positions are worked out in float32, with an axis of 1 at the end that broadcasts against the channels.
"""

import itertools
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, multi, op
from graphport.ops.lengths import length
from graphport.passes.tflite.extents import positions_along, scalar_length
from graphport.passes.tflite.phases import layer
from graphport.passes.tflite.resampling import neighbours
from graphport.passes.tflite.signs import nonnegative
from graphport.passes.tflite.windows import channels_first, channels_last
from graphport.rewrite import Decline, Outcome

_CUBIC_COEFFICIENT = -0.75


class _Tap(NamedTuple):
    #: How many rows of the table further the neighbour lies, for its place along one axis.
    rows: Value
    weight: Value


@layer("GridSample")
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
    source = op("Mul", op("Add", op("Mul", coordinate, span), last), 0.5)
    if mode == "nearest":
        source = _reflected(source, span, last) if padding == "reflection" else source
        weighted = [(op("Round", source), constant(1, np.float32))]
    else:
        weighted = neighbours(source, mode, _CUBIC_COEFFICIENT)
    taps = []
    for place, weight in weighted:
        folded = _reflected(place, span, last) if padding == "reflection" and mode != "nearest" else place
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
