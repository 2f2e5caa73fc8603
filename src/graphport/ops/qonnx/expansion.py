"""QONNX's operators in standard ones, with the same float32 steps as the reference executor takes."""

import math
from collections.abc import Callable

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, op, reshape
from graphport.ops.matching import fits_within
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.staircase import Staircase, bit_width, number, rounding_mode
from graphport.ops.qonnx.thresholds import channel_axis
from graphport.ops.qonnx.windows import channels_first_form, im2col_window, pool_shift, window_means

#: The opsets that brought these operators. Many QONNX files are older, and keep their opset.
ROUND_SINCE, GREATER_OR_EQUAL_SINCE = 11, 12


def expansion(node: Node, opset: int) -> Value:
    """A QONNX node's output by standard operators. May raise `NotKnown`."""
    result = EXPANSIONS[node.kind](node, opset)
    for parameter in node.given[1:] if node.kind in kinds.QUANTIZERS else ():
        # A bit width is read as one number, yet its shape broadcasts too.
        if parameter.is_static and result.facts.shape is not None and not fits_within(parameter, result):
            result = op("Expand", result, parameter.static_shape)
    return result


def rounded(x: Value, mode: str, opset: int) -> Value:
    if mode in ("ROUND", "HALF_EVEN"):
        return op("Round", x) if opset >= ROUND_SINCE else _half_to_even(x)
    if mode in ("CEIL", "FLOOR"):
        return op(mode.capitalize(), x)
    step, shift = _MAGNITUDE_ROUNDINGS[mode]
    return op("Mul", op("Sign", x), op(step, _plus(op("Abs", x), shift)))


_MAGNITUDE_ROUNDINGS = {
    "UP": ("Ceil", 0),
    "DOWN": ("Floor", 0),
    "HALF_UP": ("Floor", 0.5),
    "HALF_DOWN": ("Ceil", -0.5),
}


def _half_to_even(x: Value) -> Value:
    below = op("Floor", x)
    rest, half = op("Sub", x, below), op("Mul", below, 0.5)
    is_odd = op("Greater", half, op("Floor", half))
    goes_up = op("Or", op("Greater", rest, 0.5), op("And", is_odd, op("Not", op("Less", rest, 0.5))))
    return op("Add", below, cast(goes_up, x.dtype))


def _reaches(x: Value, bound: Value | float, opset: int) -> Value:
    if opset >= GREATER_OR_EQUAL_SINCE:
        return op("GreaterOrEqual", x, bound)
    return op("Not", op("Less", x, bound))


def _unless_neutral(kind: str, x: Value, operand: Value | float, neutral: float) -> Value:
    result = op(kind, x, operand)
    known = operand.constant if isinstance(operand, Value) else operand
    is_neutral = known is not None and np.all(known == neutral) and result.facts.shape == x.facts.shape
    return x if is_neutral else result


def _plus(x: Value, offset: Value | float) -> Value:
    return _unless_neutral("Add", x, offset, 0)


def _times(x: Value, factor: Value | float) -> Value:
    return _unless_neutral("Mul", x, factor, 1)


def _staircase(node: Node, opset: int) -> Value:
    stairs = Staircase.of(node)
    position = _plus(_unless_neutral("Div", stairs.x, stairs.scale, 1), stairs.zero)
    if stairs.levels.bipolar:
        level = op("Sub", op("Mul", cast(_reaches(position, 0, opset), position.dtype), 2), 1)
    else:
        if stairs.divisor is not None:
            position = op("Div", rounded(position, "ROUND", opset), stairs.divisor)
        if stairs.levels.bounded:
            position = op("Clip", position, stairs.levels.low, stairs.levels.high)
        level = rounded(position, stairs.mode, opset)
    return _times(_unless_neutral("Sub", level, stairs.out_zero, 0), stairs.out_scale)


def _float_quant(node: Node, opset: int) -> Value:
    exponent_bits, mantissa_bits = bit_width(node.input(2)), bit_width(node.input(3))
    bias = number(node.input(4))
    with np.errstate(over="ignore"):
        finest, top = np.exp2(np.array([1 - bias - mantissa_bits, 2**exponent_bits - 1 - bias], np.float32))
        largest = min(float(top) * (2 - 2.0**-mantissa_bits), number(node.input(5)))
    x = op("Div", node.input(0), node.input(1))
    magnitude = op("Abs", x)
    # A logarithm is inexact next to a power of two, so take the nearest power and compare.
    exponent = op("Floor", op("Add", op("Div", op("Log", magnitude), math.log(2)), 0.5))
    nearest = op("Pow", constant(2, x.dtype), exponent)
    power = op("Where", op("Less", magnitude, nearest), op("Mul", nearest, 0.5), nearest)
    step = op("Max", op("Mul", power, 2.0**-mantissa_bits), float(finest))
    x = op("Mul", rounded(op("Div", x, step), rounding_mode(node), opset), step)
    if node.attr("saturation", 1):
        x = op("Clip", x, -largest, largest)
    else:
        beyond = op("Mul", x, math.inf if node.attr("has_inf") else math.nan)
        x = op("Where", op("Greater", op("Abs", x), largest), beyond, x)
    return op("Mul", x, node.input(1))


