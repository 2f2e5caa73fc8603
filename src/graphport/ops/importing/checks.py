"""Rules rely on a standard node having the inputs, outputs and attributes that its operator requires."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from graphport.errors import InputError
from graphport.graph import Value, protos, schemas
from graphport.ops.control import Body

#: Before this opset Scan is another operator, which is carried through as it is.
_SCAN_WITHOUT_BATCH = 9
#: A Loop takes a number of trips and a condition before its states.
_LOOP_CONTROLS = 2


def label(node: onnx.NodeProto) -> str:
    """How to call this node in a message."""
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def check(
    proto: onnx.NodeProto, inputs: Sequence[Value | None], attributes: Mapping[str, Any], opset: int
) -> None:
    if fault := _fault(proto, inputs, attributes, opset):
        raise InputError(f"{label(proto)} {fault}")


def _fault(
    proto: onnx.NodeProto, inputs: Sequence[Value | None], attributes: Mapping[str, Any], opset: int
) -> str | None:
    kind = proto.op_type
    needs = schemas.requirements(kind, opset)
    lacks_input = any(index >= len(inputs) or not inputs[index] for index in needs.inputs)
    if lacks_input or len(inputs) > needs.most_inputs:
        return f"has the wrong inputs for its operator at opset {opset}"
    if len(proto.output) not in needs.outputs:
        return f"has the wrong number of outputs for its operator at opset {opset}"
    if missing := needs.attributes - attributes.keys():
        return f"lacks the attribute {min(missing)!r}"
    types = schemas.attribute_types(kind, opset)
    for attribute in proto.attribute:
        if types.get(attribute.name) != attribute.type and not attribute.name.startswith("__"):
            return f"takes no attribute {attribute.name!r} of this type at opset {opset}"
    code = attributes.get("to") or attributes.get("dtype")
    if ("to" in attributes or code) and code not in protos.ELEMENT_CODES:
        return f"names the element type {code}, which ONNX does not have"
    if attributes.get("keepdims", 1) not in (0, 1):
        return f"has keepdims={attributes['keepdims']}, which runtimes read differently; it must be 0 or 1"
    has_bodies = kind in ("If", "Loop") or (kind == "Scan" and opset >= _SCAN_WITHOUT_BATCH)
    if has_bodies and not _bodies_fit(proto, attributes):
        return "and its subgraph disagree on the number of inputs or outputs"
    return None


def _bodies_fit(proto: onnx.NodeProto, attributes: Mapping[str, Any]) -> bool:
    kind, given, made = proto.op_type, len(proto.input), len(proto.output)
    scanned = attributes.get("num_scan_inputs", 0)
    # How many inputs may be left out, how many are states, and how many inputs and outputs a body has.
    optional, states, takes, gives = {
        "If": (0, 0, 0, made),
        "Loop": (_LOOP_CONTROLS, given - _LOOP_CONTROLS, given, made + 1),
        "Scan": (0, given - scanned, given, made),
    }[kind]
    if not 0 <= states <= made or not all(proto.input[optional:]):
        return False
    if kind == "Scan" and (scanned < 1 or len(attributes.get("scan_input_axes") or ()) not in (0, scanned)):
        return False
    bodies = [value for value in attributes.values() if isinstance(value, Body)]
    graphs = [attribute.g for attribute in proto.attribute if attribute.HasField("g")]
    return all(len(body.inputs) == takes for body in bodies) and all(len(g.output) == gives for g in graphs)
