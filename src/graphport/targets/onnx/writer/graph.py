"""A model as an ONNX message, without the contents of its initializers."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from graphport.graph import Array, Facts, Graph, Model, Node, Value, protos, schemas
from graphport.graph.names import Names
from graphport.graph.nodes import NONNEGATIVE
from graphport.graph.traversal import stored
from graphport.ops import constant
from graphport.ops.versions import LEGACY, downgrade

#: From this version on, an initializer need not be listed as an input.
LOWEST_IR_VERSION = 4
#: A constant output is a Constant node up to this size, and a copy of an initializer above it.
MAX_CONSTANT_NODE_BYTES = 1 << 16
#: From this opset on, Identity takes a sequence.
IDENTITY_OF_SEQUENCES = 14


class Skeleton:
    """`proto` lacks only the main graph's initializers, which are in `arrays`, by name."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._names: dict[Value, str] = {}
        self._value_names = Names([*(value.name or "" for value in model.graph.inputs), *model.output_names])
        self._node_names = Names()
        self._nodes: dict[Graph | None, list[Node]] = {}
        self._used = set(model.graph.outputs)
        for node in model.nodes():
            self._nodes.setdefault(node.graph, []).append(node)
            self._used.update(node.operands())
        self.arrays: dict[str, Array] = dict(model.defaults)
        self.proto = self._header()
        self._main_graph(self.proto.graph)

    def _header(self) -> onnx.ModelProto:
        model, proto = self._model, onnx.ModelProto()
        proto.CopyFrom(model.header or onnx.ModelProto(producer_name="graphport"))
        used = {node.domain for nodes in self._nodes.values() for node in nodes} - {"", LEGACY}
        opsets = {"": model.opset} | dict.fromkeys(sorted(used), 1) | model.opsets
        proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in opsets.items())
        needed = min(row[1] for row in onnx.helper.VERSION_TABLE if row[2] >= model.opset)
        proto.ir_version = max(proto.ir_version or needed, LOWEST_IR_VERSION)
        return proto

    def _main_graph(self, proto: onnx.GraphProto) -> None:
        model = self._model
        for value in model.graph.inputs:
            self._names[value] = value.name or self._value_names.fresh("input")
            proto.input.append(self._value_info(self._names[value], value.facts))
        named_outputs = list(zip(model.output_names, model.graph.outputs, strict=True))
        for name, value in named_outputs:
            if value.node is not None:
                self._names.setdefault(value, name)
        self._contents(model.graph, proto, set(model.output_names))
        for name, value in dict(named_outputs).items():
            if self._names.get(value) != name:
                self._copy(value, name, proto)
        proto.output.extend(self._value_info(name, value.facts) for name, value in named_outputs)
        if any(entry.domain.startswith("qonnx.") for entry in self.proto.opset_import):
            # qonnx looks for the shapes of initializers only here.
            proto.value_info.extend(_info(name, v.facts) for v, name in self._names.items() if v.is_stored)
        noted = {name: value for value, name in self._names.items()} | dict(named_outputs)
        for name, value in noted.items():
            notes = {key: text for key, text in value.notes.items() if key != NONNEGATIVE}
            if notes and name:
                annotation = proto.quantization_annotation.add(tensor_name=name)
                for key, text in notes.items():
                    annotation.quant_parameter_tensor_names.add(key=key, value=text)

    def _subgraph(self, graph: Graph, owner: str) -> onnx.GraphProto:
        proto = onnx.GraphProto()
        with self._own_constants(graph, proto) if "." in owner else nullcontext():
            self._body(graph, owner, proto)
        return proto

    @contextmanager
    def _own_constants(self, graph: Graph, proto: onnx.GraphProto) -> Iterator[None]:
        """An operator of another domain may hide the graphs around its body, so that holds its small constants."""
        constants = stored(self._nodes.get(graph, ()), graph.outputs)
        small = [value for value in constants if value.array.nbytes <= MAX_CONSTANT_NODE_BYTES]
        outside = {value: self._names[value] for value in small if value in self._names}
        for value in small:
            self._names[value] = self._value_names.fresh(value.name or "constant")
            proto.initializer.append(numpy_helper.from_array(value.array, self._names[value]))
        yield
        for value in small:
            del self._names[value]
        self._names.update(outside)

    def _body(self, graph: Graph, owner: str, proto: onnx.GraphProto) -> None:
        proto.input.extend(_info(self._name(value), value.facts) for value in graph.inputs)
        passed_on = graph.inputs if owner == "Loop" else ()  # runtimes mishandle this in other bodies
        own = [v for v in graph.outputs if v in passed_on or (v.node and v.node.graph is graph)]
        self._contents(graph, proto, {self._name(value) for value in own})
        for value in graph.outputs:
            if value in own and all(info.name != self._name(value) for info in proto.output):
                name = self._name(value)
            else:
                name = self._copy(value, self._value_names.fresh("result"), proto)
            proto.output.append(_info(name, value.facts))

    def _contents(self, graph: Graph, proto: onnx.GraphProto, outputs: set[str]) -> None:
        proto.name = graph.name or "graph"
        for node in self._nodes.get(graph, ()):
            written = self._node(node)
            proto.node.append(written)
            for name, value in zip(written.output, node.outputs, strict=False):
                if name and name not in outputs and (value.facts.dtype is not None or value.facts.container):
                    proto.value_info.append(_info(name, value.facts))

    def _node(self, node: Node) -> onnx.NodeProto:
        opset = self._model.opset
        downgraded = downgrade(node, opset)
        inputs = [self._name(value) if value else "" for value in downgraded.inputs]
        attributes = {
            name: self._attribute(value, node.kind) for name, value in downgraded.attributes.items()
        }
        # BatchNormalization's outputs say whether it trains, so these stay although nothing reads them.
        omissible = (
            ()
            if downgraded.domain or node.op_type == "BatchNormalization"
            else schemas.optional_outputs(downgraded.op_type, opset)
        )
        outputs = [
            ""
            if value not in self._used and (value.index in omissible or (node.domain and value.name == ""))
            else self._name(value)
            for value in node.outputs
        ]
        while outputs and not outputs[-1]:
            outputs.pop()
        proto = protos.node_proto(
            node.kind if downgraded.domain else downgraded.op_type, inputs, outputs, attributes, opset
        )
        if downgraded.domain:
            proto.domain, proto.op_type = downgraded.domain, downgraded.op_type
        proto.name = self._node_names.fresh(node.name or node.op_type)
        proto.MergeFromString(node.extras)
        return proto

    def _attribute(self, value: Any, owner: str) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return [self._subgraph(graph, owner) for graph in value]
        return self._subgraph(value, owner) if isinstance(value, Graph) else value

    def _copy(self, value: Value, name: str, graph: onnx.GraphProto) -> str:
        """An output must be made in its graph, under a name of its own."""
        if value.is_stored and value.array.nbytes <= MAX_CONSTANT_NODE_BYTES and self._model.opset >= 9:
            node = onnx.helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value.array))
        elif _is_sequence_of_tensors(value.facts) and self._model.opset < IDENTITY_OF_SEQUENCES:
            node = onnx.helper.make_node("SequenceErase", [self._with_spare_item(value, graph)], [name])
        else:
            node = onnx.helper.make_node("Identity", [self._name(value)], [name])
        node.name = self._node_names.fresh(name)
        graph.node.append(node)
        return name

    def _with_spare_item(self, sequence: Value, graph: onnx.GraphProto) -> str:
        item = protos.type_of(sequence.facts).sequence_type.elem_type.tensor_type
        spare = constant(np.zeros([dim.dim_value for dim in item.shape.dim], protos.dtype_of(item.elem_type)))
        inputs, name = [self._name(sequence), self._name(spare)], self._value_names.fresh("longer")
        graph.node.append(
            onnx.helper.make_node("SequenceInsert", inputs, [name], self._node_names.fresh(name))
        )
        return name

    def _name(self, value: Value) -> str:
        if value not in self._names:
            names, stem = self._value_names, value.node.op_type if value.node else "constant"
            self._names[value] = names.fresh(value.name) if value.name else names.numbered(stem)
            if value.is_stored:
                self.arrays[self._names[value]] = value.array
        return self._names[value]

    def _value_info(self, name: str, facts: Facts) -> onnx.ValueInfoProto:
        """An input or output as the source declared it, with what was missing or wrong there filled in."""
        inferred, declared = _info(name, facts), self._model.declared.get(name)
        if declared is None:
            return inferred
        info = onnx.ValueInfoProto()
        info.CopyFrom(declared)
        stated = info.type.tensor_type
        if facts.dtype is None:
            return info if info.HasField("type") else inferred
        if facts.shape is None:
            stated.elem_type = protos.code_of(facts.dtype)
        elif (
            stated.elem_type != protos.code_of(facts.dtype)
            or not stated.HasField("shape")
            or len(stated.shape.dim) != len(facts.shape)
        ):
            info.type.CopyFrom(inferred.type)
        else:
            for dim, size in zip(stated.shape.dim, facts.shape, strict=True):
                if isinstance(size, int) and not dim.dim_param:
                    dim.dim_value = size
        return info


def _info(name: str, facts: Facts) -> onnx.ValueInfoProto:
    known = facts.dtype is not None or facts.container is not None
    return onnx.ValueInfoProto(name=name, type=protos.type_of(facts) if known else None)


def _is_sequence_of_tensors(facts: Facts) -> bool:
    return facts.container is not None and bool(facts.container.sequence_type.elem_type.tensor_type.elem_type)
