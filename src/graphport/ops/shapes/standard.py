"""ONNX's own inference for one node. It knows every operator, but can only copy symbolic sizes."""

import onnx
from onnx import numpy_helper

from graphport.graph import Facts, Node, Size, Symbolic, protos, schemas, sizes
from graphport.ops.shapes.registry import MAX_TRACKED


def standard_inference(node: Node, *, sizes_too: bool) -> list[Facts]:
    """Without `sizes_too` only types and ranks are taken: where our handler gave up, ONNX's may be wrong."""
    try:
        results = strict_inference(node)
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        LookupError,
        ValueError,
        RuntimeError,
    ):
        return _types_alone(node)
    if sizes_too:
        return results
    return [f._replace(shape=f.shape and tuple(sizes.unknown() for _ in f.shape)) for f in results]


def strict_inference(node: Node) -> list[Facts]:
    """Raises what ONNX raises for a node that cannot run."""
    schema = None if node.domain or node.subgraphs else schemas.schema(node.op_type)
    if schema is None:
        return [Facts()] * len(node.outputs)
    if any(value.facts.dtype is None and value.facts.container is None for value in node.given):
        return _types_alone(node)
    words: dict[Symbolic, str] = {}
    names = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    given = {name: value for name, value in zip(names, node.inputs, strict=True) if value}
    types = {
        name: protos.type_of(value.facts, lambda size: words.setdefault(size, f"s{len(words)}"))
        for name, value in given.items()
    }
    data = {
        name: numpy_helper.from_array(value.constant, name)
        for name, value in given.items()
        if value.constant is not None and value.constant.size <= MAX_TRACKED and value.dtype.kind in "iuf"
    }
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    attributes = dict(node.attributes)
    if node.kind == "Split" and node.optional(1) is None:  # in memory its outputs may say this
        attributes["num_outputs"] = len(outputs)
    proto = protos.node_proto(node.op_type, names, outputs, attributes, schemas.NEWEST_OPSET)
    found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    meanings = {word: size for size, word in words.items()}

    def size(dim: protos.Dimension) -> Size:
        return meanings.get(dim.dim_param) or sizes.unknown()

    return [protos.facts_of(found[name], size) if name in found else Facts() for name in outputs]


def _types_alone(node: Node) -> list[Facts]:
    """An output has the element type of an input that shares its type variable."""
    schema = schemas.schema(node.op_type)
    assert schema is not None
    bound = {
        formal.type_str: value.facts.dtype
        for formal, value in zip(schema.inputs, node.inputs, strict=False)
        if value is not None and value.facts.dtype is not None
    }
    formals = [schema.outputs[min(index, len(schema.outputs) - 1)] for index in range(len(node.outputs))]
    return [Facts(bound.get(formal.type_str)) for formal in formals]
