"""QuantizeLinear and DequantizeLinear, on their way to QUANTIZE and DEQUANTIZE.

In ONNX the scale belongs to the operator that reads or writes a tensor of integers, and in TFLite to
the tensor. So quantizers are first brought right next to each other, with one scale for each tensor.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, kernels, op, rebuild, traits
from graphport.ops.parameters import axis_of, permutation
from graphport.ops.quantization import DEQUANTIZERS, INT4, UINT4, Quantization, is_step, quantization, recoded
from graphport.rewrite import NO_MATCH, Decline, Editor, Outcome, graph_pass, rule
from graphport.targets.tflite.builtins import builtin, kinds
from graphport.targets.tflite.lowering.extents import along
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.lowerings import lowering, selection

#: Fewer weights in blocks take less room as floats than the tables of their operators would.
_FEWEST_IN_BLOCKS = 512
_STORED_TYPES = ("int8", "uint8", "int16")
#: They pick elements of their first input and leave them as they are.
_PICKING = (
    traits.RESHAPES | traits.kinds("Expand Gather Slice Split Tile Transpose") | set(kinds("MAX_POOL_2D"))
)


def scales_of(node: Node | None) -> Quantization | None:
    """The parameters of a quantizer, if a TFLite tensor can have them."""
    found = Quantization.of(node)
    if node is None or found is None:
        return None
    if found.block or found.dtype == INT4:
        return found if node.kind in DEQUANTIZERS and _stays_narrow(node.input(0), found) else None
    if found.dtype.name not in _STORED_TYPES or not is_step(found.steps):
        return None
    return None if found.dtype == np.int16 and found.zeros.any() else found


def _stays_narrow(codes: Value, scales: Quantization) -> bool:
    """Whether these are weights that are worth the operators that widen them."""
    if codes.constant is None or scales.dtype not in (INT4, np.int8):
        return False
    if scales.block:
        return codes.array.size >= _FEWEST_IN_BLOCKS and bool(np.isfinite(scales.steps).all())
    return is_step(scales.steps)


def _per_tensor(node: Node | None) -> Quantization | None:
    scales = scales_of(node)
    return scales if scales and scales.is_per_tensor else None


def is_weight(x: Value) -> bool:
    source = x.made_by(*DEQUANTIZERS)
    return all(value.constant is not None for value in (source.given if source else [x]))


def dequantized(x: Value) -> Value:
    """Quantized weights as a float constant, and anything else as it is."""
    source = x.made_by(*DEQUANTIZERS)
    return _as_arithmetic(source) if source and is_weight(x) else x


def parameter(node: Node, index: int) -> Value:
    """A scale or a zero point in float32, shaped to broadcast against the data."""
    x, value = node.input(0), node.optional(index) or constant(0, np.float32)
    value = constant(value.array, np.float32) if value.constant is not None else cast(value, np.float32)
    if block := node.attr("block_size"):
        places = np.arange(x.size(axis_of(node))) // block
        return computed("Gather", value, places, axis=axis_of(node)) if value.rank else value
    if value.facts.shape in ((), (1,)):
        return computed("Reshape", value, np.zeros(0, np.int64))
    shaped = along(value, axis_of(node), x.rank)
    return shaped if value.constant is None else constant(value.array.reshape(shaped.static_shape))


def _as_arithmetic(node: Node) -> Value:
    x, step, zero = node.input(0), parameter(node, 1), parameter(node, 2)
    x = constant(x.array, np.float32) if x.constant is not None else cast(x, np.float32)
    if node.kind in DEQUANTIZERS:
        return computed("Mul", computed("Sub", x, zero), step)
    limits = np.iinfo(node.output.dtype)
    levels = computed("Add", computed("Round", computed("Div", x, step)), zero)
    return cast(computed("Min", computed("Max", levels, limits.min), limits.max), node.output.dtype)


@rule("QuantizeLinear", *DEQUANTIZERS, exact=True, required=True)
def fold_quantized_constant(node: Node) -> Outcome:
    """Quantize(weights) = integers; and a bias of int32 is a float until its layer's scales are known"""
    if any(value.constant is None for value in node.given):
        return NO_MATCH
    if node.kind in DEQUANTIZERS:
        return NO_MATCH if scales_of(node) else cast(_as_arithmetic(node), node.output.dtype)
    if node.output.dtype in (INT4, UINT4) and (scales := Quantization.of(node)):
        return constant(scales.codes(node.input(0).array))
    return _as_arithmetic(node) if node.output.dtype.kind in "iu" else NO_MATCH


