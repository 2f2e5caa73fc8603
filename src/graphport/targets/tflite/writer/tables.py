"""From a graph of builtins to the tables of a TFLite file, one operator for each node.

A subgraph of the file cannot read its parent's tensors, so what a body captures becomes further
operands of its IF or WHILE.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphport.formats import tflite
from graphport.graph import Array, Graph, Model, Node, Value
from graphport.graph.traversal import captures, own_nodes
from graphport.ops import constant
from graphport.ops.quantization import INT4, Quantization
from graphport.targets.tflite.builtins import BUILTINS, DOMAIN, READS, WRITES
from graphport.targets.tflite.writer.buffers import Buffers
from graphport.targets.tflite.writer.versions import version

SIGNATURE_KEY = "serving_default"
_OMITTED = -1
_LAST_SHORT_CODE = 127
#: The options that hold a member of an enumeration: their field, and the enumeration.
_ENUMERATIONS = {
    "activation": ("fusedActivationFunction", "ActivationFunctionType"),
    "padding": ("padding", "Padding"),
    "mode": ("mode", "MirrorPadMode"),
    "idx_out_type": ("idxOutType", "TensorType"),
    "out_type": ("outType", "TensorType"),
    "output_type": ("outputType", "TensorType"),
}


class Tables:
    """The parts of a file that its subgraphs share."""

    def __init__(self) -> None:
        self.buffers = Buffers()
        self.subgraphs: list[Any] = []
        self.codes: dict[tuple[str, int], int] = {}

    def model(self, model: Model) -> Any:
        schema = tflite.schema()
        self.subgraph(model.graph, (), model.output_names)
        main = self.subgraphs[0]
        main.name = "main"

        def named(indices: Sequence[int]) -> list[Any]:
            return [schema.TensorMapT(name=main.tensors[i].name, tensorIndex=i) for i in indices]

        signature = schema.SignatureDefT(named(main.inputs), named(main.outputs), SIGNATURE_KEY)
        codes = [(getattr(schema.BuiltinOperator, name), number) for name, number in self.codes]
        return schema.ModelT(
            version=tflite.SCHEMA_VERSION,
            description="graphport",
            subgraphs=self.subgraphs,
            signatureDefs=[signature],
            operatorCodes=[
                schema.OperatorCodeT(min(code, _LAST_SHORT_CODE), version=number, builtinCode=code)
                for code, number in codes
            ],
        )

    def subgraph(
        self, graph: Graph, captured: Sequence[Value], names: Sequence[str] = (), *, hand_on: bool = False
    ) -> int:
        """Add a subgraph and return its index. The body of a loop must `hand_on` what it captured."""
        index, table = len(self.subgraphs), tflite.schema().SubGraphT()
        self.subgraphs.append(table)
        tensors = _Tensors(self.buffers, dict(zip(graph.outputs, names, strict=False)), graph.inputs)
        table.inputs = [tensors.index(value) for value in (*graph.inputs, *captured)]
        nodes = list(own_nodes(graph))
        table.operators = [self._operator(node, tensors) for node in nodes]
        table.outputs = [tensors.index(value) for value in (*graph.outputs, *(captured if hand_on else ()))]
        table.tensors = tensors.tables
        for node in filter(_misleads_xnnpack, nodes):
            # With a single scale this field means nothing, but XNNPACK takes no operator whose result has it.
            table.tensors[tensors.index(node.output)].quantization.quantizedDimension = 1
        return index

    def _operator(self, node: Node, tensors: _Tensors) -> Any:
        if node.domain != DOMAIN:
            raise RuntimeError(f"{node.label} was not lowered to a builtin")
        schema, options = tflite.schema(), dict(node.attributes)
        reads, writes = options.pop(READS, (None,) * len(node.inputs)), options.pop(WRITES, None)
        captured = list(dict.fromkeys(value for graph in node.subgraphs for value in captures(graph)))
        inputs = [
            _OMITTED if value is None else tensors.index(value, scales)
            for value, scales in zip(node.inputs, reads, strict=True)
        ]
        operator = schema.OperatorT(
            opcodeIndex=self.codes.setdefault((node.op_type, version(node)), len(self.codes)),
            inputs=inputs + [tensors.index(value) for value in captured],
            outputs=[tensors.index(value, writes) for value in node.outputs],
        )
        if node.op_type == "WHILE":
            operator.outputs += [tensors.index(Value(value.facts.without_contents())) for value in captured]
        if table := BUILTINS[node.op_type].options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            fields = dict(self._field(name, value, captured) for name, value in options.items())
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**fields)
        return operator

    def _field(self, name: str, value: Any, captured: Sequence[Value]) -> tuple[str, Any]:
        if isinstance(value, Graph):
            return f"{name}SubgraphIndex", self.subgraph(value, captured, hand_on=name == "body")
        if name in _ENUMERATIONS:
            field, enumeration = _ENUMERATIONS[name]
            return field, getattr(getattr(tflite.schema(), enumeration), value)
        first, *rest = name.split("_")
        return first + "".join(map(str.title, rest)), list(value) if isinstance(value, tuple) else value


def _misleads_xnnpack(node: Node) -> bool:
    """In LiteRT 2.1 it takes an int8 BATCH_MATMUL whatever the zero point of the right side, and ignores that."""
    return node.op_type == "BATCH_MATMUL" and bool(node.attr(READS)) and node.attr(READS)[1].zeros.any()


def _packed(array: Array) -> Array:
    """Codes of 4 bits go two to a byte, the first in its low half."""
    if array.dtype != INT4:
        return array
    halves = np.pad(array.astype(np.int8).ravel().view(np.uint8) & np.uint8(15), (0, array.size % 2))
    return np.asarray(halves[::2] | halves[1::2] << 4)


class _Tensors:
    """The tensors of one subgraph."""

    def __init__(self, buffers: Buffers, output_names: dict[Value, str], inputs: Sequence[Value]) -> None:
        self.tables: list[Any] = []
        self._buffers = buffers
        self._io_names = {value: value.name for value in inputs if value.name} | output_names
        self._taken = set(self._io_names.values())
        self._indices: dict[tuple[Value, Quantization | None], int] = {}
        self._scales: dict[int, Quantization] = {}

    def index(self, value: Value, scales: Quantization | None = None) -> int:
        key = value, scales if value.is_stored else None  # one buffer may be read with several scales
        if key not in self._indices:
            self._indices[key] = len(self.tables)
            self.tables.append(self._table(value))
        index = self._indices[key]
        if scales is not None:
            if self._scales.setdefault(index, scales) != scales:
                raise RuntimeError(f"{value.label} has two different scales")
            has_channels = not scales.is_per_tensor and not scales.block and value.facts.shape
            if has_channels:  # LiteRT checks this also for a size that is open
                self.tables[index].shape[scales.axis] = len(scales.steps)
            self.tables[index].quantization = self.tables[index].quantization or self._parameters(scales)
        return index

    def _parameters(self, scales: Quantization) -> Any:
        schema = tflite.schema()
        if not scales.block:
            return schema.QuantizationParametersT(
                scale=scales.steps.tolist(), zeroPoint=scales.zeros.tolist(), quantizedDimension=scales.axis
            )
        steps = self.index(constant(scales.steps.astype(np.float16), name="scales"))
        return schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(scales=steps, zeroPoints=_OMITTED, blockSize=scales.block),
        )

    def _table(self, value: Value) -> Any:
        schema, shape = tflite.schema(), value.facts.shape
        signature = [size if isinstance(size, int) else -1 for size in shape or ()]
        return schema.TensorT(
            name=self._name(value),
            type=getattr(schema.TensorType, value.dtype.name.upper()),
            shape=[abs(size) for size in signature],
            shapeSignature=signature if -1 in signature else None,
            hasRank=shape is not None,
            buffer=self._buffers.add(_packed(value.array)) if value.is_stored else 0,
        )

    def _name(self, value: Value) -> str:
        if value in self._io_names:
            return self._io_names[value]
        name = value.name or (value.node and value.node.name) or "constant"
        while name in self._taken:
            name += f"_{len(self.tables)}"
        self._taken.add(name)
        return name
