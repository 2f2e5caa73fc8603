"""Changes to an unpacked TFLite model that make it fit for comparison: fixed draws, and float arithmetic."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphport.formats import tflite
from graphport.verify.outline import stream
from graphport.verify.subject import Array, Unverifiable

RANDOM = frozenset({"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"})

# Given int8 weights and float data, these quantize the data anew in every call ("dynamic range").
HYBRID = frozenset(
    """BATCH_MATMUL BIDIRECTIONAL_SEQUENCE_LSTM CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LSTM RNN SVDF
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN""".split()
)
FIRST_BIAS_PLACE = 2  # among a layer's operands; integers before it are a shape


def operator_of(model: Any, op: Any) -> str:
    """The name of an operator's builtin."""
    code = model.operatorCodes[op.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return tflite.enum_names("BuiltinOperator").get(number, "CUSTOM")


def type_of(tensor: Any) -> str:
    """The name of a tensor's element type."""
    return tflite.enum_names("TensorType").get(tensor.type, "")


def scales_of(tensor: Any) -> Array:
    """The steps of a quantized tensor: one, or one for each channel. Any other tensor has none."""
    scales = tensor.quantization and tensor.quantization.scale
    return np.asarray(() if scales is None else scales, np.float32)


def blocks_of(tensor: Any) -> Any:
    """The table that describes a tensor's blocks, if it has a scale for each."""
    details = tensor.quantization and tensor.quantization.details
    return details if hasattr(details, "blockSize") else None


def zero_points_of(tensor: Any) -> Array:
    """The integers that stand for 0 in a quantized tensor."""
    zeros = tensor.quantization.zeroPoint
    return np.asarray([0] if zeros is None or not len(zeros) else zeros)


def editable_copy(model: Any) -> Any:
    """A copy whose lists and operators can be changed. It has no signatures, which edits would make wrong."""
    model = copy.copy(model)
    model.signatureDefs = None
    model.operatorCodes, model.buffers = list(model.operatorCodes or ()), list(model.buffers)
    model.subgraphs = [copy.copy(graph) for graph in model.subgraphs]
    for graph in model.subgraphs:
        graph.tensors = list(graph.tensors)
        graph.operators = [copy.copy(op) for op in graph.operators or ()]
    return model


def packed(model: Any) -> bytes:
    """The model as a file's contents."""
    import flatbuffers

    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), tflite.FILE_IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError as error:
        raise Unverifiable("a TFLite file over 2 GB cannot be checked layer by layer") from error
    return bytes(builder.Output())


class _Builder:
    """Appends to one subgraph. Tensors are their indices."""

    def __init__(self, model: Any, graph: Any) -> None:
        self._model, self._graph = model, graph

    def tensor(self, kind: str, shape: Sequence[int] = (), buffer: int = 0) -> int:
        tensor = tflite.schema().TensorT()
        tensor.type = getattr(tflite.schema().TensorType, kind)
        tensor.shape, tensor.buffer = list(shape), buffer
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def constant(self, value: Array) -> int:
        buffer = tflite.schema().BufferT()
        buffer.data = np.frombuffer(value.tobytes(), np.uint8)
        self._model.buffers.append(buffer)
        return self.tensor(value.dtype.name.upper(), value.shape, len(self._model.buffers) - 1)

    def add(self, name: str, inputs: list[int], kind: str) -> int:
        schema = tflite.schema()
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        op.opcodeIndex, op.inputs, op.outputs = len(self._model.operatorCodes), inputs, [self.tensor(kind)]
        self._model.operatorCodes.append(code)
        self._graph.operators.append(op)
        return int(op.outputs[0])

    def stored(self, index: int) -> Array | None:
        """The contents of a dense constant."""
        tensor = self._graph.tensors[index]
        data = self._model.buffers[tensor.buffer].data
        if data is None or not len(data) or tensor.sparsity:
            return None
        if type_of(tensor) == "INT4":  # two to a byte, the first in its low half
            packed_codes = np.asarray(data, np.uint8)
            halves = np.stack([packed_codes << 4, packed_codes], axis=1).view(np.int8) >> 4
            return np.asarray(halves.ravel()[: np.prod(tensor.shape)].reshape(tensor.shape))
        contents = np.asarray(data, np.uint8).view(tflite.DTYPES[type_of(tensor)])
        return contents.reshape(() if tensor.shape is None else tensor.shape)

    def in_float(self, index: int) -> int:
        """The real numbers that a quantized tensor stands for."""
        if (codes := self.stored(index)) is None:
            return self.add("DEQUANTIZE", [index], "FLOAT32")
        tensor = self._graph.tensors[index]
        if (blocks := blocks_of(tensor)) and (halves := self.stored(blocks.scales)) is not None:
            return self.constant(
                codes * halves.astype(np.float32).reshape(len(codes), -1).repeat(blocks.blockSize, 1)
            )
        along = [-1 if axis == tensor.quantization.quantizedDimension else 1 for axis in range(codes.ndim)]
        steps = (codes - zero_points_of(tensor).reshape(along)).astype(np.float32)
        return self.constant(np.asarray(steps * scales_of(tensor).reshape(along)))


