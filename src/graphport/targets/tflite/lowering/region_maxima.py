"""MaxRoiPool, whose bins have sizes that depend on the data.

A table holds the maximum over a window at every pixel, for windows of 1, 3, 9 ... rows by 1, 3, 9 ... columns. Three by
three windows of the largest size that fits cover a bin, and their overlap does no harm to a maximum.
"""

import itertools
from functools import partial, reduce

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, multi, op
from graphport.ops.lengths import unsqueezed
from graphport.rewrite import Outcome
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative
from graphport.targets.tflite.lowering.windows import channels_first, channels_last

_GROWTH = 3
_maximum = partial(reduce, partial(op, "Max"))


@lowering("MaxRoiPool")
def lower_max_roi_pool(node: Node) -> Outcome:
    """The MAXIMUM of nine GATHERs from a table of windows' maxima. It needs a fixed image size"""
    (x, regions), bins = node.given, node.attr("pooled_shape")
    channels, height, width = (x.size(axis) for axis in (1, 2, 3))
    tall, wide = _window_sizes(height), _window_sizes(width)
    table = _with_windows(_with_windows(channels_last(x), 2, width, wide), 1, height, tall)
    across, down = len(wide) * width, len(tall) * height
    table = op("Reshape", table, [-1, channels])

    images, corners = multi("Split", 2, regions, [1, 4], axis=1)
    left, top, right, bottom = multi(
        "Split", 4, _rounded(op("Mul", corners, node.attr("spatial_scale"))), [1] * 4, axis=1
    )
    rows, has_rows = _windows_of_bins(top, bottom, bins[0], height, tall)
    columns, has_columns = _windows_of_bins(left, right, bins[1], width, wide)
    first_row = op("Mul", cast(images, np.int32), down)
    starts = [unsqueezed(op("Mul", op("Add", each, first_row), across), 2) for each in rows]
    pairs = itertools.product(starts, [unsqueezed(each, 1) for each in columns])
    maxima = _maximum(op("Gather", table, nonnegative(op("Add", *pair))) for pair in pairs)
    is_filled = op("And", unsqueezed(has_rows, 2, 3), unsqueezed(has_columns, 1, 3))
    return channels_first(op("Where", is_filled, maxima, 0))


def _window_sizes(size: int) -> list[int]:
    sizes = [1]
    while sizes[-1] * _GROWTH < size:
        sizes.append(sizes[-1] * _GROWTH)
    return sizes


def _with_windows(x: Value, axis: int, size: int, windows: list[int]) -> Value:
    """Along `axis`: `x`, and after it the maxima over each larger window that starts at each position."""
    levels = [x]
    for window in windows[:-1]:
        places = (np.minimum(np.arange(size) + step * window, size - 1) for step in range(1, _GROWTH))
        levels.append(_maximum([levels[-1], *(op("Gather", levels[-1], each, axis=axis) for each in places)]))
    return op("Concat", *levels, axis=axis) if levels[1:] else x


def _rounded(x: Value) -> Value:
    """Halves go away from zero."""
    magnitude = op("Abs", x)
    whole = op("Floor", magnitude)
    carry = cast(op("GreaterOrEqual", op("Sub", magnitude, whole), 0.5), x.dtype)
    return op("Mul", op("Add", whole, carry), op("Sign", x))


def _windows_of_bins(
    first: Value, last: Value, bins: int, size: int, windows: list[int]
) -> tuple[list[Value], Value]:
    """Along one axis of the table, where the windows of each bin lie, and whether the bin holds any pixel."""
    step = op("Div", op("Max", op("Add", op("Sub", last, first), 1), 1), bins)
    counts = np.arange(bins + 1, dtype=step.dtype)
    start, end = (
        cast(op("Clip", op("Add", op(rounding, op("Mul", step, edges)), first), 0, size), np.int32)
        for rounding, edges in (("Floor", counts[:-1]), ("Ceil", counts[1:]))
    )
    extent = nonnegative(op("Sub", end, start))
    levels = np.maximum(np.searchsorted(windows, np.arange(size + 1), side="right") - 1, 0)
    window = op("Gather", np.array(windows, np.int32)[levels], extent)
    offset = op("Gather", (levels * size).astype(np.int32), extent)
    final = op("Max", op("Sub", end, window), 0)
    places = [
        op("Min", op("Add", start, op("Mul", window, n)) if n else start, final) for n in range(_GROWTH)
    ]
    return [op("Add", place, offset) for place in places], op("Greater", extent, 0)
