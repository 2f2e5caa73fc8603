"""Cached look-ups in ONNX's own description of its standard operators."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, cast

import onnx

NEWEST_OPSET = onnx.defs.onnx_opset_version()


@cache
def schema(op_type: str, opset: int = NEWEST_OPSET) -> onnx.defs.OpSchema | None:
    """The standard operator as `opset` has it, or `None` if it has no such operator."""
    try:
        found = onnx.defs.get_schema(op_type, opset, "")
    except onnx.defs.SchemaError:
        return None
    return found


@cache
def attribute_types(op_type: str, opset: int = NEWEST_OPSET) -> Mapping[str, int]:
    found = schema(op_type, opset)
    return (
        {name: int(cast("int", attribute.type)) for name, attribute in found.attributes.items()}
        if found
        else {}
    )


@cache
def defaults(op_type: str, opset: int = NEWEST_OPSET) -> Mapping[str, Any]:
    found = schema(op_type, opset)
    attributes = found.attributes.items() if found else ()
    return {
        name: plain(onnx.helper.get_attribute_value(attribute.default_value))
        for name, attribute in attributes
        if attribute.default_value.type
    }


@cache
def input_types(op_type: str, opset: int) -> tuple[frozenset[str], ...]:
    """For each formal input, the types that it takes, written as in `tensor(float)`."""
    found = schema(op_type, opset)
    return tuple(frozenset(formal.types) for formal in found.inputs) if found else ()


@cache
def optional_outputs(op_type: str, opset: int) -> frozenset[int]:
    found = schema(op_type, opset)
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return frozenset(
        i for i, formal in enumerate(found.outputs if found else ()) if formal.option == optional
    )


class Requirements(NamedTuple):
    inputs: tuple[int, ...]
    most_inputs: int
    outputs: range
    attributes: frozenset[str]


@cache
def requirements(op_type: str, opset: int) -> Requirements:
    """What a node of an operator that `opset` has must be given."""
    found = schema(op_type, opset)
    assert found is not None
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return Requirements(
        tuple(i for i, formal in enumerate(found.inputs[: found.min_input]) if formal.option != optional),
        found.max_input,
        range(found.min_output, found.max_output + 1),
        frozenset(name for name, attribute in found.attributes.items() if attribute.required),
    )


def plain(value: Any) -> Any:
    """An attribute's value with lists as tuples and bytes as text. Bytes that are not UTF-8 survive."""
    if isinstance(value, list):
        return tuple(map(plain, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
