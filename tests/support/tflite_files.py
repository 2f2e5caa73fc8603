"""Small TFLite files put together by hand, with LiteRT as the judge of what they compute."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.readers.tflite import read
from support.models import run, to_proto


class File:
    """`main` is the first subgraph. `feeds` collects the arrays that its inputs were made from."""

    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.feeds = {}
        self.main = self.subgraph()

    def subgraph(self):
        return Subgraph(self)

    def signature(self, key, graph, inputs, outputs):
        interface = ([schema.TensorMapT(*pair) for pair in named.items()] for named in (inputs, outputs))
        self.model.signatureDefs = [
            *(self.model.signatureDefs or []),
            schema.SignatureDefT(*interface, key, graph.index),
        ]

    def save(self, folder, name="model.tflite"):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / name).write_bytes(builder.Output())
        return folder / name


class Subgraph:
    """Tensors are their indices. `quantized` is (scale, zero point) or (scales, zero points, axis)."""

    def __init__(self, file):
        self.file, self.index = file, len(file.model.subgraphs)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        file.model.subgraphs.append(self.graph)

    def tensor(self, dtype=np.float32, shape=(), quantized=None, **fields):
        code = getattr(schema.TensorType, dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper())
        tensor = schema.TensorT(
            **{"shape": list(shape), "type": code, "name": f"t{len(self.graph.tensors)}", **fields}
        )
        if quantized:
            scale, zero = np.broadcast_arrays(np.ravel(quantized[0]), quantized[1])
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=zero.tolist()
            )
            tensor.quantization.quantizedDimension = quantized[2] if len(quantized) > 2 else 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, array, quantized=None, **fields):
        self.graph.inputs.append(index := self.tensor(array.dtype, array.shape, quantized, **fields))
        if self.index == 0:
            self.file.feeds[self.graph.tensors[index].name] = array
        return index

    def constant(self, contents, quantized=None, **fields):
        """Python's integers become int32, and its floats float32."""
        array = np.asarray(contents)
        if not isinstance(contents, np.ndarray | np.generic):
            array = array.astype({"i": np.int32, "f": np.float32, "b": bool}[array.dtype.kind])
        buffers = self.file.model.buffers
        buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        fields = {"dtype": array.dtype, "shape": array.shape, "buffer": len(buffers) - 1, **fields}
        return self.tensor(quantized=quantized, **fields)

    def add(self, kind, inputs, outputs=None, options=None, custom=None):
        """One operator, whose result is one float32 unless `outputs` are given. An input of -1 is left out."""
        outputs = [self.tensor()] if outputs is None else outputs
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        codes = self.file.model.operatorCodes
        name = kind if number == schema.BuiltinOperator.CUSTOM else None
        codes.append(schema.OperatorCodeT(min(number, 127), name, 2 if kind == "BROADCAST_TO" else 1, number))
        operator = schema.OperatorT(len(codes) - 1, inputs, outputs, customOptions=custom and list(custom))
        if options is not None:
            table = type(options).__name__.removesuffix("T")
            union = "" if hasattr(schema.BuiltinOptions, table) else "2"
            setattr(operator, f"builtinOptions{union}", options)
            setattr(
                operator,
                f"builtinOptions{union}Type",
                getattr(getattr(schema, f"BuiltinOptions{union}"), table),
            )
        self.graph.operators.append(operator)
        return outputs[0] if len(outputs) == 1 else outputs

    def output(self, *tensors):
        self.graph.outputs += tensors


def interpreter(path, *, delegated=False):
    kernels = OpResolverType.AUTO if delegated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(str(path), experimental_op_resolver_type=kernels, num_threads=1)


def invoke(lite, feeds):
    """The outputs in order, for feeds in order."""
    for detail, array in zip(lite.get_input_details(), feeds.values(), strict=True):
        if tuple(detail["shape"]) != array.shape:
            lite.resize_tensor_input(detail["index"], array.shape)
    lite.allocate_tensors()
    for detail, array in zip(lite.get_input_details(), feeds.values(), strict=True):
        lite.set_tensor(detail["index"], array)
    lite.invoke()
    return [lite.get_tensor(detail["index"]) for detail in lite.get_output_details()]


def converted(path, **options):
    chosen = Options(**options)
    proto = to_proto(transform(read(path, chosen), chosen))
    onnx.checker.check_model(proto, full_check=True)
    return proto


def assert_agrees(file, folder, *, feeds=None, steps=0, error=1e-5, delegated=False, **options):
    """Convert the file and run both. Floats may be off by `error` of the largest, integers by `steps`."""
    path, feeds = file.save(folder), feeds or file.feeds
    expected = invoke(interpreter(path, delegated=delegated), feeds)
    proto = converted(path, **options)
    for got, wanted in zip(run(proto, feeds).values(), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        allowed = error * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else steps
        np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol=0, atol=allowed)
    return proto
