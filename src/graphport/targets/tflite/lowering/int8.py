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
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.tflite.builtins import BUILTINS, READS, WRITES, Scales, builtin, kinds, rebuild_builtin
from graphport.targets.tflite.lowering.elementwise import CLAMPS
from graphport.targets.tflite.lowering.forms import affine_parts, as_depthwise
from graphport.targets.tflite.lowering.int8_limits import (
    can_clamp,
    can_requantize,
    extremes,
    fits_kernel,
    shortfall,
)
from graphport.targets.tflite.lowering.int8_operands import (
    INT8,
    LAYERS,
    Integers,
    data_places,
    dequantize,
    integers_of,
    layer_operands,
    plain_operands,
    quantize,
    with_one_scale,
)
from graphport.targets.tflite.lowering.quantizers import is_step

integers = partial(rule, exact=False, required=True)

_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_PICKING = [name for name, known in BUILTINS.items() if known.int8 == "same" and name not in _AVERAGING]
#: A kernel with a scale of its own is used if its step is at most this many of the source's steps.
MAX_COARSENESS = 2.0


def _on_integers(node: Node, operands: dict[int, Integers], scales: Scales, dtype: DType) -> Sequence[Value]:
    inputs = [operands[place].value if place in operands else v for place, v in enumerate(node.inputs)]
    reads = tuple(operands[place].scales if place in operands else None for place in range(len(inputs)))
    return rebuild_builtin(node, inputs, dtype, reads=reads, writes=scales)


def _request(node: Node) -> tuple[Node, Scales] | None:
    """The float builtin whose only result this QUANTIZE turns into 8 bits, and the one scale that it asks for."""
    source, scales = node.input(0).node, node.attr(WRITES)
    if source is None or len(source.outputs) > 1 or node.attr(READS):
        return None
    return (source, scales) if len(scales.steps) == 1 and node.output.dtype.itemsize == 1 else None


@integers(*kinds(*_PICKING))
def pick_among_integers(node: Node) -> Outcome:
    """pick(DEQUANTIZE(q)) = DEQUANTIZE(pick(q))"""
    found = {place: with_one_scale(node.input(place)) for place in data_places(node)}
    operands = {place: source for place, source in found.items() if source}
    alike = {(source.value.dtype, source.scales) for source in operands.values()}
    if len(alike) != 1 or len(operands) < len(found) or node.attr("activation"):
        return NO_MATCH
    dtype, scales = alike.pop()
    return [dequantize(value, scales) for value in _on_integers(node, operands, scales, dtype)]


@integers(*kinds("SHAPE", "ARG_MAX", "ARG_MIN"))
def skip_dequantize_before_shape_or_argmax(node: Node) -> Outcome:
    """The shape and the order of DEQUANTIZE(q) are those of q"""
    source = with_one_scale(node.input(0))
    if source is None:
        return NO_MATCH
    return rebuild_builtin(node, [source.value, *node.inputs[1:]])


@integers("tflite.QUANTIZE")
def quantize_before_picking(node: Node) -> Outcome:
    """QUANTIZE(pick(x)) = pick(QUANTIZE(x)); likewise for a clamp, and for a positive factor"""
    if (request := _request(node)) is None:
        return NO_MATCH
    (source, scales), dtype = request, node.output.dtype
    x, name = source.input(0), source.op_type
    if (old := with_one_scale(source.output)) and can_requantize(old, scales.steps[0]):
        return quantize(old.value, scales, dtype, old.scales)
    if _clamps_nothing(source, scales, dtype):
        return quantize(x, scales, dtype)
    if not can_clamp(source.attr("activation") or name, scales.steps[0]):
        return NO_MATCH
    if name in _PICKING or (name in CLAMPS.values() and not integers_of(x)):
        operands = {
            p: Integers(quantize(source.input(p), scales, dtype), scales) for p in data_places(source)
        }
        return _on_integers(source, operands, scales, dtype)
    factor = (
        scalar_of(source.optional(1)) if name in ("MUL", "DIV") and not source.attr("activation") else None
    )
    if not factor or integers_of(x):
        return NO_MATCH
    step = scales.steps[0] / factor if name == "MUL" else scales.steps[0] * factor
    if not is_step(step):
        return NO_MATCH
    before = Scales((float(np.float32(step)),), scales.zeros)
    rounded = dequantize(quantize(x, before, dtype), before)
    return quantize(rebuild_builtin(source, [rounded, source.input(1)])[0], scales, dtype)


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
    if kernel is None:
        return NO_MATCH
    is_layer, step = source.op_type in LAYERS, scales.steps[0]
    operands = layer_operands(source, step) if is_layer else plain_operands(source, dtype)
    if operands is None or not fits_kernel(source, list(operands.values()), step):
        parts = affine_parts(source)
        if parts and integers_of(parts.x):
            return quantize(as_depthwise(source, parts), scales, dtype)
        return NO_MATCH
    first = next(iter(operands.values()))
    codes = first.value.dtype
    own = first.scales if kernel == "same" else scales.retyped(dtype, codes)
    if isinstance(kernel, Scales):
        own = kernel.retyped(INT8, codes)
        if shortfall(source, extremes(own, codes), extremes(scales, dtype)) > step:
            return Decline("its integer kernel saturates before the source does")
    if own.steps[0] > MAX_COARSENESS * step:
        return Decline("its integer kernel has a coarser scale than the source")
    return quantize(_on_integers(source, operands, own, codes)[0], scales, dtype, own)
