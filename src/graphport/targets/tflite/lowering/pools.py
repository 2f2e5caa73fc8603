"""Pools. TFLite's slide over two axes, without dilation, and leave their padding out of an average."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, op, rebuild, transpose
from graphport.ops.lengths import positions
from graphport.ops.parameters import Window, window
from graphport.rewrite import Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import cropped
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import is_nonnegative
from graphport.targets.tflite.lowering.windows import (
    Margins,
    as_two_dimensional,
    builtin_padding,
    channels_first,
    channels_last,
    margins_of,
    padded,
    per_axis,
)


@lowering("GlobalAveragePool", "GlobalMaxPool")
def lower_global_pool(node: Node) -> Outcome:
    """MEAN or REDUCE_MAX"""
    x = node.input(0)
    return op("ReduceMax" if node.kind == "GlobalMaxPool" else "ReduceMean", x, list(range(2, x.rank)))


@lowering("LpPool", "GlobalLpPool")
def lower_lp_pool(node: Node) -> Outcome:
    """The root of a sum of powers"""
    x, p = node.input(0), node.attr("p")
    powers = op("Pow", op("Abs", x), float(p))
    if node.kind == "GlobalLpPool":
        return op("Pow", op("ReduceSum", powers, list(range(2, x.rank))), 1 / p)
    slide = window(node)
    powers = padded(powers, margins_of(x, slide, ceil=node.attr("ceil_mode")))
    return op("Pow", op("Mul", _pooled("AveragePool", powers, slide), math.prod(slide.kernel)), 1 / p)


@lowering("MaxPool")
def lower_max_pool(node: Node) -> Outcome:
    """MAX_POOL_2D; with indices, dilation or a third axis, the maximum of shifted slices"""
    x, slide, ceil = node.input(0), window(node), node.attr("ceil_mode")
    if x.rank == 3:
        return as_two_dimensional(node, unsqueezed=1)
    if len(node.outputs) == 1 and _fits(slide) and (padding := builtin_padding(x, slide, ceil=ceil)):
        return _pooled(node.kind, x, slide, padding)
    margins = margins_of(x, slide, ceil=ceil)
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
    if len(node.outputs) == 1:  # XNNPACK pads with zeros only
        return _pooled(node.kind, padded(x, margins, 0 if is_nonnegative(x) else lowest), slide)
    order = [0, 1, *range(x.rank - 1, 1, -1)] if node.attr("storage_order") else range(x.rank)
    indices = transpose(_flat_indices(transpose(x, order)), order)
    return _with_indices(padded(x, margins, lowest), padded(indices, margins, -1), slide)


@lowering("AveragePool")
def lower_average_pool(node: Node) -> Outcome:
    """AVERAGE_POOL_2D, with a correction for padding that is neither counted nor SAME"""
    x, slide, ceil = node.input(0), window(node), node.attr("ceil_mode")
    if x.rank == 3:
        return as_two_dimensional(node, unsqueezed=1)
    if node.attr("count_include_pad") and any(pads := slide.explicit_pads(x)):
        margins = margins_of(x, slide, ceil=ceil)
        counted = [(a, min(b, most)) for (a, b), most in zip(margins, pads[x.rank - 2 :], strict=True)]
        overhang = [0] * len(margins) + [a[1] - b[1] for a, b in zip(margins, counted, strict=True)]
        return rebuild(
            node, padded(x, counted), pads=overhang, auto_pad=None, ceil_mode=0, count_include_pad=0
        )
    if _fits(slide) and (padding := builtin_padding(x, slide, ceil=ceil)):
        return _pooled(node.kind, x, slide, padding)
    margins = margins_of(x, slide, ceil=ceil)
    mean = _pooled(node.kind, padded(x, margins), slide)
    return op("Div", mean, _share_inside(x, margins, slide)) if any(map(any, margins)) else mean


def _fits(slide: Window) -> bool:
    return len(slide.kernel) == 2 and slide.spans == slide.kernel


def _pooled(kind: str, x: Value, slide: Window, padding: str = "VALID") -> Value:
    if _fits(slide):
        name = "MAX_POOL_2D" if kind == "MaxPool" else "AVERAGE_POOL_2D"
        options = per_axis("stride_{}", slide.strides)
        options["filter_height"], options["filter_width"] = slide.kernel
        return channels_first(builtin(name, channels_last(x), padding=padding, **options))
    for axis in range(len(slide.kernel)):
        x = op("Max" if kind == "MaxPool" else "Mean", *_taps(x, slide, axis))
    return x


def _taps(x: Value, slide: Window, axis: int) -> Iterator[Value]:
    """For each place of the window along one spatial axis, what it sees there."""
    span, later = slide.spans[axis], len(slide.kernel) - 1 - axis
    for offset in range(0, span, slide.dilations[axis]):
        yield cropped(
            x, [(offset, span - 1 - offset)] + [(0, 0)] * later, [slide.strides[axis]] + [1] * later
        )


def _share_inside(x: Value, margins: Margins, slide: Window) -> Value:
    """How much of each window lies on `x`, not on its padding."""
    if not all(isinstance(size, int) for size in x.shape[2:]):
        shape = op("Concat", [1, 1], op("Shape", x, start=2), axis=0)
        return _pooled(
            "AveragePool", padded(op("ConstantOfShape", shape, value=np.ones(1, x.dtype)), margins), slide
        )
    shares = []
    for axis, margin in enumerate(margins):
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(np.ones(x.size(2 + axis)), margin), slide.spans[axis]
        )
        shares.append(windows[:: slide.strides[axis], :: slide.dilations[axis]].mean(axis=1))
    return constant(reduce(np.multiply.outer, shares), x.dtype)


def _flat_indices(x: Value) -> Value:
    return op("Reshape", positions(op("Size", x)), op("Shape", x))


def _with_indices(x: Value, indices: Value, slide: Window) -> list[Value]:
    """Later axes go first and only a greater value wins, so a tie goes to the first in row-major order."""
    for axis in reversed(range(len(slide.kernel))):
        taps = zip(_taps(x, slide, axis), _taps(indices, slide, axis), strict=True)
        x, indices = next(taps)
        for other, other_indices in taps:
            wins = op("Or", op("Greater", other, x), op("Less", indices, 0))  # the padding loses a tie
            x, indices = op("Max", x, other), op("Where", wins, other_indices, indices)
    return [x, indices]
