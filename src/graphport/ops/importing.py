"""ONNX messages as expressions: a model's graph, its local functions, and the standard's function bodies.

Calls of local functions are inlined as they are met, so nothing later has to know functions.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from graphport.errors import InputError
from graphport.graph import Array, Facts, Node, Value, protos, schemas
from graphport.ops import traits
from graphport.ops.build import cast, constant, make_node, op, transpose
from graphport.ops.control import Body, traced
from graphport.ops.spelling import LEGACY, lift

Scope = ChainMap[str, Value | None]
FunctionKey = tuple[str, str, str]

#: A sparse tensor is stored densely, and ONNX holds no larger tensor in one file.
MAX_SPARSE_BYTES = 2**31
#: From this opset on Gemm takes any rank. In memory it is always a product of matrices.
GEMM_OF_ANY_RANK = 29

_CONSTANT_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in entries}


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


@dataclass(frozen=True)
class Importer:
    """Reads the nodes of one model or function."""

    opset: int
    functions: Mapping[FunctionKey, onnx.FunctionProto] = field(default_factory=dict)
    array: Callable[[onnx.TensorProto], Array] = numpy_helper.to_array
    #: Other names under which files know a domain.
    aliases: Mapping[str, str] = field(default_factory=dict)
    #: Inside a function: the attributes of its call, and what goes before the names of its nodes.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    prefix: str = ""

    def graph(self, proto: onnx.GraphProto, scope: Scope) -> list[Value]:
        """The graph's outputs. `scope` holds its inputs, and gains all that it defines."""
        for tensor in proto.initializer:
            if tensor.name not in scope.maps[0]:
                scope[tensor.name] = constant(self.array(tensor), name=tensor.name)
        for sparse in proto.sparse_initializer:
            scope[sparse.values.name] = constant(self._dense(sparse), name=sparse.values.name)
        self._nodes(proto.node, scope, {info.name: info.type for info in (*proto.value_info, *proto.output)})
        for annotation in proto.quantization_annotation:
            if (value := scope.get(annotation.tensor_name)) is not None:
                value.notes = {entry.key: entry.value for entry in annotation.quant_parameter_tensor_names}
        if missing := [info.name for info in proto.output if scope.get(info.name) is None]:
            raise InputError(f"nothing defines the output {missing[0]!r}")
        return [value for info in proto.output if (value := scope[info.name])]

    def call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        arguments: Mapping[str, Any],
        name: str = "",
    ) -> list[Value | None]:
        """The outputs of one call of a function."""
        defaults = dict(self._attributes(function.attribute_proto, ChainMap(), function.domain))
        opset = opsets_of(function.opset_import).get("", self.opset)
        inner = replace(
            self, opset=opset, arguments={**defaults, **arguments}, prefix=f"{name}/" if name else ""
        )
        scope: Scope = ChainMap(
            dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        )
        inner._nodes(function.node, scope, {})
        results = [scope.get(output) for output in function.output]
        for value in scope.values():  # a function's own names mean nothing outside it
            if value is not None and value not in inputs:
                value.name = None
        return results

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], scope: Scope, types: Mapping[str, onnx.TypeProto]
    ) -> None:
        own = scope.maps[0]
        for proto in _in_order(nodes, scope):
            inputs = [(own[name] if name in own else scope[name]) if name else None for name in proto.input]
            results = self._node(proto, inputs, scope)
            for name, value in zip(proto.output, results, strict=False):
                if value is None:
                    continue
                if value.name is None:
                    value.name = name
                if name in own:
                    raise InputError(f"{name!r} is defined twice, the second time by {_label(proto)}")
                if name:
                    own[name] = value
                if name in types and value.facts.dtype is None:
                    # Declared types are often stale, so they count only for what we cannot infer.
                    value.facts = value.facts.refined(protos.facts_of(types[name], protos.any_size))

    def _node(
        self, proto: onnx.NodeProto, inputs: list[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        domain, op_type = domain_of(proto.domain), proto.op_type
        attributes = dict(self._attributes(proto.attribute, scope, proto.domain))
        if function := self.functions.get((domain, op_type, proto.overload)):
            return self.call(function, inputs, attributes, self.prefix + (proto.name or op_type))
        domain = self.aliases.get(domain, domain)
        count = max((index + 1 for index, name in enumerate(proto.output) if name), default=1)
        if domain == LEGACY:
            raise InputError(f"{_label(proto)} is of the domain {LEGACY!r}, which graphport keeps for itself")
        if not domain and schemas.schema(op_type, self.opset):
            _check(proto, inputs, attributes, self.opset)
            if op_type == "Constant":
                return [constant(_contents(attributes))]
            if op_type in traits.REDUCTIONS and (axes := inputs[-1]) and axes.facts.shape == (0,):
                inputs = inputs[:1]  # no axes, whatever the caller feeds
            if op_type == "Gemm" and self.opset >= GEMM_OF_ANY_RANK and not _is_matrix(inputs[0]):
                return [_gemm_by_matmul(make_node("", op_type, inputs, attributes, 1))]
            count = len(proto.output) if op_type in ("If", "Loop", "Scan", "Split") else count
            spelling = lift(op_type, inputs, attributes, count, self.opset)
            domain, op_type, inputs, attributes = (
                spelling.domain,
                spelling.op_type,
                spelling.inputs,
                spelling.attributes,
            )
        attributes = traced(op_type if not domain else "", inputs, attributes)
        node = make_node(domain, op_type, inputs, attributes, count)
        node.name = self.prefix + proto.name if proto.name else None
        node.origin = (node.name or next(filter(None, proto.output), None),)
        if proto.doc_string or proto.metadata_props:
            extras = onnx.NodeProto(doc_string=proto.doc_string or None, metadata_props=proto.metadata_props)
            node.extras = extras.SerializeToString()
        if node.kind == "Dropout" and count > 1 and self.opset < 10:  # the mask had the data's type
            return [node.output, cast(node.outputs[1], node.input(0).dtype)]
        return node.outputs

    def _attributes(
        self, attributes: Iterable[AttributeProto], scope: Scope, domain: str
    ) -> Iterator[tuple[str, Any]]:
        for proto in attributes:
            if proto.ref_attr_name:
                if proto.ref_attr_name in self.arguments:
                    yield proto.name, self.arguments[proto.ref_attr_name]
            elif proto.type == AttributeProto.GRAPH:
                yield proto.name, self._body(proto.g, scope)
            elif proto.type == AttributeProto.GRAPHS and proto.graphs:
                yield proto.name, tuple(self._body(graph, scope) for graph in proto.graphs)
            elif proto.type == AttributeProto.TENSOR:
                yield proto.name, self.array(proto.t)
            elif proto.type == AttributeProto.SPARSE_TENSOR and not domain:
                yield proto.name, self._dense(proto.sparse_tensor)
            else:
                value = protos.attribute_value(proto)
                is_empty_list = isinstance(value, AttributeProto) and not onnx.helper.get_attribute_value(
                    value
                )
                yield proto.name, () if is_empty_list and not domain else value

    def _dense(self, sparse: onnx.SparseTensorProto) -> Array:
        name, values, indices = sparse.values.name, self.array(sparse.values), self.array(sparse.indices)
        if math.prod(sparse.dims) * values.itemsize > MAX_SPARSE_BYTES:
            raise InputError(f"the sparse tensor {name!r} would fill more than {MAX_SPARSE_BYTES:,} bytes")
        try:
            array = np.zeros(tuple(sparse.dims), values.dtype)
            if indices.ndim > 1:
                indices = np.ravel_multi_index(tuple(indices.T), array.shape)
            array.reshape(-1)[indices] = values
        except (ValueError, IndexError, TypeError) as error:
            raise InputError(f"the indices of the sparse tensor {name!r} do not fit it ({error})") from None
        return array

    def _body(self, proto: onnx.GraphProto, outer: Scope) -> Body:
        stored = {tensor.name for tensor in proto.initializer}
        infos = [info for info in proto.input if info.name not in stored]

        def build(*arguments: Value) -> list[Value]:
            return self.graph(
                proto, outer.new_child({i.name: a for i, a in zip(infos, arguments, strict=True)})
            )

        return Body(
            build,
            [Value(protos.facts_of(info.type, protos.any_size), info.name) for info in infos],
            proto.name,
        )


def function_body(node: Node) -> list[Value | None] | None:
    """A standard operator in terms of simpler ones, as the standard defines it, if it does."""
    schema = None if node.domain or node.subgraphs else schemas.schema(node.op_type)
    if schema is None:
        return None
    attributes = {**schemas.defaults(node.op_type), **node.attributes}
    function = onnx.FunctionProto()
    if schema.has_function:  # type: ignore[attr-defined]
        function.ParseFromString(schema.get_function_with_opset_version(schema.function_opset_versions[0]))  # type: ignore[attr-defined]
    elif schema.has_context_dependent_function:  # type: ignore[attr-defined]
        inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
        outputs = [f"out{index}" for index in range(len(node.outputs))]
        proto = protos.node_proto(node.op_type, inputs, outputs, attributes, schemas.NEWEST_OPSET)
        types = [
            protos.type_of(value.facts if value else Facts()).SerializeToString() for value in node.inputs
        ]
        function.ParseFromString(schema.get_context_dependent_function(proto.SerializeToString(), types))  # type: ignore[attr-defined]
    return Importer(schema.since_version).call(function, node.inputs, attributes) if function.node else None


def _is_matrix(value: Value | None) -> bool:
    return value is not None and len(value.facts.shape or ()) == 2


def _gemm_by_matmul(gemm: Node) -> Value:
    a, b, bias = gemm.input(0), gemm.input(1), gemm.optional(2)
    if gemm.attr("transA") and a.facts.shape is None:
        raise InputError("a Gemm transposes a tensor of unknown rank. Give the model's shapes with --input")
    if gemm.attr("transA") and a.rank > 1:
        a = transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    result = op("MatMul", a, transpose(b, [1, 0]) if gemm.attr("transB") else b)
    result = op("Mul", result, gemm.attr("alpha"))
    return op("Add", result, op("Mul", bias, gemm.attr("beta"))) if bias and gemm.attr("beta") else result


def _contents(attributes: Mapping[str, Any]) -> Array:
    if len(attributes) != 1:
        raise InputError("a Constant must have exactly one attribute")
    ((name, value),) = attributes.items()
    return np.asarray(value, _CONSTANT_TYPES.get(name, None if name.endswith("value") else object))


def _check(
    proto: onnx.NodeProto, inputs: Sequence[Value | None], attributes: Mapping[str, Any], opset: int
) -> None:
    """Rules rely on a standard node having the inputs and attributes that its operator requires."""
    needs = schemas.requirements(proto.op_type, opset)
    if len(inputs) > needs.most_inputs or any(
        index >= len(inputs) or not inputs[index] for index in needs.inputs
    ):
        raise InputError(f"{_label(proto)} has the wrong inputs for its operator at opset {opset}")
    if len(proto.output) not in needs.outputs:
        raise InputError(f"{_label(proto)} has the wrong number of outputs for its operator at opset {opset}")
    if missing := needs.attributes - attributes.keys():
        raise InputError(f"{_label(proto)} lacks the attribute {min(missing)!r}")
    kinds = schemas.attribute_types(proto.op_type, opset)
    for attribute in proto.attribute:
        if kinds.get(attribute.name) != attribute.type and not attribute.name.startswith("__"):
            raise InputError(
                f"{_label(proto)} takes no attribute {attribute.name!r} of this type at opset {opset}"
            )
    code = attributes.get("to") or attributes.get("dtype")
    if ("to" in attributes or code) and code not in protos.ELEMENT_CODES:
        raise InputError(f"{_label(proto)} names the element type {code}, which ONNX does not have")
    if proto.op_type in ("If", "Loop", "Scan") and not _bodies_fit(proto, attributes, opset):
        raise InputError(f"{_label(proto)} and its subgraph disagree on the number of inputs or outputs")


def _bodies_fit(proto: onnx.NodeProto, attributes: Mapping[str, Any], opset: int) -> bool:
    kind, given, made = proto.op_type, len(proto.input), len(proto.output)
    if kind == "Scan" and opset < 9:  # another operator, which is carried through as it is
        return True
    scanned = attributes.get("num_scan_inputs", 0)
    states = {"If": 0, "Loop": given - 2, "Scan": given - scanned}[kind]
    if not 0 <= states <= made or not all(proto.input[2 * (kind == "Loop") :]):
        return False
    if kind == "Scan" and (scanned < 1 or len(attributes.get("scan_input_axes") or ()) not in (0, scanned)):
        return False
    bodies = [value for value in attributes.values() if isinstance(value, Body)]
    return all(len(body.inputs) == (0 if kind == "If" else given) for body in bodies) and all(
        len(graph.output) == made + (kind == "Loop")
        for attribute in proto.attribute
        if attribute.HasField("g") and (graph := attribute.g)
    )


def _in_order(nodes: Sequence[onnx.NodeProto], scope: Scope) -> Iterator[onnx.NodeProto]:
    """The nodes, each once the scope holds what it reads. Some exporters write them unsorted."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    own = scope.maps[0]
    finished: dict[int, bool] = {}
    for first in range(len(nodes)):
        path = [] if first in finished else [(first, _reads(nodes[first]))]
        while path:
            index, names = path[-1]
            finished[index] = False
            name = next(
                (name for name in names if name not in own and (name in makers or name not in scope)), None
            )
            if name is None:
                path.pop()
                finished[index] = True
                yield nodes[index]
            elif name not in makers or finished.get(makers[name]):
                raise InputError(f"{_label(nodes[index])} reads {name!r}, which nothing defines")
            elif makers[name] in finished:
                ring = [step for step, _ in path]
                labels = [_label(nodes[step]) for step in ring[ring.index(makers[name]) :][:6]]
                raise InputError(f"the graph has a cycle through {name!r}: {', '.join(labels)}")
            else:
                path.append((makers[name], _reads(nodes[makers[name]])))


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        defined = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        defined.update(sparse.values.name for sparse in graph.sparse_initializer)
        defined.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _reads(inner)] + [info.name for info in graph.output]
        yield from (name for name in read if name not in defined)


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"
