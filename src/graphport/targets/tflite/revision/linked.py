"""A TFLite file whose operators hold their tensors, and whose tensors hold their data, in place of indices.

Operators can then move between files. Every other field of the schema's tables is written as it was read.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from graphport.formats import tflite
from graphport.graph import Array
from graphport.readers.tflite.file import OMITTED
from graphport.targets.tflite.writer.buffers import Buffers

#: The schema's `TensorT`. `link` adds `data`, which is its bytes or `None`, and `companions`.
Tensor: TypeAlias = Any
#: The fields in which a quantization by blocks names other tensors.
_COMPANIONS = ("scales", "zeroPoints")


@dataclass(eq=False)
class Operator:
    kind: str
    table: Any
    code: Any
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor | None]

    @property
    def given(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.given, *self.outputs, *filter(None, self.intermediates)]


@dataclass(eq=False)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    table: Any = field(default_factory=lambda: tflite.schema().SubGraphT())

    @property
    def tensors(self) -> list[Tensor]:
        inner = (tensor for operator in self.operators for tensor in operator.tensors)
        listed = [*self.inputs, *inner, *self.outputs]
        return list(
            dict.fromkeys([*listed, *(other for each in listed for other in each.companions.values())])
        )


@dataclass
class Signature:
    key: str
    subgraph: int
    inputs: list[tuple[str, Tensor]]
    outputs: list[tuple[str, Tensor]]


@dataclass
class File:
    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: list[tuple[bytes, Array | None]] = field(default_factory=list)
    #: The oldest form of metadata, which has no names.
    unnamed: list[Array | None] = field(default_factory=list)
    table: Any = field(default_factory=lambda: tflite.schema().ModelT(version=tflite.SCHEMA_VERSION))

    @property
    def operators(self) -> list[Operator]:
        return [operator for graph in self.subgraphs for operator in graph.operators]


def link(model: Any) -> File:
    """From what the reader's `unpack` gives."""
    graphs = [_linked(graph, model) for graph in model.subgraphs]

    def named(entries: Iterable[Any], subgraph: int) -> list[tuple[str, Tensor]]:
        return [(entry.name, model.subgraphs[subgraph].tensors[entry.tensorIndex]) for entry in entries]

    signatures = [
        Signature(
            each.signatureKey, at := each.subgraphIndex, named(each.inputs, at), named(each.outputs, at)
        )
        for each in model.signatureDefs
    ]
    metadata = [(entry.name, model.buffers[entry.buffer]) for entry in model.metadata]
    return File(graphs, signatures, metadata, [model.buffers[index] for index in model.metadataBuffer], model)


def _linked(graph: Any, model: Any) -> Subgraph:
    def tensors(indices: Iterable[int]) -> list[Tensor]:
        return [None if index == OMITTED else graph.tensors[index] for index in indices]

    for tensor in graph.tensors:
        tensor.data = model.buffers[tensor.buffer]
        details = tensor.quantization and tensor.quantization.details
        indices = {name: getattr(details, name, OMITTED) for name in _COMPANIONS}
        tensor.companions = {n: graph.tensors[i] for n, i in indices.items() if 0 <= i < len(graph.tensors)}
    operators = [
        Operator(
            each.kind,
            each,
            model.operatorCodes[each.opcodeIndex],
            *map(tensors, (each.inputs, each.outputs, each.intermediates)),
        )
        for each in graph.operators
    ]
    return Subgraph(tensors(graph.inputs), tensors(graph.outputs), operators, graph)


def save(file: File, path: Path) -> None:
    """Only the tensors, buffers and operator codes that are in use are written."""
    schema, buffers = tflite.schema(), Buffers()
    codes: dict[tuple[str, int], tuple[int, Any]] = {}
    places: list[dict[Tensor | None, int]] = []
    model = copy.copy(file.table)

    def stored(data: Array | None) -> int:
        return 0 if data is None else buffers.add(data)

    model.subgraphs = []
    for number, graph in enumerate(file.subgraphs):
        named = (each for each in file.signatures if each.subgraph == number)
        extra = (tensor for each in named for _, tensor in (*each.inputs, *each.outputs))
        tensors = list(dict.fromkeys([*graph.tensors, *extra]))
        places.append(place := {None: OMITTED} | {tensor: index for index, tensor in enumerate(tensors)})
        table = copy.copy(graph.table)
        table.tensors = [_tensor_table(tensor, stored(tensor.data), place) for tensor in tensors]
        table.inputs, table.outputs = (
            [place[each] for each in ends] for ends in (graph.inputs, graph.outputs)
        )
        table.operators = list(_operator_tables(graph.operators, codes, place))
        model.subgraphs.append(table)

    def mapped(entries: Iterable[tuple[str, Tensor]], subgraph: int) -> list[Any]:
        return [schema.TensorMapT(name, places[subgraph][tensor]) for name, tensor in entries]

    model.signatureDefs = [
        schema.SignatureDefT(mapped(s.inputs, s.subgraph), mapped(s.outputs, s.subgraph), s.key, s.subgraph)
        for s in file.signatures
    ] or None
    model.operatorCodes = [code for _, code in codes.values()]
    model.metadata = [schema.MetadataT(name, stored(data)) for name, data in file.metadata] or None
    model.metadataBuffer = list(map(stored, file.unnamed)) or None
    with path.open("wb") as opened:
        buffers.write(model, opened)


def _tensor_table(tensor: Tensor, buffer: int, place: dict[Tensor | None, int]) -> Any:
    table = copy.copy(tensor)
    table.name, table.buffer = tensor.stored_name, buffer
    if tensor.companions:
        table.quantization = copy.deepcopy(tensor.quantization)
        for name, other in tensor.companions.items():
            setattr(table.quantization.details, name, place[other])
    return table


def _operator_tables(
    operators: Iterable[Operator],
    codes: dict[tuple[str, int], tuple[int, Any]],
    place: dict[Tensor | None, int],
) -> Iterator[Any]:
    for operator in operators:
        table = copy.copy(operator.table)
        key = operator.kind, operator.code.version
        table.opcodeIndex = codes.setdefault(key, (len(codes), operator.code))[0]
        table.inputs = [place[tensor] for tensor in operator.inputs]
        table.outputs = [place[tensor] for tensor in operator.outputs]
        table.intermediates = [place[tensor] for tensor in operator.intermediates] or None
        yield table


def is_custom(operator: Operator) -> bool:
    """Whether it is anything but a builtin that the installed schema knows."""
    number = max(operator.code.builtinCode, operator.code.deprecatedBuiltinCode)
    return tflite.enum_names("BuiltinOperator").get(number, "CUSTOM") == "CUSTOM"


def type_of(tensor: Tensor) -> str:
    return tflite.enum_names("TensorType").get(tensor.type, "")


def scales_of(tensor: Tensor) -> tuple[tuple[float, ...], tuple[int, ...]] | None:
    """The steps and zero points of a quantized tensor."""
    given = tensor.quantization
    if given is None or given.scale is None or not any(given.scale):
        return None
    zeros = () if given.zeroPoint is None else given.zeroPoint
    return tuple(map(float, given.scale)), tuple(map(int, zeros)) or (0,) * len(given.scale)
