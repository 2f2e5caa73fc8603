"""The operands of a float builtin, as the integers that its integer kernel takes."""

from typing import NamedTuple

import numpy as np

from graphport.graph import Array, DType, Facts, Node, Value
from graphport.ops import constant
from graphport.targets.tflite.builtins import READS, Scales, builtin
from graphport.targets.tflite.lowering.quantizers import with_other_sign

FLOAT32, INT8, UINT8 = np.dtype(np.float32), np.dtype(np.int8), np.dtype(np.uint8)
#: The kernels add up in int32, and shift a sum left before they scale it.
LARGEST_SUM = 2**31 - 1
#: XNNPACK refuses a whole file over one layer that multiplies its sums by 256 or more.
LARGEST_GAIN = 255.9
_SIGNED_ONLY = ("BATCH_MATMUL",)
#: The places of a layer's input, weights and bias, and the axis of the weights' output channels.
LAYERS = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
_LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**30
#: A channel is dead if its weights cannot move its result by this share of a step. It then gets this gain.
_NEGLIGIBLE, _GAIN_OF_DEAD = 0.01, 2**-8


class Integers(NamedTuple):
    value: Value
    scales: Scales

    @property
    def step(self) -> float:
        return self.scales.steps[0]

    @property
    def span(self) -> int:
        """How many steps from zero a code can be."""
        limits = np.iinfo(self.value.dtype)
        return max(limits.max - min(self.scales.zeros), max(self.scales.zeros) - limits.min)


def integers_of(x: Value) -> Integers | None:
    """The 8-bit integers of which `x` is the dequantized copy."""
    node = x.made_by("tflite.DEQUANTIZE")
    if node is None or node.input(0).dtype.itemsize != 1:
        return None
    return Integers(node.input(0), node.attr(READS)[0])


def with_one_scale(x: Value) -> Integers | None:
    """Likewise, unless each channel has a scale of its own."""
    source = integers_of(x)
    return source if source and len(source.scales.steps) == 1 else None


def quantize(x: Value, scales: Scales, dtype: DType, old: Scales | None = None) -> Value:
    """Floats as integers; or integers that have `old` scales, with others."""
    if old == scales and x.dtype == dtype:
        return x
    if x.constant is not None and old is None:
        limits = np.iinfo(dtype)
        levels = np.rint(x.array.astype(np.float64) / scales.steps[0]) + scales.zeros[0]
        return constant(np.clip(levels, limits.min, limits.max), dtype)
    return builtin("QUANTIZE", x, facts=Facts(dtype, x.facts.shape), reads=old and (old,), writes=scales)


def dequantize(x: Value, scales: Scales) -> Value:
    return builtin("DEQUANTIZE", x, facts=Facts(FLOAT32, x.facts.shape), reads=(scales,))


def data_places(node: Node) -> list[int]:
    return [place for place, value in enumerate(node.inputs) if value and value.dtype == FLOAT32]


def _retyped(x: Integers, dtype: DType) -> Integers:
    """The same numbers, signed or unsigned."""
    if x.value.dtype == dtype:
        return x
    scales = x.scales.retyped(x.value.dtype, dtype)
    if x.value.constant is not None:
        return Integers(constant(with_other_sign(x.value.array)), scales)
    inner = x.value.made_by("tflite.QUANTIZE")
    if inner and inner.attr(READS) == (scales,) and inner.input(0).dtype == dtype:
        return Integers(inner.input(0), scales)
    return Integers(quantize(x.value, scales, dtype, x.scales), scales)


def plain_operands(node: Node, dtype: DType) -> dict[int, Integers] | None:
    """By their places, for a builtin that is no layer."""
    operands = {}
    for place in data_places(node):
        source = with_one_scale(node.input(place)) or _exactly(node.input(place))
        if source is None:
            return None
        operands[place] = _retyped(source, INT8 if node.op_type in _SIGNED_ONLY else dtype)
    return operands


def _exactly(x: Value) -> Integers | None:
    """A float constant that holds one number, as integers that lose nothing."""
    if x.constant is None or np.unique(x.array).size != 1 or not np.isfinite(x.array).all():
        return None
    step = float(np.abs(x.array.flat[0]) / np.float32(_LARGEST_WEIGHT)) or 1.0
    scales = Scales((step,), (0,))
    return Integers(quantize(x, scales, INT8), scales)


