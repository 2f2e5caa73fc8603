"""A TFLite file as the verifier sees it."""

import contextlib
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphport.formats import tflite, wire
from graphport.runtimes.process import Program
from graphport.verify import tflite_edits
from graphport.verify.outline import (
    NOTHING,
    Draw,
    Grid,
    NodeOutline,
    Port,
    fed_as,
    same_name,
    shown_as,
    varying,
)
from graphport.verify.subject import Array
from graphport.verify.tflite_edits import blocks_of, operator_of, scales_of, type_of, zero_points_of

CODE_TYPES = frozenset({"INT8", "UINT8", "INT16"})
STEPPED = frozenset({"ROUND", "FLOOR", "CEIL", "SIGN", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"})

_UNROUNDED = "/graphport.unrounded"


def unrounded(tensor: str) -> str:
    """The name under which a TFLite file can show what the maker of a quantized tensor computes in float."""
    return tensor + _UNROUNDED


class TfliteFile:
    """One signature of a TFLite file. Its tensors are known by their names, made unique."""

    def __init__(self, path: Path, signature: str | None = None, outputs: Sequence[str] = ()) -> None:
        self.path, self.size = path.absolute(), path.stat().st_size
        self.model = _unpacked(path)
        self._edited = self._widened = False
        self._written: tuple[Any, bool] | None = None
        signatures = {_text(entry.signatureKey): entry for entry in self.model.signatureDefs or ()}
        entry = signatures.get(signature or "serving_default", next(iter(signatures.values()), None))
        if entry and entry.subgraphIndex:  # only the first subgraph can be run without a signature
            graphs, self._edited = self.model.subgraphs, True
            graphs[0], graphs[entry.subgraphIndex] = graphs[entry.subgraphIndex], graphs[0]
        self._graph = self.model.subgraphs[0]
        self._inputs = self._io_indices(entry and entry.inputs, self._graph.inputs, taken=())
        io = self._io_indices(entry and entry.outputs, self._graph.outputs, taken=self._inputs)
        self._outputs = {name: index for name, index in io.items() if not outputs or same_name(name, outputs)}
        self.inputs = {name: self._port(name, index) for name, index in self._inputs.items()}
        self.outputs = {name: self._port(name, index) for name, index in self._outputs.items()}
        self._indices = self._unique_names()

        operators = [
            (operator_of(self.model, op), graph, op)
            for graph in self.model.subgraphs
            for op in graph.operators or ()
        ]
        kinds = {kind for kind, _, _ in operators}
        #: How many ROUNDs it has, and the shapes of its weights in blocks.
        self.roundings = sum(kind == "ROUND" for kind, _, _ in operators)
        tensors = (tensor for graph in self.model.subgraphs for tensor in graph.tensors)
        self.in_blocks = {tuple(map(int, tensor.shape)) for tensor in tensors if blocks_of(tensor)}
        self.loops, self.branches = "WHILE" in kinds, "IF" in kinds
        self.quantized = any(
            type_of(tensor := graph.tensors[index]) in CODE_TYPES and scales_of(tensor).size
            for _, graph, op in operators
            for index in _listed(op.outputs)
        )
        self.draws = [
            Draw(_text(graph.tensors[op.outputs[0]].name), "")
            for kind, graph, op in operators
            if kind in tflite_edits.RANDOM
        ]

    def steps(self) -> list[NodeOutline]:
        """See `ModelFile`."""
        names = list(self._indices)

        def named(indices: Any) -> tuple[str, ...]:
            return tuple(names[index] for index in _listed(indices) if index >= 0)

        return [
            NodeOutline(operator_of(self.model, op), "", named(op.inputs), named(op.outputs))
            for op in self._graph.operators or ()
        ]

    def tensors(self) -> list[str]:
        """See `ModelFile`."""
        steps = self.steps()
        live = varying(steps, self.inputs)
        names = (name for step in steps for name in step.outputs if name in live)
        return [name for name in names if self.type_of(name) in tflite.DTYPES]

    def codes(self) -> list[str]:
        """See `ModelFile`."""
        stepped = {step.outputs[0] for step in self.steps() if step.operator in STEPPED}
        return [name for name in self.tensors() if name in stepped or self.type_of(name) in CODE_TYPES]

    def type_of(self, tensor: str) -> str:
        """The name of a tensor's element type."""
        return type_of(self._graph.tensors[self._indices[tensor]])

    def coarsest_step(self, tensor: str) -> float:
        """The largest scale of a quantized tensor, and 0 for any other."""
        return float(scales_of(self._graph.tensors[self._indices[tensor]]).max(initial=0))

    def widen_hybrid_weights(self) -> bool:
        """From now on run dynamic-range operators in float, on the same weights. True if there are any."""
        if not self._widened and tflite_edits.widen_hybrid_weights(
            model := tflite_edits.editable_copy(self.model)
        ):
            self._written = self.model, self._edited
            self.model, self._graph, self._widened, self._edited = model, model.subgraphs[0], True, True
            self._indices = self._unique_names()
        return self._widened

    @contextlib.contextmanager
    def as_written(self) -> Iterator[None]:
        """Within it, programs that show nothing run the dynamic-range kernels again."""
        now = self.model, self._edited
        self.model, self._edited = self._written or now
        try:
            yield
        finally:
            self.model, self._edited = now

    def program(
        self,
        streams: Sequence[int],
        shown: Collection[str] = (),
        fed: Mapping[str, Array] = NOTHING,
        *,
        defaults: bool = False,
    ) -> Program:
        """See `ModelFile`. Names that `unrounded` gave can be shown too."""
        inputs, outputs, content = dict(self._inputs), dict(self._outputs), None
        if streams or shown or self._edited:
            model = tflite_edits.editable_copy(self.model)
            graph = model.subgraphs[0]
            makers = {index: op for op in graph.operators for index in _listed(op.outputs)}
            for name in shown:
                index = self._indices[name.removesuffix(_UNROUNDED)]
                if name.endswith(_UNROUNDED):
                    index = tflite_edits.add_float_copy(model, makers[index])
                elif name in fed:  # the maker writes to a copy, and the original becomes an input
                    inputs[fed_as(name)], maker, copy = index, makers[index], len(graph.tensors)
                    graph.tensors.append(graph.tensors[index])
                    maker.outputs = [copy if output == index else output for output in maker.outputs]
                    index = copy
                outputs[shown_as(name)] = index
            graph.inputs, graph.outputs = list(inputs.values()), list(dict.fromkeys(outputs.values()))
            tflite_edits.fix_draws(model, streams)
            content = tflite_edits.packed(model)
        io = {"inputs": inputs, "outputs": outputs}
        return Program("tflite", {"path": str(self.path), "content": content, "defaults": defaults, **io})

    def _unique_names(self) -> dict[str, int]:
        io = self._outputs | self._inputs
        keys, indices = {index: name for name, index in io.items()}, dict[str, int]()
        for index, tensor in enumerate(self._graph.tensors):
            name = keys.get(index, _text(tensor.name))
            taken = name in indices or (index not in keys and name in io)
            indices[f"{name}#{index}" if taken else name] = index
        return indices

    def _io_indices(self, keys: Any, indices: Any, taken: Container[str]) -> dict[str, int]:
        """Tensors by their signature's names, if there is one. A name that repeats is numbered, as on reading."""
        order = [int(index) for index in _listed(indices)]
        if keys:
            places = {index: place for place, index in enumerate(order)}
            keys = sorted(keys, key=lambda key: places.get(key.tensorIndex, 0))
            pairs = [(_text(key.name), key.tensorIndex) for key in keys]
        else:
            pairs = [(_text(self._graph.tensors[index].name), index) for index in order]
        io: dict[str, int] = {}
        for stem, index in pairs:
            name, number = stem, 0
            while name in io or (name in taken and not keys):
                number += 1
                name = f"{stem}_{number}"
            io[name] = index
        return io

    def _port(self, name: str, index: int) -> Port:
        tensor = self._graph.tensors[index]
        sizes = _listed(tensor.shapeSignature) or _listed(tensor.shape)
        shape = tuple(int(size) if size >= 0 else None for size in sizes)
        grid = None
        if type_of(tensor) in CODE_TYPES and scales_of(tensor).size == 1:
            grid = Grid(scales_of(tensor).item(), int(zero_points_of(tensor)[0]))
        return Port(name, tflite.DTYPES.get(type_of(tensor)), shape, grid)


def _unpacked(path: Path) -> Any:
    """The model's tables. The weights stay in the mapped file, also those that stand behind the flatbuffer."""
    contents = wire.map_file(path)
    model = tflite.schema().ModelT.InitFromPackedBuf(contents, 0)
    for buffer in model.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(contents, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def _text(name: bytes | None) -> str:
    return (name or b"").decode("utf-8", "backslashreplace")


def _listed(vector: Any) -> list[Any]:
    """A field that is an array, or `None` if the file leaves it out."""
    return [] if vector is None else list(vector)
