"""A TFLite file as the verifier sees it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphport.formats import tflite, wire
from graphport.runtimes.process import Program
from graphport.verify.outline import NOTHING, Draw, Port, Step, fed_as, same_name, shown_as, stream, varying
from graphport.verify.subject import Array, Unverifiable

RANDOM = frozenset({"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"})
CODE_TYPES = frozenset({"INT8", "UINT8", "INT16"})
STEPPED = frozenset({"ROUND", "FLOOR", "CEIL", "SIGN", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"})

# Given int8 weights and float data, these quantize the data anew in every call ("dynamic range").
HYBRID = frozenset(
    """BATCH_MATMUL BIDIRECTIONAL_SEQUENCE_LSTM CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LSTM RNN SVDF
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN""".split()
)


class TfliteFile:
    """One signature of a TFLite file. Its tensors are known by their names, made unique."""

    def __init__(self, path: Path, signature: str | None = None, outputs: Sequence[str] = ()) -> None:
        self.path = path.absolute()
        self.model = tflite.schema().ModelT.InitFromPackedBuf(wire.map_file(path), 0)
        self._edited = self._widened = False
        signatures = {_text(entry.signatureKey): entry for entry in self.model.signatureDefs or ()}
        entry = signatures.get(signature or "serving_default", next(iter(signatures.values()), None))
        if entry and entry.subgraphIndex:  # only the first subgraph can be run without a signature
            graphs, self._edited = self.model.subgraphs, True
            graphs[0], graphs[entry.subgraphIndex] = graphs[entry.subgraphIndex], graphs[0]
        self._graph = self.model.subgraphs[0]
        self._inputs = self._ends(entry and entry.inputs, self._graph.inputs)
        ends = self._ends(entry and entry.outputs, self._graph.outputs)
        self._outputs = {
            name: index for name, index in ends.items() if not outputs or same_name(name, outputs)
        }
        self.inputs = {name: self._port(name, index) for name, index in self._inputs.items()}
        self.outputs = {name: self._port(name, index) for name, index in self._outputs.items()}

        self._indices = self._unique_names()
        operators = [(graph, op) for graph in self.model.subgraphs for op in graph.operators or ()]
        self.loops = any(self._operator(op) == "WHILE" for _, op in operators)
        self.branches = any(self._operator(op) == "IF" for _, op in operators)
        self.size = path.stat().st_size
        self.draws = [
            Draw(_text(graph.tensors[op.outputs[0]].name), "")
            for graph, op in operators
            if self._operator(op) in RANDOM
        ]

    def steps(self) -> list[Step]:
        """See `ModelFile`."""
        names = list(self._indices)
        return [
            Step(self._operator(op), "", *(tuple(names[i] for i in ends if i >= 0) for ends in _operands(op)))
            for op in self._graph.operators or ()
        ]

    def tensors(self) -> list[str]:
        """See `ModelFile`."""
        steps = self.steps()
        live = varying(steps, self.inputs)
        names = (name for step in steps for name in step.outputs if name in live)
        return [name for name in names if _type(self._graph.tensors[self._indices[name]]) in tflite.DTYPES]

    def codes(self) -> list[str]:
        """See `ModelFile`."""
        stepped = {step.outputs[0] for step in self.steps() if step.operator in STEPPED}
        coded = {
            name for name, index in self._indices.items() if _type(self._graph.tensors[index]) in CODE_TYPES
        }
        return [name for name in self.tensors() if name in stepped or name in coded]

    def widen_hybrid_weights(self) -> bool:
        """From now on run dynamic-range operators in float, on the same weights. True if there are any."""
        for graph in self.model.subgraphs:
            for op in graph.operators or ():
                if self._operator(op) not in HYBRID or _type(graph.tensors[op.outputs[0]]) != "FLOAT32":
                    continue
                op.inputs = list(op.inputs)
                for place, index in enumerate(op.inputs):
                    tensor = graph.tensors[index]
                    if (
                        index >= 0
                        and _type(tensor) == "INT8"
                        and (data := self._data(tensor.buffer)) is not None
                    ):
                        op.inputs[place] = _add_constant(self.model, graph, _dequantized(tensor, data))
                        self._widened = self._edited = True
        self._indices = self._unique_names()
        return self._widened

    def program(
        self, streams: Sequence[int], shown: Collection[str] = (), fed: Mapping[str, Array] = NOTHING
    ) -> Program:
        """See `ModelFile`."""
        inputs, outputs, content = dict(self._inputs), dict(self._outputs), None
        if streams or shown or self._edited:
            model = self._copy()
            graph = model.subgraphs[0]
            moved = {}
            for name in shown:
                index = outputs[shown_as(name)] = self._indices[name]
                if name in fed:  # the producer writes to a copy, and the original becomes an input
                    inputs[fed_as(name)] = index
                    moved[index] = outputs[shown_as(name)] = len(graph.tensors)
                    graph.tensors.append(graph.tensors[index])
            for op in graph.operators or ():
                op.outputs = [moved.get(index, index) for index in op.outputs]
            graph.inputs, graph.outputs = list(inputs.values()), list(dict.fromkeys(outputs.values()))
            self._fix_draws(model, streams)
            content = _packed(model)
        return Program(
            "tflite", {"path": str(self.path), "content": content, "inputs": inputs, "outputs": outputs}
        )

    def _unique_names(self) -> dict[str, int]:
        ends = self._outputs | self._inputs
        keys, indices = {index: name for name, index in ends.items()}, dict[str, int]()
        for index, tensor in enumerate(self._graph.tensors):
            name = keys.get(index, _text(tensor.name))
            taken = name in indices or (index not in keys and name in ends)
            indices[f"{name}#{index}" if taken else name] = index
        return indices

    def _fix_draws(self, model: Any, streams: Sequence[int]) -> None:
        """Make each random operator read a fixed stream, as `onnx_edits.fix_draws` does."""
        numbers = iter(streams)
        for graph in model.subgraphs:
            operators, graph.operators = graph.operators, []
            for op in operators:
                if self._operator(op) not in RANDOM:
                    graph.operators.append(op)
                    continue
                table = stream(next(numbers), normal="NORMAL" in self._operator(op))
                zero, one, length, draws = (
                    _add_constant(model, graph, value)
                    for value in (*(np.array(n, np.int32) for n in (0, 1, len(table))), table)
                )
                shape = _add_operator(model, graph, "CAST", [op.inputs[0]], "INT32")
                size = _add_operator(model, graph, "REDUCE_PROD", [shape, zero], "INT32")
                places = _add_operator(model, graph, "RANGE", [zero, size, one], "INT32")
                places = _add_operator(model, graph, "FLOOR_MOD", [places, length], "INT32")
                draws = _add_operator(model, graph, "GATHER", [draws, places], "FLOAT32")
                _add_operator(model, graph, "RESHAPE", [draws, shape], "FLOAT32")
                graph.operators[-1].outputs = op.outputs

    def _copy(self) -> Any:
        """A copy whose lists and operators can be changed, with all its data inside the flatbuffer."""
        model = copy.copy(self.model)
        model.signatureDefs, model.operatorCodes = None, list(model.operatorCodes or ())
        model.buffers = [_buffer(self._data(index)) for index in range(len(model.buffers))]
        model.subgraphs = [copy.copy(graph) for graph in model.subgraphs]
        for graph in model.subgraphs:
            graph.tensors, graph.operators = (
                list(graph.tensors),
                [copy.copy(op) for op in graph.operators or ()],
            )
        return model

    def _data(self, index: int) -> Array | None:
        buffer = self.model.buffers[index]
        if buffer.offset > 1:
            return np.frombuffer(wire.map_file(self.path), np.uint8, buffer.size, buffer.offset)
        return None if buffer.data is None or not len(buffer.data) else np.asarray(buffer.data, np.uint8)

    def _operator(self, op: Any) -> str:
        code = self.model.operatorCodes[op.opcodeIndex]
        return tflite.enum_names("BuiltinOperator").get(
            max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM"
        )

    def _ends(self, keys: Any, indices: Any) -> dict[str, int]:
        order = [] if indices is None else [int(index) for index in indices]
        if not keys:
            return {_text(self._graph.tensors[index].name): index for index in order}
        places = {index: place for place, index in enumerate(order)}
        return {
            _text(k.name): k.tensorIndex for k in sorted(keys, key=lambda k: places.get(k.tensorIndex, 0))
        }

    def _port(self, name: str, index: int) -> Port:
        tensor = self._graph.tensors[index]
        sizes = next((s for s in (tensor.shapeSignature, tensor.shape) if s is not None and len(s)), ())
        grid = None
        if (
            _type(tensor) in CODE_TYPES
            and (q := tensor.quantization)
            and q.scale is not None
            and len(q.scale) == 1
        ):
            grid = (float(q.scale[0]), 0 if q.zeroPoint is None else int(q.zeroPoint[0]))
        return Port(
            name, tflite.DTYPES.get(_type(tensor)), tuple(int(n) if n >= 0 else None for n in sizes), grid
        )


def _text(name: bytes | None) -> str:
    return (name or b"").decode("utf-8", "backslashreplace")


def _type(tensor: Any) -> str:
    return tflite.enum_names("TensorType").get(tensor.type, "")


def _operands(op: Any) -> list[Any]:
    return [() if ends is None else ends for ends in (op.inputs, op.outputs)]


def _dequantized(tensor: Any, data: Array) -> Array:
    along = [1] * len(tensor.shape)
    along[tensor.quantization.quantizedDimension] = -1
    scale = np.asarray(tensor.quantization.scale, np.float32).reshape(along)
    return np.asarray(data.view(np.int8).reshape(tensor.shape) * scale)


def _buffer(data: Array | None) -> Any:
    buffer = tflite.schema().BufferT()
    buffer.data = data
    return buffer


def _add_tensor(graph: Any, kind: str) -> int:
    tensor = tflite.schema().TensorT()
    tensor.type, tensor.shape = getattr(tflite.schema().TensorType, kind), []
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def _add_constant(model: Any, graph: Any, value: Array) -> int:
    index = _add_tensor(graph, value.dtype.name.upper())
    graph.tensors[index].shape, graph.tensors[index].buffer = list(value.shape), len(model.buffers)
    model.buffers.append(_buffer(np.frombuffer(value.tobytes(), np.uint8)))
    return index


def _add_operator(model: Any, graph: Any, name: str, inputs: list[int], kind: str) -> int:
    schema = tflite.schema()
    code, op = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
    op.opcodeIndex, op.inputs, op.outputs = len(model.operatorCodes), inputs, [_add_tensor(graph, kind)]
    model.operatorCodes.append(code)
    graph.operators.append(op)
    return int(op.outputs[0])


def _packed(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), tflite.FILE_IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError as error:
        raise Unverifiable("a TFLite file over 2 GB cannot be checked layer by layer") from error
    return bytes(builder.Output())