@rule(*DEQUANTIZERS, exact=True, required=True)
def sign_narrow_weights(node: Node) -> Outcome:
    """Weights of uint4, or of uint8 in blocks = signed ones with lower zero points"""
    scales = Quantization.of(node)
    if scales is None or not (scales.dtype == UINT4 or (scales.dtype == np.uint8 and scales.block)):
        return NO_MATCH
    if (codes := node.input(0).constant) is None:
        return NO_MATCH
    signed = scales.retyped(INT4 if scales.dtype == UINT4 else np.int8)
    return cast(signed.dequantize(constant(recoded(codes, signed.dtype))), node.output.dtype)


@rule(*sorted(_PICKING & kernels.MOVING.keys() - {"Expand"}), exact=True, required=True)
def move_quantized_weights(node: Node) -> Outcome:
    """move(Dequantize(weights)) = Dequantize(move(weights)), with each scale following its channel"""
    source = node.input(0).made_by(*DEQUANTIZERS)
    scales = scales_of(source)
    if source is None or scales is None or any(v.constant is None for v in (*source.given, *node.given[1:])):
        return NO_MATCH
    if scales.block:
        return (
            _transposed(source.input(0), scales, permutation(node)) if node.kind == "Transpose" else NO_MATCH
        )
    weights, shapes = source.input(0).array, [value.static_shape for value in node.outputs]
    channels = np.arange(len(scales.steps), dtype=np.int32).reshape(
        -1, *[1] * (weights.ndim - 1 - scales.axis)
    )
    labels = (
        np.broadcast_to(channels, weights.shape) if channels.size > 1 else np.zeros_like(weights, np.int8)
    )
    moved, marks = (kernels.run_kernel(node, shapes, [array]) or [] for array in (weights, labels))
    results = []
    for part, mark in zip(moved, marks, strict=True):
        axes = [axis for axis in range(mark.ndim) if mark.size and (mark != mark.take([0], axis)).any()]
        if len(axes) > 1 or not mark.size:
            return rebuild(node, dequantized(source.output), *node.inputs[1:])
        kept = mark[tuple(slice(None) if axis in axes else 0 for axis in range(mark.ndim))]
        steps, zeros, axis = scales.steps[kept], scales.zeros[kept], axes[0] if axes else 0
        own = quantization(scales.dtype, steps, zeros, axis, dynamic=scales.dynamic)
        results.append(own.dequantize(constant(part)))
    return results or NO_MATCH


def _transposed(codes: Value, scales: Quantization, order: Sequence[int]) -> Value:
    steps, zeros = scales.steps.transpose(order), scales.zeros.transpose(order)
    moved = replace(scales, steps=steps, zeros=zeros, axis=order.index(scales.axis))
    return moved.dequantize(constant(codes.array.transpose(order), name=codes.name))


@rule("DequantizeLinear", exact=True, required=True)
def dequantize_before_moving(node: Node) -> Outcome:
    """Dequantize(move(q)) = move(Dequantize(q)), until the int8 rules know both scales"""
    source = node.input(0).node
    if source is None or source.kind not in _PICKING or not _per_tensor(node):
        return NO_MATCH
    real = rebuild(node, source.input(0), *node.inputs[1:])[0]
    return rebuild(source, real, *source.inputs[1:])[node.input(0).index]


@rule(*sorted(_PICKING), "Concat", exact=True, required=True)
def quantize_after_moving(node: Node) -> Outcome:
    """move(Quantize(x)) = Quantize(move(Dequantize(Quantize(x)))), so that the result has a scale too"""
    data = node.given if node.kind == "Concat" else node.given[:1]
    found = {_per_tensor(value.made_by("QuantizeLinear")) for value in data}
    scales = found.pop()
    if scales is None or found:
        return NO_MATCH
    moved = rebuild(node, *(scales.dequantize(value) for value in data), *node.inputs[len(data) :])
    return [scales.quantize(value) for value in moved]