def _multi_threshold(node: Node, opset: int) -> Value:
    count = _count_all if node.input(1).constant is None else _search
    return _plus(_times(count(node, opset), node.attr("out_scale", 1)), node.attr("out_bias", 0))


def _search(node: Node, opset: int) -> Value:
    """A binary search in each channel's row: 8 comparisons for 255 thresholds, and no tensor larger than x."""
    x, table = node.input(0), np.sort(node.input(1).array, axis=1)
    rows, steps = table.shape
    depth = steps.bit_length()
    tree = np.pad(table, [(0, 0), (0, 2**depth - 1 - steps)], mode="edge").astype(x.dtype)
    along = [rows if axis == channel_axis(node) else 1 for axis in range(x.rank)] if rows > 1 else []
    row = np.arange(rows, dtype=np.int32).reshape(along)
    root = _reaches(x, constant(tree[:, 2 ** (depth - 1) - 1].reshape(along)), opset)
    if depth == 1:
        return cast(root, x.dtype)
    place = _plus(cast(root, np.int32), constant(2 * row))
    for stride in (2**level for level in reversed(range(depth - 1))):
        pivot = op("Gather", tree[:, stride - 1 :: 2 * stride].ravel(), place)
        place = op("Add", op("Add", place, place), cast(_reaches(x, pivot, opset), np.int32))
    count = cast(_plus(place, constant(-(2**depth) * row, np.int32)), x.dtype)
    return count if tree.shape == table.shape else op("Clip", count, 0, steps)


def _count_all(node: Node, opset: int) -> Value:
    x, table = node.input(0), node.input(1)
    if between := list(range(1, x.rank - channel_axis(node))):
        table = op("Unsqueeze", table, between)
    reached = _reaches(op("Unsqueeze", x, [x.rank]), table, opset)
    return op("ReduceSum", cast(reached, x.dtype), [x.rank], keepdims=0)


def _xnor_matmul(node: Node, _: int) -> Value:
    a, b = (op("Sub", op("Mul", bits, 2), 1) for bits in node.given)
    return op("Mul", op("Add", op("MatMul", a, b), b.size(0)), 0.5)


def _im2col(node: Node, _: int) -> Value:
    x, slide, result = node.input(0), im2col_window(node), node.output
    top, left, bottom, right = slide.pads
    if any(slide.pads):
        x = op("Pad", x, [0, top, left, 0, 0, bottom, right, 0], node.attr("pad_value", 0))
    rows, columns = (
        np.add.outer(np.arange(result.size(1 + axis)) * stride, np.arange(kernel) * dilation)
        for axis, (kernel, stride, dilation) in enumerate(zip(*slide[:3], strict=True))
    )
    pixels = (rows[:, None, :, None] * x.size(2) + columns[None, :, None, :]).ravel()
    flat = reshape(x, (x.shape[0], x.size(1) * x.size(2), x.size(3)))
    return reshape(op("Gather", flat, pixels.astype(np.int32), axis=1), result.shape)


def _quant_avg_pool(node: Node, opset: int) -> Value:
    sums = rounded(op("Mul", window_means(node), node.attr("kernel") ** 2), "ROUND", opset)
    return op("Floor", op("Mul", sums, 2.0 ** -pool_shift(node))) if pool_shift(node) else sums


EXPANSIONS: dict[str, Callable[[Node, int], Value]] = {
    **dict.fromkeys(kinds.STAIRCASES, _staircase),
    **dict.fromkeys(kinds.STANDARD_OF, lambda node, _: channels_first_form(node)),
    kinds.FLOAT_QUANT: _float_quant,
    kinds.MULTI_THRESHOLD: _multi_threshold,
    kinds.XNOR_MATMUL: _xnor_matmul,
    kinds.IM2COL: _im2col,
    kinds.QUANT_AVG_POOL: _quant_avg_pool,
    kinds.DEBUG_MARKER: lambda node, _: node.input(0),
}
