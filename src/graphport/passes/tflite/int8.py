"""From float builtins between quantizers to integer builtins.

DEQUANTIZE sinks and QUANTIZE rises through whatever only picks elements, until both stand at an operator
that computes. That one then reads and writes the integers, with the scales that the source gave them.
What has no integer kernel stays in float, between its quantizers.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, DType, Facts, Node, Value
from graphport.ops import constant
from graphport.ops.matching import scalar_of
from graphport.ops.tflite import BUILTINS, READS, WRITES, Scales, builtin, kinds, respelled
from graphport.passes.tflite.elementwise import CLAMPS
from graphport.passes.tflite.forms import affine_parts, as_depthwise
from graphport.passes.tflite.phases import INTEGERS
from graphport.passes.tflite.quantizers import with_other_sign
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule

integers = partial(rule, exact=False, phase=INTEGERS)

_FLOAT32, INT8, UINT8 = np.dtype(np.float32), np.dtype(np.int8), np.dtype(np.uint8)
_SIGNED_ONLY = ("BATCH_MATMUL",)
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_PICKING = [name for name, known in BUILTINS.items() if known.int8 == "same" and name not in _AVERAGING]
#: The places of a layer's input, weights and bias, and the axis of the weights' output channels.
_LAYERS = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
#: A kernel with a scale of its own is used if its step is at most this many of the source's steps.
MAX_COARSENESS = 2.0
_LARGEST_WEIGHT = 127
_LARGEST_BIAS = 2**30


class _Integers(NamedTuple):
    value: Value
    scales: Scales


def _source(x: Value) -> _Integers | None:
    """The 8-bit integers of which `x` is the dequantized copy."""
    node = x.made_by("tflite.DEQUANTIZE")
    if node is None or node.input(0).dtype.itemsize != 1:
        return None
    return _Integers(node.input(0), node.attr(READS)[0])


def quantize(x: Value, scales: Scales, dtype: DType, old: Scales | None = None) -> Value:
    """Floats as integers; or integers that have `old` scales, with others."""
    if old == scales and x.dtype == dtype:
        return x
    if x.constant is not None and old is None:
        limits = np.iinfo(dtype)
        levels = np.rint(x.array.astype(np.float64) / scales.steps[0]) + scales.zeros[0]
        return constant(np.clip(levels, limits.min, limits.max), dtype)
    return builtin("QUANTIZE", x, facts=Facts(dtype, x.facts.shape), reads=old and (old,), writes=scales)


def _dequantize(x: Value, scales: Scales) -> Value:
    return builtin("DEQUANTIZE", x, facts=Facts(_FLOAT32, x.facts.shape), reads=(scales,))


def _data_places(node: Node) -> list[int]:
    return [place for place, value in enumerate(node.inputs) if value and value.dtype == _FLOAT32]


def _on_integers(node: Node, operands: dict[int, _Integers], scales: Scales, dtype: DType) -> Sequence[Value]:
    inputs = [operands[place].value if place in operands else v for place, v in enumerate(node.inputs)]
    reads = tuple(operands[place].scales if place in operands else None for place in range(len(inputs)))
    return respelled(node, inputs, dtype, reads=reads, writes=scales)


def _request(node: Node) -> tuple[Node, Scales] | None:
    """The float builtin whose only result this QUANTIZE turns into 8 bits, and the one scale that it asks for."""
    source, scales = node.input(0).node, node.attr(WRITES)
    if source is None or not source.domain or len(source.outputs) > 1 or node.attr(READS):
        return None
    return (source, scales) if len(scales.steps) == 1 and node.output.dtype.itemsize == 1 else None


@integers(*kinds(*_PICKING))
def pick_among_integers(node: Node) -> Outcome:
    """pick(DEQUANTIZE(q)) = DEQUANTIZE(pick(q))"""
    found = {place: _source(node.input(place)) for place in _data_places(node)}
    operands = {place: source for place, source in found.items() if source}
    alike = {(source.value.dtype, source.scales) for source in operands.values()}
    if len(alike) != 1 or len(operands) < len(found) or node.attr("activation"):
        return NO_MATCH
    dtype, scales = alike.pop()
    if len(scales.steps) > 1:
        return NO_MATCH
    return [_dequantize(value, scales) for value in _on_integers(node, operands, scales, dtype)]


@integers(*kinds("SHAPE", "ARG_MAX", "ARG_MIN"))
def look_at_integers(node: Node) -> Outcome:
    """The shape and the order of DEQUANTIZE(q) are those of q"""
    source = _source(node.input(0))
    if source is None or len(source.scales.steps) > 1:
        return NO_MATCH
    return respelled(node, [source.value, *node.inputs[1:]])


@integers("tflite.QUANTIZE")
def quantize_before_picking(node: Node) -> Outcome:
    """QUANTIZE(pick(x)) = pick(QUANTIZE(x)); likewise for a clamp, and for a positive factor"""
    if (request := _request(node)) is None:
        return NO_MATCH
    (source, scales), dtype = request, node.output.dtype
    x, name = source.input(0), source.op_type
    if name == "DEQUANTIZE" and (old := _source(source.output)) and len(old.scales.steps) == 1:
        return quantize(old.value, scales, dtype, old.scales)
    if _clamps_nothing(source, scales, dtype):
        return quantize(x, scales, dtype)
    if name in _PICKING or (name in CLAMPS.values() and not _source(x)):
        operands = {
            p: _Integers(quantize(source.input(p), scales, dtype), scales) for p in _data_places(source)
        }
        return _on_integers(source, operands, scales, dtype)
    factor = (
        scalar_of(source.optional(1)) if name in ("MUL", "DIV") and not source.attr("activation") else None
    )
    if factor and factor > 0 and not _source(x):
        step = scales.steps[0] / factor if name == "MUL" else scales.steps[0] * factor
        before = Scales((float(np.float32(step)),), scales.zeros)
        rounded = _dequantize(quantize(x, before, dtype), before)
        return quantize(respelled(source, [rounded, source.input(1)])[0], scales, dtype)
    return NO_MATCH


def _clamps_nothing(node: Node, scales: Scales, dtype: DType) -> bool:
    """Whether the integers saturate before the clamp would act."""
    bounds = {name: bounds for bounds, name in CLAMPS.items()}.get(node.op_type)
    bound = scalar_of(node.optional(1))
    if bound is not None and node.input(0).facts.shape == node.output.facts.shape:
        bounds = {"MAXIMUM": (bound, np.inf), "MINIMUM": (-np.inf, bound)}.get(node.op_type)
    limits = np.iinfo(dtype)
    return bounds is not None and quantize(constant(bounds), scales, dtype).ints == (limits.min, limits.max)


@integers("tflite.QUANTIZE")
def compute_in_integers(node: Node) -> Outcome:
    """QUANTIZE(op(DEQUANTIZE(a), DEQUANTIZE(b))) = op(a, b)"""
    if (request := _request(node)) is None:
        return NO_MATCH
    (source, scales), dtype = request, node.output.dtype
    kernel = BUILTINS[source.op_type].int8
    if source.op_type == "DIV" and source.input(1).constant is not None and source.input(1).array.all():
        inverse = constant(1 / source.input(1).array)
        product = builtin("MUL", source.input(0), inverse, facts=source.output.facts, **source.attributes)
        return quantize(product, scales, dtype)
    if kernel is None or source.op_type in _PICKING:
        return NO_MATCH
    operands = _layer_operands(source) if source.op_type in _LAYERS else _plain_operands(source, dtype)
    if operands is None:
        parts = affine_parts(source)
        return (
            quantize(as_depthwise(source, parts), scales, dtype) if parts and _source(parts.x) else NO_MATCH
        )
    first = next(iter(operands.values()))
    own = first.scales if kernel == "same" else scales.retyped(dtype, first.value.dtype)
    if isinstance(kernel, Scales):
        own = kernel.retyped(INT8, first.value.dtype)
    if own.steps[0] > MAX_COARSENESS * scales.steps[0]:
        return Decline("its integer kernel has a coarser scale than the source")
    return quantize(_on_integers(source, operands, own, first.value.dtype)[0], scales, dtype, own)


def _retyped(x: _Integers, dtype: DType) -> _Integers:
    """The same numbers, signed or unsigned."""
    old, scales = x.value.dtype, x.scales.retyped(x.value.dtype, dtype)
    if old != dtype and x.value.constant is not None:
        return _Integers(constant(with_other_sign(x.value.array)), scales)
    inner = x.value.made_by("tflite.QUANTIZE")
    if old != dtype and inner and inner.attr(READS) == (scales,) and inner.input(0).dtype == dtype:
        return _Integers(inner.input(0), scales)
    return _Integers(quantize(x.value, scales, dtype, x.scales), scales)


def _plain_operands(node: Node, dtype: DType) -> dict[int, _Integers] | None:
    operands = {}
    for place in _data_places(node):
        source = _source(node.input(place)) or _exactly(node.input(place))
        if source is None or len(source.scales.steps) > 1:
            return None
        operands[place] = _retyped(source, INT8 if node.op_type in _SIGNED_ONLY else dtype)
    return operands


def _exactly(x: Value) -> _Integers | None:
    """A float constant that holds one number, as integers that lose nothing."""
    if x.constant is None or not np.isfinite(x.array).all() or np.ptp(x.array) != 0:
        return None
    step = float(np.abs(x.array.flat[0]) / np.float32(_LARGEST_WEIGHT)) or 1.0
    scales = Scales((step,), (0,))
    return _Integers(quantize(x, scales, INT8), scales)


def _layer_operands(node: Node) -> dict[int, _Integers] | None:
    data, place, bias_place, axis = _LAYERS[node.op_type]
    x, w, given_bias = _source(node.input(data)), _source(node.input(place)), node.optional(bias_place)
    bias = np.zeros(1) if given_bias is None else _numbers(given_bias)
    if x is None or bias is None or len(x.scales.steps) > 1:
        return None
    if w is None and node.op_type == "DEPTHWISE_CONV_2D" and node.input(place).constant is not None:
        w = _single_taps(node.input(place).array, bias / x.scales.steps[0])
    if w is None:
        return None
    # The int8 kernels take only weights that are symmetric about zero, and the uint8 kernels only one scale.
    is_symmetric = not any(w.scales.retyped(w.value.dtype, INT8).zeros)
    if len(w.scales.steps) > 1 and not (is_symmetric and w.scales.axis == axis):
        return None
    needs_int8 = len(w.scales.steps) > 1 or (is_symmetric and x.value.dtype == INT8)
    operands = {data: x, place: w}
    operands = {key: _retyped(value, INT8 if needs_int8 else UINT8) for key, value in operands.items()}
    if given_bias is not None:
        steps = np.float32(x.scales.steps[0]) * np.array(w.scales.steps, np.float32)
        levels = np.rint(bias / steps.astype(np.float64))
        if not (np.abs(levels) <= np.iinfo(np.int32).max).all():
            return None
        scales = Scales(tuple(steps.tolist()), (0,) * len(steps))
        operands[bias_place] = _Integers(constant(levels, np.int32), scales)
    return operands


def _numbers(x: Value) -> Array | None:
    """The contents of a vector of weights."""
    source = _source(x)
    if source is None or source.value.constant is None:
        return x.constant
    return (source.value.array.astype(np.float64) - source.scales.zeros) * source.scales.steps


def _single_taps(weights: Array, bias: Array) -> _Integers | None:
    """A kernel with one weight per channel loses nothing in int8: the scales can hold it all."""
    if weights.shape[1:3] != (1, 1):
        return None
    factors = np.abs(weights.ravel()).astype(np.float64)
    finest = np.maximum(np.abs(bias) / _LARGEST_BIAS, 1e-12)  # the bias must fit too
    levels = np.clip(np.floor(factors / finest), 0, _LARGEST_WEIGHT)
    steps = np.where(levels > 0, factors / np.maximum(levels, 1), finest).astype(np.float32)
    signed = constant((levels * np.sign(weights.ravel())).reshape(weights.shape), np.int8)
    return _Integers(signed, Scales(tuple(steps.tolist()), (0,) * len(steps), 3))
