"""The operands of a float builtin, as the integers that its integer kernel takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, DType, Facts, Node, Value
from graphport.ops import constant
from graphport.ops.quantization import INT4, Quantization, quantization, recoded
from graphport.targets.tflite.builtins import READS, builtin

FLOAT32, INT8, UINT8, INT16 = map(np.dtype, ("float32", "int8", "uint8", "int16"))
#: The kernels add up in int32, and shift a sum left before they scale it.
LARGEST_SUM = 2**31 - 1
#: XNNPACK refuses a whole file over one layer that multiplies its sums by 256 or more.
LARGEST_GAIN = 255.9
_WIDE_GAINS = 2**-31, 127.9
#: Given a bias of 32 bits, its int16 kernel adds up in 32 bits, which is faster. That of CONV_2D fails in LiteRT 2.1.
_SHORT_SUMS = ("FULLY_CONNECTED",)
#: A code of 8 bits is at most 255 steps from zero, so int16 holds it at a step this much finer.
_WIDENING = 128
#: Their int8 kernels take weights of 4 bits too.
_PACKED_WEIGHTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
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
    scales: Quantization

    @property
    def step(self) -> float:
        return self.scales.step

    @property
    def span(self) -> int:
        return self.scales.span


def integers_of(x: Value) -> Integers | None:
    """The integers of which `x` is the dequantized copy."""
    node = x.made_by("tflite.DEQUANTIZE")
    return Integers(node.input(0), node.attr(READS)[0]) if node else None


def with_one_scale(x: Value) -> Integers | None:
    """Likewise, unless each channel has a scale of its own, or they are packed."""
    source = integers_of(x)
    return source if source and source.scales.is_per_tensor and source.value.dtype != INT4 else None


def quantize(x: Value, scales: Quantization, old: Quantization | None = None) -> Value:
    """Floats as integers; or integers that have `old` scales, with others."""
    if old == scales:
        return x
    if x.constant is not None:
        return constant(scales.codes(old.real(x.array) if old else x.array))
    facts = Facts(scales.dtype, x.facts.shape)
    if old and old.dtype.itemsize < scales.dtype.itemsize:
        return _widened(x, old, scales, facts)
    if old and (old.dtype, scales.dtype) == (INT16, UINT8):  # no kernel goes straight there
        x, old = quantize(x, scales.retyped(INT8), old), scales.retyped(INT8)
    return builtin("QUANTIZE", x, facts=facts, reads=old and (old,), writes=scales)


def _widened(x: Value, old: Quantization, new: Quantization, facts: Facts) -> Value:
    """The QUANTIZE of LiteRT 2.1 does not go from 8 bits to 16. So an ADD takes off the zero point and rescales."""
    plain = quantization(INT16, old.step)
    codes = builtin("CAST", x, facts=facts, reads=(old,), writes=plain)
    offset = constant(-old.zero, INT16)
    return builtin("ADD", codes, offset, facts=facts, reads=(plain, plain), writes=new, pot_scale_int16=False)


def dequantize(x: Value, scales: Quantization) -> Value:
    return builtin("DEQUANTIZE", x, facts=Facts(FLOAT32, x.facts.shape), reads=(scales,))


def data_places(node: Node) -> list[int]:
    return [place for place, value in enumerate(node.inputs) if value and value.dtype == FLOAT32]


def kernel_type(node: Node, result: Quantization) -> DType:
    """int16 if the result or an operand that is computed has 16 bits, and else the type of the result."""
    sources = (integers_of(node.input(place)) for place in data_places(node))
    is_wide = any(x and x.scales.dtype == INT16 and x.value.constant is None for x in sources)
    return INT16 if is_wide else result.dtype


def in_type(scales: Quantization, dtype: DType) -> Quantization:
    """Scales under which a type that is at least as wide holds each of these numbers exactly."""
    if dtype.itemsize > scales.dtype.itemsize:
        return quantization(dtype, scales.steps / _WIDENING, 0, scales.axis)
    return scales.retyped(dtype)


def retyped(x: Integers, dtype: DType) -> Integers:
    """The same numbers: signed, unsigned or wider."""
    if x.value.dtype == dtype:
        return x
    scales = in_type(x.scales, dtype)
    if x.value.constant is not None and dtype.itemsize == x.value.dtype.itemsize:
        return Integers(constant(recoded(x.value.array, dtype)), scales)
    inner = x.value.made_by("tflite.QUANTIZE")
    if inner and inner.attr(READS) == (scales,) and dtype.itemsize == x.value.dtype.itemsize:
        return Integers(inner.input(0), scales)
    return Integers(quantize(x.value, scales, x.scales), scales)


def plain_operands(node: Node, dtype: DType) -> dict[int, Integers] | None:
    """By their places, for a builtin that is no layer."""
    operands = {}
    dtype = INT8 if dtype == UINT8 and node.op_type in _SIGNED_ONLY else dtype
    for place in data_places(node):
        source = with_one_scale(node.input(place)) or _exactly(node.input(place))
        if source is None or source.value.dtype.itemsize > dtype.itemsize:
            return None
        operands[place] = retyped(source, dtype)
    return operands


def _exactly(x: Value) -> Integers | None:
    """A float constant that holds one number, as integers that lose nothing."""
    if x.constant is None or np.unique(x.array).size != 1 or not np.isfinite(x.array).all():
        return None
    scales = quantization(INT8, float(np.abs(x.array.flat[0]) / np.float32(_LARGEST_WEIGHT)) or 1.0)
    return Integers(quantize(x, scales), scales)


def layer_operands(node: Node, step: float, dtype: DType) -> dict[int, Integers] | None:
    """By their places, for a layer whose result has this step, if its kernels can scale its sums to that."""
    data, place, bias_place, axis = LAYERS[node.op_type]
    x, w = with_one_scale(node.input(data)), integers_of(node.input(place))
    given_bias = node.optional(bias_place)
    bias = np.zeros(1) if given_bias is None else numbers_of(given_bias)
    if x is None or bias is None:
        return None
    x = retyped(x, INT16) if dtype == INT16 else x
    if node.op_type == "DEPTHWISE_CONV_2D" and node.input(place).constant is not None:
        w = _single_taps(node.input(place).array, bias / x.step)
    if w is None or w.scales.block or w.value.dtype == INT16 or x.value.dtype.itemsize > dtype.itemsize:
        return None
    if is_packed := w.value.dtype == INT4:
        w = _recast(w, INT8)
    # The signed kernels take only weights that are symmetric about zero, and the uint8 kernels only one scale.
    if not w.scales.is_per_tensor and not (w.scales.is_symmetric and w.scales.axis == axis):
        return None
    if dtype == INT16 and not w.scales.is_symmetric:
        return None
    is_signed = not w.scales.is_per_tensor or (w.scales.is_symmetric and x.value.dtype != UINT8)
    w = retyped(w, INT8 if is_signed else UINT8)
    layer = _Layer(x if dtype == INT16 else retyped(x, w.value.dtype), w, bias, axis, step)
    wide_sums = dtype == INT16 and (
        node.op_type not in _SHORT_SUMS or bool(layer.misfits(wide_sums=False).any())
    )
    if (misfits := layer.misfits(wide_sums)).any():
        if not is_signed or w.value.constant is None:
            return None
        layer = layer.without(misfits & (layer.largest_sums() * layer.gains < _NEGLIGIBLE))
        if layer.misfits(wide_sums).any():
            layer, is_packed = layer.refined(), False
        if layer.misfits(wide_sums).any():
            return None
    stays_packed = is_packed and is_signed and dtype != INT16 and node.op_type in _PACKED_WEIGHTS
    operands = {data: layer.x, place: _recast(layer.w, INT4) if stays_packed else layer.w}
    if given_bias is not None or wide_sums:  # the type of the bias chooses that of the sums
        levels = np.broadcast_to(np.rint(bias / layer.units), node.input(place).size(axis))
        scales = quantization(np.int64 if wide_sums else np.int32, layer.units)
        operands[bias_place] = Integers(constant(levels.astype(scales.dtype)), scales)
    return operands


def _recast(w: Integers, dtype: DType) -> Integers:
    """The same codes in another type."""
    return Integers(constant(w.value.array.astype(dtype), name=w.value.name), replace(w.scales, dtype=dtype))


def fits_wide_sum(total: Array | float, gain: Array | float) -> Array:
    """Whether an int16 kernel can scale a sum of 64 bits: it multiplies by 16 bits, and narrows to 32."""
    low, high = _WIDE_GAINS
    return np.asarray((low < gain) & (gain < high) & (total < 2**47) & (total * gain < LARGEST_SUM))


class _Layer(NamedTuple):
    x: Integers
    w: Integers
    bias: Array
    axis: int
    step: float

    @property
    def units(self) -> Array:
        """What a 1 in the sum of a channel stands for."""
        return (np.float32(self.x.step) * self.w.scales.steps).astype(np.float64)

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
        distances = np.abs(w.array.astype(np.int16) - self.w.scales.zero)
        return np.asarray(distances.sum(tuple(others), np.float64) * self.x.span)

    def misfits(self, wide_sums: bool) -> Array:
        """Which channels have too high a gain, may overflow, or would round their bias by over half a step."""
        with np.errstate(all="ignore"):
            levels = self.bias / self.units
            total = self.largest_sums() + np.abs(levels)
            fits = (self.gains < LARGEST_GAIN) & (total * np.maximum(1, 2 * self.gains) < LARGEST_SUM)
            fits = fits_wide_sum(total, self.gains) if wide_sums else fits
            rounding = np.abs(levels - np.rint(levels)) * self.gains
        return np.asarray(~(fits & (rounding <= 0.5)))

    def refined(self) -> "_Layer":
        """With the same weights at as fine a step as 8 bits allow, so that the bias gets a finer one too."""
        codes = self.w.value.array
        factor = max(1, _LARGEST_WEIGHT // max(1, int(np.abs(codes.astype(np.int16)).max())))
        scales = replace(self.w.scales, steps=self.w.scales.steps / np.float32(factor))
        return self._replace(w=Integers(constant(codes * np.int8(factor), name=self.w.value.name), scales))

    def without(self, dead: Array) -> "_Layer":
        """Pruning leaves channels whose scale is arbitrary. These get zeros, and a scale that suits their bias."""
        steps = np.where(dead, _GAIN_OF_DEAD * self.step / self.x.step, self.w.scales.steps).astype(
            np.float32
        )
        weights = self.w.value.array.copy()
        np.moveaxis(weights, self.axis, 0)[dead] = 0
        scales = quantization(INT8, steps, 0, self.axis)
        return self._replace(w=Integers(constant(weights, name=self.w.value.name), scales))


def numbers_of(x: Value) -> Array | None:
    """The contents of weights, quantized or not."""
    source = integers_of(x)
    if source is None or source.value.constant is None:
        return x.constant
    return source.scales.real(source.value.array)


def _single_taps(weights: Array, bias: Array) -> Integers | None:
    """A kernel with one weight per channel loses nothing in int8: the scales can hold it all."""
    if weights.shape[1:3] != (1, 1) or not np.isfinite(weights.sum() + bias.sum()):
        return None
    factors = np.abs(weights.ravel()).astype(np.float64)
    finest = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-12)  # the bias must fit too
    levels = np.clip(np.floor(factors / finest), 0, _LARGEST_WEIGHT)
    steps = np.where(levels > 0, factors / np.maximum(levels, 1), finest).astype(np.float32)
    signed = constant((levels * np.sign(weights.ravel())).reshape(weights.shape), np.int8)
    return Integers(signed, quantization(INT8, steps, 0, 3))
