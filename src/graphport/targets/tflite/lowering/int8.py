"""From float builtins between quantizers to integer builtins.

DEQUANTIZE sinks and QUANTIZE rises through whatever only picks elements, until both stand at an operator
that computes. That one then reads and writes the integers, with the scales that the source gave them.
What has no integer kernel stays in float, between its quantizers.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphport.graph import DType, Node, Value
from graphport.ops import constant
from graphport.ops.matching import scalar_of
from graphport.ops.quantization import Quantization, code_range, is_step, quantization
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.tflite.builtins import BUILTINS, READS, WRITES, builtin, kinds, rebuild_builtin
from graphport.targets.tflite.builtins.table import INT16_UNIT, INT16_VERSIONS
from graphport.targets.tflite.lowering.elementwise import CLAMPS
from graphport.targets.tflite.lowering.forms import affine_parts, as_depthwise
from graphport.targets.tflite.lowering.int8_limits import (
    can_clamp,
    can_requantize,
    fits_kernel,
    shortfall,
)
from graphport.targets.tflite.lowering.int8_operands import (
    INT16,
    LAYERS,
    Integers,
    data_places,
    dequantize,
    in_type,
    integers_of,
    kernel_type,
    layer_operands,
    plain_operands,
    quantize,
    with_one_scale,
)

integers = partial(rule, exact=False, required=True)

_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_PICKING = [name for name, known in BUILTINS.items() if known.int8 == "same" and name not in _AVERAGING]
#: A kernel with a scale of its own is used if its step is at most this many of the source's steps.
MAX_COARSENESS = 2.0


def _on_integers(node: Node, operands: dict[int, Integers], scales: Quantization) -> Sequence[Value]:
    places = range(max(len(node.inputs), max(operands) + 1))
    inputs = [operands[place].value if place in operands else node.optional(place) for place in places]
    reads = tuple(operands[place].scales if place in operands else None for place in places)
    # By default these take int16 scales that are powers of two for those of an LSTM, and demand more of them.
    options = {"pot_scale_int16": False} if node.op_type in ("ADD", "SUB") else {}
    return rebuild_builtin(node, inputs, scales.dtype, reads=reads, writes=scales, **options)


def _has_kernel(node: Node, dtype: DType) -> bool:
    return node.op_type in INT16_VERSIONS if dtype == INT16 else BUILTINS[node.op_type].int8 is not None


def _request(node: Node) -> tuple[Node, Quantization] | None:
    """The float builtin whose only result this QUANTIZE turns into integers, and the one scale that it asks for."""
    source, scales = node.input(0).node, node.attr(WRITES)
    if source is None or len(source.outputs) > 1 or node.attr(READS):
        return None
    return (source, scales) if scales.is_per_tensor else None


@integers(*kinds(*_PICKING))
def pick_among_integers(node: Node) -> Outcome:
    """pick(DEQUANTIZE(q)) = DEQUANTIZE(pick(q))"""
    found = {place: with_one_scale(node.input(place)) for place in data_places(node)}
    operands = {place: source for place, source in found.items() if source}
    alike = {source.scales for source in operands.values()}
    if len(alike) != 1 or len(operands) < len(found) or node.attr("activation"):
        return NO_MATCH
    if not _has_kernel(node, (scales := alike.pop()).dtype):
        return NO_MATCH
    return [dequantize(value, scales) for value in _on_integers(node, operands, scales)]


@integers(*kinds("SHAPE", "ARG_MAX", "ARG_MIN"))
def skip_dequantize_before_shape_or_argmax(node: Node) -> Outcome:
    """The shape and the order of DEQUANTIZE(q) are those of q"""
    source = with_one_scale(node.input(0))
    if source is None or source.value.dtype.name not in BUILTINS[node.op_type].types:
        return NO_MATCH
    return rebuild_builtin(node, [source.value, *node.inputs[1:]])


@integers("tflite.QUANTIZE")
def quantize_before_picking(node: Node) -> Outcome:
    """QUANTIZE(pick(x)) = pick(QUANTIZE(x)); likewise for a clamp, and for a positive factor"""
    if (request := _request(node)) is None:
        return NO_MATCH
    source, scales = request
    x, name = source.input(0), source.op_type
    if (old := with_one_scale(source.output)) and can_requantize(old, scales):
        return quantize(old.value, scales, old.scales)
    if _clamps_nothing(source, scales):
        return quantize(x, scales)
    if not can_clamp(source.attr("activation") or name, scales.step):
        return NO_MATCH
    is_picking = name in _PICKING or (name in CLAMPS.values() and not integers_of(x))
    if is_picking and _has_kernel(source, scales.dtype):
        operands = {p: Integers(quantize(source.input(p), scales), scales) for p in data_places(source)}
        return _on_integers(source, operands, scales)
    factor = (
        scalar_of(source.optional(1)) if name in ("MUL", "DIV") and not source.attr("activation") else None
    )
    if not factor or integers_of(x):
        return NO_MATCH
    step = scales.step / factor if name == "MUL" else scales.step * factor
    if not is_step(step):
        return NO_MATCH
    before = quantization(scales.dtype, step, scales.zero)
    rounded = dequantize(quantize(x, before), before)
    return quantize(rebuild_builtin(source, [rounded, source.input(1)])[0], scales)


def _clamps_nothing(node: Node, scales: Quantization) -> bool:
    """Whether the integers saturate before the clamp would act."""
    bounds = {name: bounds for bounds, name in CLAMPS.items()}.get(node.op_type)
    bound = scalar_of(node.optional(1))
    if bound is not None and node.input(0).facts.shape == node.output.facts.shape:
        bounds = {"MAXIMUM": (bound, np.inf), "MINIMUM": (-np.inf, bound)}.get(node.op_type)
    return bounds is not None and quantize(constant(bounds), scales).ints == code_range(scales.dtype)


@integers("tflite.QUANTIZE")
def compute_in_integers(node: Node) -> Outcome:
    """QUANTIZE(op(DEQUANTIZE(a), DEQUANTIZE(b))) = op(a, b)"""
    if (request := _request(node)) is None:
        return NO_MATCH
    source, scales = request
    kernel, dtype = BUILTINS[source.op_type].int8, kernel_type(source, scales)
    if source.op_type == "DIV" and source.input(1).constant is not None and source.input(1).array.all():
        inverse = constant(1 / source.input(1).array)
        product = builtin("MUL", source.input(0), inverse, facts=source.output.facts, **source.attributes)
        return quantize(product, scales)
    if not _has_kernel(source, dtype):
        return NO_MATCH
    is_layer, step = source.op_type in LAYERS, in_type(scales, dtype).step
    operands = layer_operands(source, step, dtype) if is_layer else plain_operands(source, dtype)
    if operands is None or not fits_kernel(source, list(operands.values()), step):
        parts = affine_parts(source)
        if parts and integers_of(parts.x):
            return quantize(as_depthwise(source, parts), scales)
        return NO_MATCH
    first = next(iter(operands.values()))
    codes = first.value.dtype
    own = first.scales if kernel == "same" else in_type(scales, codes)
    if isinstance(kernel, Quantization):
        own = INT16_UNIT if codes == INT16 else kernel.retyped(codes)
        if shortfall(source, own.extremes, scales.extremes) > max(scales.step, own.step * (codes == INT16)):
            return Decline("its integer kernel saturates before the source does")
    if own.step > MAX_COARSENESS * scales.step:
        return Decline("its integer kernel has a coarser scale than the source")
    return quantize(_on_integers(source, operands, own)[0], scales, own)


@rule("tflite.MUL", exact=False)
def absorb_scale_in_quantized_weights(node: Node) -> Outcome:
    """layer(x, DEQUANTIZE(w), b) * c = the layer with its weights' scales and its bias times c"""
    parts = affine_parts(node)
    layer = parts and parts.x.made_by(*kinds("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"))
    w = integers_of(layer.input(1)) if layer else None
    if parts is None or layer is None or w is None or layer.attr("activation") or w.scales.block:
        return NO_MATCH
    axis, codes, bias = LAYERS[layer.op_type][3], w.value.array, layer.optional(2)
    steps = w.scales.steps * np.abs(parts.scale) if w.scales.is_per_tensor or w.scales.axis == axis else None
    if steps is None or not is_step(steps) or (steps.size > 1 and not w.scales.is_symmetric):
        return NO_MATCH
    if (parts.scale < 0).any():
        if w.scales.zeros.any() or codes.min() == code_range(codes.dtype)[0]:
            return NO_MATCH
        signs = np.sign(parts.scale).reshape([-1 if i == axis else 1 for i in range(codes.ndim)])
        codes = (codes.astype(np.float32) * signs).astype(codes.dtype)
    scales = quantization(codes.dtype, steps, w.scales.zeros, axis, dynamic=w.scales.dynamic)
    inputs = [
        layer.input(0),
        dequantize(constant(codes), scales),
        bias and constant(bias.array * parts.scale),
    ]
    return rebuild_builtin(layer, inputs, activation=node.attr("activation"))
