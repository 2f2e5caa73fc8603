"""Integers of 2 and 4 bits and floats of 4 and 8 bits, held in int8, uint8 or float32, which have all their values.

Only a Cast or a quantizer that makes such a type has work to do: it rounds, and saturates or wraps around.
Stored weights are left as they are.
"""

import ml_dtypes
import numpy as np

from graphport.graph import DType, Node, Value
from graphport.graph.protos import code_of
from graphport.ops import cast, constant, op, rebuild
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.lowering.extents import INT32
from graphport.targets.tflite.lowering.quantizers import parameter
from graphport.targets.tflite.lowering.signs import nonnegative

_FLOAT32 = np.dtype(np.float32)
_SIGNED_FLOATS = ("float4_e2m1fn", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_HOLDERS: dict[str, DType] = {
    **dict.fromkeys(("int2", "int4"), np.dtype(np.int8)),
    **dict.fromkeys(("uint2", "uint4"), np.dtype(np.uint8)),
    **dict.fromkeys((*_SIGNED_FLOATS, "float8_e8m0fnu"), _FLOAT32),
}
_NOTE = "tflite_held"


def holder_of(x: Value | None) -> DType | None:
    """The type that stands in for that of `x`, if it needs one."""
    return None if x is None or x.facts.dtype is None else _HOLDERS.get(x.dtype.name)


def held_in(wide: Value, dtype: DType) -> Value:
    """A tensor of a short type whose values `wide` has already."""
    short = cast(wide, dtype)
    short.notes = {_NOTE: "yes"}
    return short


def _wide(x: Value) -> Value | None:
    if (holder := holder_of(x)) is None:
        return x
    if x.constant is not None:
        return constant(x.array.astype(holder))
    return x.node.input(0) if x.node and x.notes.get(_NOTE) else None


@graph_pass(exact=False, required=True)
def widen_short_types(editor: Editor) -> None:
    """Tensors of int2, int4, float4 and float8 are computed in int8, uint8 or float32, with the same rounding"""
    for node in editor.nodes():
        if node.subgraphs or not any(map(holder_of, (*node.given, *node.outputs))):
            continue
        is_weights = node.kind != "Cast" and all(value.constant is not None for value in node.given)
        if is_weights or node.output.notes.get(_NOTE):
            continue
        inputs = [value and _wide(value) for value in node.inputs]
        if inputs.count(None) == node.inputs.count(None) and (results := _widened(node, inputs)):
            pairs = zip(node.outputs, results, strict=True)
            editor.replace({old: held_in(new, old.dtype) if holder_of(old) else new for old, new in pairs})


def _widened(node: Node, inputs: list[Value | None]) -> list[Value]:
    x, dtype, holder = inputs[0], node.output.dtype, holder_of(node.output)
    assert x is not None
    if holder == _FLOAT32 and node.kind in ("Cast", "CastLike", "QuantizeLinear"):
        if dtype.name not in _SIGNED_FLOATS or x.dtype == np.float64:  # through float32 it would round twice
            return []
        x = cast(x, _FLOAT32)
        if node.kind == "QuantizeLinear":
            step, zero = _parameters(node, inputs)
            x = op("Add", op("Div", x, step), zero)
        return [_rounded(x, dtype, saturate=bool(node.attr("saturate")))]
    if node.kind in ("Cast", "CastLike"):
        return [cast(x, dtype) if holder is None else cast(_wrapped(x, dtype), holder)]
    if node.kind == "QuantizeLinear" and holder is not None:
        (codes,), limits = rebuild(node, *inputs, output_dtype=code_of(holder)), ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return [op("Clip", codes, int(limits.min), int(limits.max))]
    if node.kind == "DequantizeLinear" and x.dtype == _FLOAT32:
        step, zero = _parameters(node, inputs)
        return [cast(op("Mul", op("Sub", x, zero), step), dtype)]
    return [] if node.kind == "BitCast" else list(rebuild(node, *inputs))


def _parameters(quantizer: Node, inputs: list[Value | None]) -> tuple[Value, Value]:
    twin = rebuild(quantizer, *inputs)[0].node
    assert twin is not None
    return parameter(twin, 1), parameter(twin, 2)


def _wrapped(x: Value, dtype: DType) -> Value:
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    if x.dtype.kind not in "biu":  # as ONNX Runtime does; to longer integers it rounds toward zero
        x = cast(x, _FLOAT32)
        x = op(
            "Add",
            cast(cast(x, INT32), _FLOAT32),
            cast(cast(op("Mul", op("Mod", x, 1, fmod=1), 2), INT32), _FLOAT32),
        )
    return op("Add", op("Mod", op("Sub", cast(x, INT32), int(limits.min)), 2**limits.bits), int(limits.min))


def _rounded(x: Value, dtype: DType, *, saturate: bool) -> Value:
    """To the nearest number of a short type. The distance between those is looked up by the exponent of `x`."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    steps = np.ldexp(np.float32(1), np.clip(np.arange(256) - 127, info.minexp, info.maxexp) - info.nmant)
    bits = op("BitCast", op("Abs", x), to=code_of(INT32))
    step = op("Gather", steps.astype(_FLOAT32), nonnegative(op("Div", bits, 2**23)))
    y, largest = op("Mul", op("Round", op("Div", x, step)), step), float(info.max)
    beyond = largest if saturate else float(np.float32(np.inf).astype(dtype))
    y = op("Where", op("Greater", y, largest), beyond, op("Where", op("Less", y, -largest), -beyond, y))
    instead_of_nan = np.float32(np.nan).astype(dtype).astype(_FLOAT32)
    return y if np.isnan(instead_of_nan) else op("Where", op("IsNaN", x), instead_of_nan, y)
