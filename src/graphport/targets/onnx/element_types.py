"""A wider element type, or another form, for an operator that ONNX Runtime cannot run on its own type."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from graphport.errors import UnsupportedError, listed
from graphport.graph import DType, Node, NotKnown, Value, schemas
from graphport.graph.protos import type_name
from graphport.ops import cast, constant, kernels, rebuild, traits
from graphport.ops.versions import downgrade
from graphport.ops.versions.changes import NotInOpset
from graphport.passes.opset.operators import spell_out_by_definition
from graphport.rewrite import Editor, Refused, graph_pass
from graphport.targets.onnx.float64 import FORMS

#: The types that hold every value of a type, best first.
_WIDER = {
    "bool": ("uint8", "int32", "float32"),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), ("int32", "int64", "float32")),
    **dict.fromkeys(("int32", "uint32"), ("int64", "float64")),
}
#: They give the same bits for uint64 as for int64.
_BLIND_TO_SIGN = kernels.MOVING.keys() | traits.kinds(
    "CumSum Einsum NonZero ReduceProd ReduceSum Trilu Where"
)
#: They have kernels for the types of sizes and masks, so a usual model needs no look at the runtime.
_ON_SIZES = (
    traits.RESHAPES
    | traits.PREDICATES
    | traits.kinds("Add And Concat Div Expand Gather Mul Not Or Slice Sub")
)
_TYPES_OF_SIZES = frozenset(map(np.dtype, ("float32", "int32", "int64", "bool")))
_LEFT_ALONE = traits.QUANTIZERS | traits.kinds("Cast ConstantOfShape Shape Size")


@graph_pass(exact=False, required=True)
def widen_bfloat16(editor: Editor) -> None:
    """Operators on bfloat16 run in float32, and round only where the model casts"""
    twins: dict[Value, Value] = {}

    def is_short(x: Value | None) -> bool:
        return x is not None and x.facts.dtype is not None and type_name(x.dtype) == "bfloat16"

    for node in editor.nodes():
        if (
            node.domain
            or node.subgraphs
            or not any(map(is_short, node.inputs))
            or node.output.facts.dtype is None
        ):
            continue
        if node.kind == "Cast" and node.input(0) not in twins:
            continue
        inputs = [twins.get(x) or _widened(x) if x and is_short(x) else x for x in node.inputs]
        results = dict(zip(node.outputs, rebuild(node, *inputs), strict=True))
        narrowed = {old: cast(new, old.dtype) for old, new in results.items()}
        twins |= {narrowed[old]: new for old, new in results.items() if new.dtype == np.float32}
        editor.replace(narrowed)


def _widened(x: Value) -> Value:
    """Mixed precision keeps its weights in float32, and casts them in every run."""
    narrowing = x.made_by("Cast")
    if narrowing and (weights := narrowing.input(0).constant) is not None:
        return constant(weights.astype(x.dtype), np.float32, narrowing.input(0).name)
    return _as(x, np.dtype(np.float32))


@graph_pass(exact=False, required=True)
def use_types_of_onnx_runtime(editor: Editor) -> None:
    """An operator with no kernel for its type runs in a wider one between Casts, or is spelled out"""
    edits = -1
    while edits != editor.edits:
        edits = editor.edits
        for node in editor.nodes():
            is_due = editor.is_live(node) and lacks_kernel(node, editor.model.opset)
            if is_due and (results := _with_kernels(editor, node)):
                editor.replace(dict(zip(node.outputs, results, strict=False)))
    # Nothing changed in the last round, so these have no other form.
    if left := [node for node in editor.nodes() if lacks_kernel(node, editor.model.opset)]:
        raise UnsupportedError(
            listed(
                "ONNX Runtime cannot run these nodes, nor on a type that holds their values:",
                [f"{node.label} on {node.input(0).dtype}" for node in left],
                "Cast the values to a narrower type in the model, or cut the graph before them with --output.",
            )
        )


def lacks_kernel(node: Node, opset: int) -> bool:
    return not _is_usual(node) and not _has_kernel(node, opset)


def _is_usual(node: Node) -> bool:
    dtypes = [value.facts.dtype for value in (*node.given, *node.outputs)]
    if node.domain or node.subgraphs or node.kind in _LEFT_ALONE or any(dtype is None for dtype in dtypes):
        return True
    if node.kind in _ON_SIZES:
        return _TYPES_OF_SIZES.issuperset(dtypes)
    return (
        not node.given
        or schemas.schema(node.op_type) is None
        or (node.given[0].dtype == np.float32 and node.kind != "OneHot")
    )


def _with_kernels(editor: Editor, node: Node) -> list[Value]:
    opset = editor.model.opset
    if results := _in_other_types(node, opset, _WIDER):
        return results
    if node.kind in _BLIND_TO_SIGN and (results := _in_other_types(node, opset, {"uint64": ("int64",)})):
        return results
    with contextlib.suppress(NotKnown, Refused):
        form = FORMS.get(node.kind, spell_out_by_definition)(node)
        if isinstance(form, Value | list | tuple):
            return [form] if isinstance(form, Value) else [value for value in form if value]
    # Rounding would change which element Hardmax picks.
    if node.kind != "Hardmax" and (
        results := _in_other_types(node, opset, {**_WIDER, "float64": ("float32",)})
    ):
        warning = f"ONNX Runtime has no {node.op_type} for float64, so that operator computes in float32."
        if warning not in editor.journal.warnings:
            editor.journal.warnings.append(warning)
        return results
    return []


def _in_other_types(node: Node, opset: int, others: Mapping[str, tuple[str, ...]]) -> list[Value]:
    """The node's results by the first kernel that takes its inputs with as few of them cast as can be."""
    schema = schemas.schema(node.op_type)
    assert schema is not None
    variables = [_formal(schema.inputs, place) for place in range(len(node.inputs))]
    own = {variable: x.dtype.name for variable, x in zip(variables, node.inputs, strict=True) if x}
    choices = product(*((name, *others.get(name, ())) for name in own.values()))
    for choice in sorted(choices, key=lambda names: sum(map(str.__ne__, names, own.values())))[1:]:
        chosen = dict(zip(own, map(np.dtype, choice), strict=True))
        results = rebuild(
            node, *(x and _as(x, chosen[v]) for v, x in zip(variables, node.inputs, strict=True))
        )
        if results[0].node and results[0].facts.dtype is not None and _has_kernel(results[0].node, opset):
            return [cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)]
    return []


