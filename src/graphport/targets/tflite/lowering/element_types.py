"""Element types for which LiteRT lacks kernels, and the types that stand in for them."""

from collections.abc import Sequence

import numpy as np

from graphport.graph import DType, Facts, Node, Value
from graphport.ops import cast, constant, rebuild, traits
from graphport.ops.ranges import Range, Ranges
from graphport.ops.ranges.interval import EXACT_INTEGERS
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.builtins import BUILTINS, DOMAIN, builtin, rebuild_builtin
from graphport.targets.tflite.lowering.limits import ranges_in_litert
from graphport.targets.tflite.lowering.losses import refuse_losses
from graphport.targets.tflite.settings import LiteSettings

_FLOAT32 = np.dtype(np.float32)
_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_SHORT_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")
_OUTGROWING = ("Abs", "Div", "Gemm", "Pow", "tflite.PRELU", "tflite.UNSORTED_SEGMENT_PROD")
#: The types to try in place of one, best first.
_STAND_INS = {
    **dict.fromkeys(_OTHER_FLOATS, ("float32",)),
    **dict.fromkeys(_SHORT_INTEGERS, ("int32", "float32")),
    "uint32": ("int64", "int32"),
    "int64": ("int32", "float32"),
    "int32": ("float32",),
}


def _cast(x: Value, dtype: DType) -> Value:
    if x.constant is not None:
        return constant(x.array.astype(dtype))
    return builtin("CAST", x, facts=Facts(dtype, x.facts.shape))


@graph_pass(exact=False, required=True)
def compute_in_float32(editor: Editor) -> None:
    """Operators on floats of 16 or 64 bits run in float32"""
    twins: dict[Value, Value] = {}

    def is_other(value: Value | None) -> bool:
        return value is not None and value.facts.dtype is not None and value.dtype.name in _OTHER_FLOATS

    def widened(x: Value) -> Value:
        if x.constant is not None and x not in twins:
            with np.errstate(over="ignore"):  # the bound of a Clip, which may as well be infinite
                twins[x] = constant(x.array, _FLOAT32)
        return twins.get(x) or cast(x, _FLOAT32)  # a new Cast is not shared: it may stand in a branch

    for node in editor.nodes():
        if node.subgraphs or not any(map(is_other, node.inputs)) or node.output.facts.dtype is None:
            continue
        if node.kind == "BitCast":
            continue
        if node.kind == "Cast" and node.input(0).dtype == np.float64 and node.input(0) not in twins:
            continue  # CAST takes it as it is
        results = rebuild(node, *(widened(v) if v and is_other(v) else v for v in node.inputs))
        replacements = {old: cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)}
        twins |= {
            replacements[old]: new
            for old, new in zip(node.outputs, results, strict=True)
            if new.facts.dtype == _FLOAT32
        }
        editor.replace(replacements)


@graph_pass(exact=False, required=True)
def use_types_with_kernels(editor: Editor) -> None:
    """A builtin with no kernel for its type runs in another, between CASTs, if that is proven to hold its values"""
    ranges, plans, losses = ranges_in_litert(editor.model, editor.nodes()), {}, {}
    for node in editor.nodes():
        if node.domain != DOMAIN:
            continue
        known = BUILTINS[node.op_type]
        own = node.input(known.data).facts.dtype
        if own is None or own.name in known.types:
            continue
        name = next((name for name in _STAND_INS.get(own.name, ()) if name in known.types), None)
        if name is None:
            continue
        other = np.dtype(name)
        if own.kind in "iu" and not _holds(other, node, ranges):
            losses[node] = f"it has no {own} kernel, and its values are not known to fit {other}"
        plans[node] = own, other
    refuse_losses(losses, editor.settings(LiteSettings))
    for node, types in plans.items():
        editor.replace(dict(zip(node.outputs, _in_type(node, *types), strict=True)))


def _holds(other: DType, node: Node, ranges: Ranges) -> bool:
    """Whether a type is proven to hold a builtin's integers. Few results outgrow their operands."""
    room = Range.of_type(other) if other.kind == "i" else Range(-EXACT_INTEGERS, EXACT_INTEGERS, integer=True)
    results = node.outputs if traits.meaning(node) in _OUTGROWING else ()
    return all(room.holds(ranges.of(value)) for value in (*node.given, *results))


def _in_type(node: Node, own: DType, other: DType) -> Sequence[Value]:
    inputs = [_cast(value, other) if value and value.dtype == own else value for value in node.inputs]
    results = rebuild_builtin(node, inputs)
    for value in results:
        if value.dtype == own:
            value.facts = value.facts._replace(dtype=other)
    return [
        new if new.dtype == old.dtype else _cast(new, old.dtype)
        for old, new in zip(node.outputs, results, strict=True)
    ]