def layer_operands(node: Node, step: float) -> dict[int, Integers] | None:
    """By their places, for a layer whose result has this step, if its kernels can scale its sums to that."""
    data, place, bias_place, axis = LAYERS[node.op_type]
    x, w = with_one_scale(node.input(data)), integers_of(node.input(place))
    given_bias = node.optional(bias_place)
    bias = np.zeros(1) if given_bias is None else _numbers(given_bias)
    if x is None or bias is None:
        return None
    if node.op_type == "DEPTHWISE_CONV_2D" and node.input(place).constant is not None:
        w = _single_taps(node.input(place).array, bias / x.step)
    if w is None:
        return None
    # The int8 kernels take only weights that are symmetric about zero, and the uint8 kernels only one scale.
    is_symmetric = not any(w.scales.retyped(w.value.dtype, INT8).zeros)
    if len(w.scales.steps) > 1 and not (is_symmetric and w.scales.axis == axis):
        return None
    needs_int8 = len(w.scales.steps) > 1 or (is_symmetric and x.value.dtype == INT8)
    x, w = (_retyped(operand, INT8 if needs_int8 else UINT8) for operand in (x, w))
    layer = _Layer(x, w, bias, axis, step)
    if (misfits := layer.misfits()).any():
        if not needs_int8 or w.value.constant is None:
            return None
        layer = layer.without(misfits & (layer.largest_sums() * layer.gains < _NEGLIGIBLE))
        if layer.misfits().any():
            return None
    operands = {data: x, place: layer.w}
    if given_bias is not None:
        scales = Scales(tuple(layer.units.tolist()), (0,) * len(layer.units))
        operands[bias_place] = Integers(constant(np.rint(bias / layer.units), np.int32), scales)
    return operands


class _Layer(NamedTuple):
    x: Integers
    w: Integers
    bias: Array
    axis: int
    step: float

    @property
    def units(self) -> Array:
        """What a 1 in the sum of a channel stands for."""
        return (np.float32(self.x.step) * np.array(self.w.scales.steps, np.float32)).astype(np.float64)

    @property
    def gains(self) -> Array:
        """The same in steps of the result."""
        return self.units / self.step

    def largest_sums(self) -> Array:
        """Of each channel's products, without its bias."""
        w = self.w.value
        others = [axis for axis in range(w.rank) if axis != self.axis]
        if w.constant is None:
            return np.array(
                [np.prod([w.size(axis) for axis in others], dtype=float) * self.w.span * self.x.span]
            )
        distances = np.abs(w.array.astype(np.int16) - self.w.scales.zeros[0])
        return np.asarray(distances.sum(tuple(others), np.float64) * self.x.span)

    def misfits(self) -> Array:
        """Which channels have too high a gain, may overflow, or would round their bias by over half a step."""
        with np.errstate(all="ignore"):
            levels = self.bias / self.units
            shifted = (self.largest_sums() + np.abs(levels)) * np.maximum(1, 2 * self.gains)
            rounding = np.abs(levels - np.rint(levels)) * self.gains
        return np.asarray(~((self.gains < LARGEST_GAIN) & (shifted < LARGEST_SUM) & (rounding <= 0.5)))

    def without(self, dead: Array) -> "_Layer":
        """Pruning leaves channels whose scale is arbitrary. These get zeros, and a scale that suits their bias."""
        steps = np.where(dead, _GAIN_OF_DEAD * self.step / self.x.step, self.w.scales.steps).astype(
            np.float32
        )
        weights = self.w.value.array.copy()
        np.moveaxis(weights, self.axis, 0)[dead] = 0
        scales = Scales(tuple(steps.tolist()), (0,) * len(steps), self.axis)
        return self._replace(w=Integers(constant(weights, name=self.w.value.name), scales))


def _numbers(x: Value) -> Array | None:
    """The contents of a vector of weights."""
    source = integers_of(x)
    if source is None or source.value.constant is None:
        return x.constant
    return (source.value.array.astype(np.float64) - source.scales.zeros) * source.scales.steps


def _single_taps(weights: Array, bias: Array) -> Integers | None:
    """A kernel with one weight per channel loses nothing in int8: the scales can hold it all."""
    if weights.shape[1:3] != (1, 1) or not np.isfinite(weights.sum() + bias.sum()):
        return None
    factors = np.abs(weights.ravel()).astype(np.float64)
    finest = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-12)  # the bias must fit too
    levels = np.clip(np.floor(factors / finest), 0, _LARGEST_WEIGHT)
    steps = np.where(levels > 0, factors / np.maximum(levels, 1), finest).astype(np.float32)
    signed = constant((levels * np.sign(weights.ravel())).reshape(weights.shape), np.int8)
    return Integers(signed, Scales(tuple(steps.tolist()), (0,) * len(steps), 3))