def fix_draws(model: Any, streams: Sequence[int]) -> None:
    """Make each random operator read a fixed stream, as `onnx_edits.fix_draws` does."""
    numbers = iter(streams)
    for graph in model.subgraphs:
        build = _Builder(model, graph)
        operators, graph.operators = graph.operators, []
        for op in operators:
            if (name := operator_of(model, op)) not in RANDOM:
                graph.operators.append(op)
                continue
            table = stream(next(numbers), normal="NORMAL" in name)
            zero, one, length = (build.constant(np.array(n, np.int32)) for n in (0, 1, len(table)))
            shape = build.add("CAST", [op.inputs[0]], "INT32")
            size = build.add("REDUCE_PROD", [shape, zero], "INT32")
            places = build.add("RANGE", [zero, size, one], "INT32")
            places = build.add("FLOOR_MOD", [places, length], "INT32")
            draws = build.add("GATHER", [build.constant(table), places], "FLOAT32")
            build.add("RESHAPE", [draws, shape], "FLOAT32")
            graph.operators[-1].outputs = op.outputs


def widen_hybrid_weights(model: Any) -> bool:
    """Give dynamic-range operators their weights in float. True if there are any."""
    found = False
    for graph in model.subgraphs:
        build = _Builder(model, graph)
        for op in graph.operators or ():
            if operator_of(model, op) not in HYBRID or type_of(graph.tensors[op.outputs[0]]) != "FLOAT32":
                continue
            op.inputs = list(op.inputs)
            for place, index in enumerate(op.inputs):
                tensor = graph.tensors[index]
                is_quantized = type_of(tensor) in ("INT8", "INT4") and (
                    scales_of(tensor).size or blocks_of(tensor)
                )
                if index >= 0 and is_quantized and build.stored(index) is not None:
                    op.inputs[place], found = build.in_float(index), True
    return found


def add_float_copy(model: Any, op: Any) -> int:
    """Repeat an 8-bit operator of the first subgraph in float, on the same operands. Gives the new result."""
    graph, repeated = model.subgraphs[0], copy.copy(op)
    build = _Builder(model, graph)
    repeated.inputs, product = list(op.inputs), np.ones(1, np.float32)
    for place, index in enumerate(op.inputs):
        if index >= 0 and type_of(graph.tensors[index]) in ("INT8", "UINT8"):
            repeated.inputs[place] = build.in_float(index)
            product = product * scales_of(graph.tensors[index])
        elif index >= 0 and place >= FIRST_BIAS_PLACE and (bias := build.stored(index)) is not None:
            # The kernel adds it to the products as it is, whatever scale the file gives it.
            repeated.inputs[place] = build.constant(bias.astype(np.float32) * product)
    repeated.outputs = [result := build.tensor("FLOAT32")]
    graph.operators.append(repeated)
    return result
