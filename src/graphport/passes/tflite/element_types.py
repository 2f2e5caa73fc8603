"""Element types: 32 bits for indices and floats, and a wider type where a builtin has no kernel for a narrow one."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from graphport.graph import DType, Facts, Node, Value
from graphport.ops import cast, constant, kernels, op, rebuild, traits
from graphport.ops.tflite import BUILTINS, DOMAIN, READS, WRITES, builtin, respelled
from graphport.passes.tflite.extents import INT32_MAX, narrow_source
from graphport.passes.tflite.phases import SINGLE
from graphport.rewrite import Editor, graph_pass

_FLOAT32 = np.dtype(np.float32)
_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_SHORT_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")
#: Their result fits in 32 bits if their operands do.
_BOUNDED = traits.PREDICATES | kernels.MOVING.keys() | traits.kinds("Abs Clip Div Max Min Mod Pad Range")
_BOUNDED |= traits.kinds("Neg ReduceMax ReduceMin Sign Where")
#: Their result is taken to fit if it is made of sizes, positions and small constants alone.
_GROWING = traits.kinds("Add CumSum Mul ReduceProd ReduceSum Sub")
SMALL_CONSTANT = 2**16
#: The types to try in place of one, best first. The last of an integer's may lose its high digits.
_STAND_INS = {
    **dict.fromkeys(_OTHER_FLOATS, ("float32",)),
    **dict.fromkeys(_SHORT_INTEGERS, ("int32", "float32")),
    "uint32": ("int64",),
    "int64": ("int32", "float32"),
    "int32": ("float32",),
}


def _cast(x: Value, dtype: DType) -> Value:
    if x.constant is not None:
        return constant(x.array.astype(dtype))
    return builtin("CAST", x, facts=Facts(dtype, x.facts.shape))


@graph_pass(exact=False, phase=SINGLE)
def compute_in_float32(editor: Editor) -> None:
    """Operators on floats of 16 or 64 bits run in float32"""
    twins: dict[Value, Value] = {}

    def is_other(value: Value | None) -> bool:
        return value is not None and value.facts.dtype is not None and value.dtype.name in _OTHER_FLOATS

    def widened(x: Value) -> Value:
        if x.constant is not None and x not in twins:
            twins[x] = constant(x.array, _FLOAT32)
        return twins.get(x) or cast(x, _FLOAT32)  # a new Cast is not shared: it may stand in a branch

    for node in editor.nodes():
        if node.subgraphs or not any(map(is_other, node.inputs)) or node.output.facts.dtype is None:
            continue
        results = rebuild(node, *(widened(v) if v and is_other(v) else v for v in node.inputs))
        replacements = {old: cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)}
        twins |= {
            replacements[old]: new
            for old, new in zip(node.outputs, results, strict=True)
            if new.facts.dtype == _FLOAT32
        }
        if node.input(0).facts.dtype == np.float64:
            _warn_once(editor, "TFLite has no float64 arithmetic, so the model computes in float32.")
        editor.replace(replacements)


@graph_pass(exact=True, phase=SINGLE)
def index_in_32_bits(editor: Editor) -> None:
    """Arithmetic on sizes, positions and whatever else is known to fit runs in int32"""
    counters = (node.attr("body").inputs[0] for node in editor.nodes() if node.op_type == "WHILE")
    positions: set[Value] = set(counters)
    for node in editor.nodes():
        x = node.given[0] if node.given else None
        if node.op_type in ("SHAPE", "ARG_MAX", "ARG_MIN", "TOPK_V2"):
            positions.add(node.outputs[-1])
        elif node.kind == "Cast" and x and x.made_by("tflite.WHERE"):
            positions.add(node.output)
        elif node.kind == "Cast" and x and node.output.dtype == np.int64 and x.dtype.name in _SHORT_INTEGERS:
            narrow = cast(x, np.int32)
            positions.add(narrow)
            editor.replace({node.output: cast(narrow, np.int64)})
        elif editor.is_live(node) and (node.kind in _BOUNDED or node.kind in _GROWING):
            _narrow(editor, node, positions)


def _data_of(node: Node) -> list[Value]:
    """The inputs without the parameters, which the selection narrows."""
    has_parameters = node.kind in kernels.MOVING or node.kind in traits.REDUCTIONS or node.kind == "CumSum"
    return node.given[:1] if has_parameters and node.kind != "Concat" else node.given


def _magnitude(x: Value) -> float:
    return float(np.abs(x.array.astype(np.float64)).max(initial=0))


def _narrow(editor: Editor, node: Node, positions: set[Value]) -> None:
    data = [value for value in _data_of(node) if value.facts.dtype == np.int64]
    if not data or (node.kind == "Pad" and node.input(0).dtype != np.int64):
        return
    twins: dict[Value, Value] = {}
    small = True
    for value in data:
        if value.constant is not None:
            largest = _magnitude(value)
            twin = constant(value.array.astype(np.int32)) if largest <= INT32_MAX else None
            small &= largest <= SMALL_CONSTANT
        else:
            twin = narrow_source(value)
            small &= twin in positions
        if twin is None:
            return
        twins[value] = twin
    if small or node.kind in _BOUNDED:
        results = rebuild(node, *(value and twins.get(value, value) for value in node.inputs))
        for old, new in zip(node.outputs, results, strict=True):
            dtype = np.dtype(np.int32) if old.dtype == np.int64 else old.dtype
            new.facts = Facts(dtype, old.facts.shape, sizes=old.facts.sizes)
        positions.update(results if small else ())
        editor.replace({old: cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)})


@graph_pass(exact=True, phase=SINGLE)
def divide_wide_integers(editor: Editor) -> None:
    """DIV takes no int64, so numbers that come of uint32 or of a constant beyond 32 bits get a long division"""
    wide: set[Value] = set()

    def is_wide(x: Value) -> bool:
        if x.constant is not None:
            return x.dtype == np.int64 and _magnitude(x) > INT32_MAX
        return x in wide or x.facts.dtype == np.uint32

    for node in editor.nodes():
        if node.output.facts.dtype == np.int64 and any(map(is_wide, _data_of(node))):
            if node.kind == "Div":
                wide.add(quotient := _long_division(*node.given))
                editor.replace({node.output: quotient})
            wide.update(node.outputs)


def _long_division(a: Value, b: Value) -> Value:
    """Each estimate in float32 gets over 21 more bits of the quotient right."""
    rest, divisor, parts = op("Sub", a, op("Mod", a, b, fmod=1)), cast(b, _FLOAT32), []
    for _ in range(3):
        parts.append(cast(op("Round", op("Div", cast(rest, _FLOAT32), divisor)), np.int64))
        rest = op("Sub", rest, op("Mul", parts[-1], b))
    return reduce(partial(op, "Add"), parts)


@graph_pass(exact=False, phase=SINGLE)
def use_types_with_kernels(editor: Editor) -> None:
    """A builtin with no kernel for its type runs in another, between CASTs"""
    for node in editor.nodes():
        if node.domain != DOMAIN or node.subgraphs or node.attr(READS) or node.attr(WRITES):
            continue
        known = BUILTINS[node.op_type]
        own = node.input(known.data).facts.dtype
        if own is None or own.name in known.types:
            continue
        name = next((name for name in _STAND_INS.get(own.name, ()) if name in known.types), None)
        if name is None:
            continue
        other = np.dtype(name)
        if own.kind in "iu" and not np.can_cast(own, other):
            _warn_once(
                editor,
                f"{node.op_type} has no {own} kernel, so values that {other} cannot hold go wrong there.",
            )
        editor.replace(dict(zip(node.outputs, _in_type(node, own, other), strict=True)))


def _in_type(node: Node, own: DType, other: DType) -> Sequence[Value]:
    is_predicate = node.output.dtype == bool and node.op_type.endswith(("EQUAL", "LESS", "GREATER"))
    inputs = [_cast(value, other) if value and value.dtype == own else value for value in node.inputs]
    results = respelled(node, inputs)
    for value in results:
        if value.dtype == own and not is_predicate:
            value.facts = value.facts._replace(dtype=other)
    return [
        new if new.dtype == old.dtype else _cast(new, old.dtype)
        for old, new in zip(node.outputs, results, strict=True)
    ]


def _warn_once(editor: Editor, message: str) -> None:
    if message not in editor.journal.warnings:
        editor.journal.warnings.append(message)