def _as(x: Value, dtype: DType) -> Value:
    return cast(x, dtype) if x.constant is None or x.dtype == dtype else constant(x.array.astype(dtype))


def _formal(formals: Any, place: int) -> str:
    """The type variable at a place. The last formal may stand for any number of tensors."""
    return str(formals[min(place, len(formals) - 1)].type_str)


def _has_kernel(node: Node, opset: int) -> bool:
    """True also if the opset is the obstacle, which is for another phase to overcome."""
    try:
        downgraded = downgrade(node, opset)
    except NotInOpset:
        return True
    schema = schemas.schema(downgraded.op_type, opset)
    assert schema is not None
    bound = {
        _formal(formals, place): "float"
        if x.dtype == np.float16
        else type_name(x.dtype)  # it widens those itself
        for formals, values in ((schema.inputs, downgraded.inputs), (schema.outputs, node.outputs))
        for place, x in enumerate(values)
        if x is not None and x.facts.dtype is not None
    }
    known = [
        types
        for (first, last), types in _kernels()[downgraded.op_type]
        if first <= schema.since_version <= last
    ]
    if not known:  # it runs by its definition, or is newer than the runtime
        return "double" not in bound.values() or node.kind != "HardSwish"
    return any(
        all(f"tensor({name})" in types[variable] for variable, name in bound.items() if variable in types)
        for types in known
    )


@cache
def _kernels() -> dict[str, list[tuple[tuple[int, int], dict[str, list[str]]]]]:
    """By operator: the opsets and the types of each CPU kernel of the installed ONNX Runtime."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    table = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and kernel.domain in ("", "ai.onnx"):
            table[kernel.op_name].append((kernel.version_range, kernel.type_constraints))
    return table