@graph_pass(exact=True, required=True)
def join_between_quantizers(editor: Editor) -> None:
    """Concat(q) = Quantize(Concat(Dequantize(q))), with the one scale that its integers have elsewhere"""
    for node in editor.nodes():
        if node.kind == "Concat" and str(node.output.facts.dtype) in _STORED_TYPES:
            values = [*node.given, node.output]
            readers = (each for x in values for each in editor.readers(x) if each.kind == "DequantizeLinear")
            makers = filter(None, (x.made_by("QuantizeLinear") for x in values))
            found = {_per_tensor(each) for each in (*readers, *makers)}
            if len(found) == 1 and (scales := found.pop()):
                joined = rebuild(node, *map(scales.dequantize, node.given))[0]
                editor.replace({node.output: scales.quantize(joined)})


@graph_pass(exact=False, required=True)
def give_each_tensor_one_scale(editor: Editor) -> None:
    """Integers that are read with a second scale are read with their first, and corrected"""
    firsts: dict[Value, Quantization | None] = {}
    for node in editor.nodes():
        if node.kind == "QuantizeLinear":
            firsts[node.output] = scales_of(node)
        elif node.kind == "DequantizeLinear" and not node.input(0).is_stored and (own := scales_of(node)):
            x = node.input(0)
            first = firsts.setdefault(x, own)
            if first is None or first == own:
                continue
            if own.is_per_tensor and first.is_per_tensor:
                y = op("Mul", first.dequantize(x), own.step / first.step)
                shift = (first.zero - own.zero) * own.step
                editor.replace({node.output: op("Add", y, shift) if shift else y})
            else:
                editor.replace({node.output: _as_arithmetic(node)})


@graph_pass(exact=True, required=True)
def prefer_signed_integers(editor: Editor) -> None:
    """uint8 becomes int8, with zero points 128 lower, unless weights need the older uint8 kernels"""
    unsigned = {
        node: scales for node in editor.nodes() if (scales := scales_of(node)) and scales.dtype == np.uint8
    }
    if any(
        reader.kind in traits.HEAVY and not scales.is_symmetric
        for node, scales in unsigned.items()
        if node.input(0).is_stored
        for reader in editor.readers(node.output)
        if node.output.rank > 1 and not scales.dynamic
    ):
        return
    twins: dict[Value, Value] = {}
    for node, scales in unsigned.items():
        x, signed = node.input(0), scales.retyped(np.int8)
        if node.kind == "QuantizeLinear":
            twin = signed.quantize(x)
            result = scales.quantize(signed.dequantize(twin))
            twins[result] = twin
        elif x.is_stored:
            result = signed.dequantize(constant(recoded(x.array, np.int8)))
        else:
            result = signed.dequantize(twins.get(x) or signed.quantize(scales.dequantize(x)))
        editor.replace({node.output: result})


@rule("DequantizeLinear", exact=True, required=True)
def sign_16_bit_codes(node: Node) -> Outcome:
    """uint16 codes with a zero point of 32,768 = int16 codes with one of 0"""
    scales, x = Quantization.of(node), node.input(0)
    if scales is None or scales.dtype != np.uint16 or not scales.is_symmetric:
        return NO_MATCH
    signed = scales.retyped(np.int16)
    if x.constant is not None:
        return signed.dequantize(constant(recoded(x.array, np.int16)))
    if x.node and x.node.kind in _PICKING and scales.is_per_tensor:
        return rebuild(x.node, scales.dequantize(x.node.input(0)), *x.node.inputs[1:])[x.index]
    maker = x.made_by("QuantizeLinear")
    if maker is None or Quantization.of(maker) != scales:
        return NO_MATCH
    return signed.dequantize(signed.quantize(maker.input(0)))


@lowering("QuantizeLinear", *DEQUANTIZERS)
def spell_out_quantizer(node: Node) -> Outcome:
    """Arithmetic, for parameters that no TFLite tensor can have"""
    if scales_of(node):
        return NO_MATCH
    integers = node.output if node.kind == "QuantizeLinear" else node.input(0)
    if integers.dtype.kind not in "iu":
        return Decline(f"TFLite has no tensors of {integers.dtype}")
    return cast(_as_arithmetic(node), node.output.dtype)


@selection("QuantizeLinear", *DEQUANTIZERS)
def select_quantizer(node: Node) -> Outcome:
    """QUANTIZE or DEQUANTIZE, of which few are left once the builtins between them run in int8"""
    if (scales := scales_of(node)) is None:
        return NO_MATCH
    if node.kind == "QuantizeLinear":
        return builtin("QUANTIZE", node.input(0), writes=scales)
    return builtin("DEQUANTIZE", node.input(0), reads=(scales,))
