"""Quantization, simulated or stored, as float arithmetic. ONNX's QuantizeLinear would round ties otherwise."""

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import unsqueezed
from graphport.readers.tensorflow.operators.arithmetic import add, clip_by_value, div, mul, sub, where
from graphport.readers.tensorflow.registry import translates


@translates("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """The range is first nudged, so that zero falls on a step."""
    first, last = int(narrow_range), 2 ** min(num_bits, 32) - 1
    unused = op("And", op("Equal", low, 0), op("Equal", high, 0))  # such a range gives zeros
    width = where(unused, 1, sub(high, low))
    step, per_unit = div(width, last - first), div(last - first, width)
    zero = op("Floor", add(op("Clip", sub(first, div(low, step)), first, last), 0.5))
    low, high = mul(sub(first, zero), step), where(unused, 0, mul(sub(last, zero), step))
    steps = op("Floor", add(mul(sub(clip_by_value(x, low, high), low), per_unit), 0.5))
    return add(mul(steps, step), low)


@translates("FakeQuantWithMinMaxArgs")
def fake_quantize_fixed(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    low, high = constant(min, x.dtype), constant(max, x.dtype)
    return fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


def _along(axis: int, x: Value, *bounds: Value) -> list[Value]:
    """A range per index of one axis, shaped to broadcast. Here -1 means one range for all."""
    return [bound if axis == -1 else unsqueezed(bound, *range(1, x.rank - axis)) for bound in bounds]


@translates("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """Zero stays zero, and the side of the range that needs the larger step sets it."""
    if range_given:
        low, high = _along(axis, x, low, high)
    else:
        others = [each for each in range(x.rank) if each != axis]
        low, high = op("ReduceMin", x, others), op("ReduceMax", x, others)
    levels = 2.0 ** (num_bits - signed_input)
    first, last = narrow_range - levels if signed_input else 0.0, levels - 1
    largest = float(np.finfo(x.dtype).max)
    sides = ((first, low), (last, high))
    scale = op(
        "Min", *(where(op("Greater", mul(end, level), 0), div(level, end), largest) for level, end in sides)
    )
    steps = op("Clip", mul(x, scale), first, last)
    return div(op("Round", steps) if round_mode == "HALF_TO_EVEN" else op("Floor", add(steps, 0.5)), scale)


@translates("Dequantize")
def dequantize(
    stored: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    limits, steps = np.iinfo(stored.dtype), cast(stored, np.float32)
    low, high = _along(axis, stored, low, high)
    if mode == "SCALED":
        step = div(high, limits.max)
        return mul(steps, op("Max", div(low, limits.min + narrow_range), step) if limits.min else step)
    if mode not in ("MIN_COMBINED", "MIN_FIRST"):
        raise InputError(f"{mode!r} is not a mode")
    step = div(sub(high, low), limits.max - limits.min)
    if mode == "MIN_FIRST":
        low = where(op("Equal", step, 0), low, mul(op("Round", div(low, step)), step))
    return add(mul(sub(steps, limits.min), step), low)
