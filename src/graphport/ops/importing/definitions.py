"""The standard's own definitions of operators by simpler ones."""

from typing import Any

import onnx

from graphport.graph import Facts, Node, Value, protos, schemas
from graphport.ops.importing.importer import Importer


def function_body(node: Node) -> list[Value | None] | None:
    """A standard operator in terms of simpler ones, as the standard defines it, if it does."""
    schema = None if node.domain or node.subgraphs else schemas.schema(node.op_type)
    if schema is None:
        return None
    attributes = {**schemas.defaults(node.op_type), **node.attributes}
    function = onnx.FunctionProto.FromString(_serialized_function(schema, node, attributes))
    return Importer(schema.since_version).call(function, node.inputs, attributes) if function.node else None


def _serialized_function(schema: Any, node: Node, attributes: dict[str, Any]) -> bytes:
    """Empty if there is none. Some definitions depend on the node's attributes and on the types of its inputs."""
    if schema.has_function:
        return bytes(schema.get_function_with_opset_version(schema.function_opset_versions[0]))
    if not schema.has_context_dependent_function:
        return b""
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    proto = protos.node_proto(node.op_type, inputs, outputs, attributes, schemas.NEWEST_OPSET)
    types = [protos.type_of(value.facts if value else Facts()).SerializeToString() for value in node.inputs]
    return bytes(schema.get_context_dependent_function(proto.SerializeToString(), types))
