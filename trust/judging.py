"""Whether a converted model computes what its source does. It shares nothing with graphport's verifier."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from graphport.api import formats
from graphport.writers.onnx import to_proto

#: A result is right if it is this close, relative to the largest element, by the bytes of its type.
CLOSE = {2: 2e-3, 4: 1e-5, 8: 1e-5}
#: Otherwise it may still differ by this many times what rounding errors of `SHAKE` ulps do to the source.
AMPLIFIED, SHAKE, SHAKEN_RUNS = 4, 8, 12

#: They round nothing, so they are not shaken.
EXACT = frozenset(
    """Abs Ceil Clip Concat Constant ConstantOfShape DepthToSpace Dropout Expand Flatten Floor Gather GatherElements
    GatherND GlobalMaxPool Hardmax Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round ScatterND
    Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()
)

onnxruntime.set_default_logger_severity(4)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def run_onnx(model, feeds):
    """For each feed, the outputs in their order."""
    session = session_of(model)
    return [session.run(None, feed) for feed in feeds]


def run_tflite(content, feeds, names):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    results = []
    for feed in feeds:
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        lite = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        signature = lite.get_signature_runner()
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
        del signature  # LiteRT refuses to run while it lives
        for name, array in feed.items():
            lite.resize_tensor_input(inputs[name]["index"], array.shape, strict=True)
        lite.allocate_tensors()
        for name, array in feed.items():
            if array.size:
                lite.set_tensor(inputs[name]["index"], array.astype(inputs[name]["dtype"]))
        lite.invoke()
        final = {details["index"]: details for details in lite.get_output_details()}
        ends = [final[outputs[name]["index"]] for name in names]
        results.append(
            [
                lite.get_tensor(e["index"]) if all(e["shape"]) else np.zeros(e["shape"], e["dtype"])
                for e in ends
            ]
        )
    return results


def written(result, target):
    """A transformed model as a message, or as the bytes of a TFLite file."""
    if target == "onnx":
        return to_proto(result)
    with tempfile.TemporaryDirectory() as folder:
        formats.write(result, path := Path(folder, "result.tflite"))
        return path.read_bytes()


def error_of(expected, got):
    """The largest difference. It is infinite for another shape, or another number that is not finite."""
    if expected.shape != got.shape:
        return np.inf
    if expected.dtype.kind in "OUS":
        return 0 if np.array_equal(expected, got) else np.inf
    with np.errstate(all="ignore"):
        differs = (expected != got) & ~((expected != expected) & (got != got))
        errors = np.abs(expected.astype(np.float64) - got.astype(np.float64))[differs]
    return max(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(), 1e-300) if errors.size else 0


def allowance(expected, close=CLOSE):
    if expected.dtype.kind != "f":
        return 0
    return close[expected.itemsize] * max(float(np.abs(expected[np.isfinite(expected)]).max(initial=0)), 0.1)


def sensitivity(model, feeds, expected, *, steps=False):
    """For each run and output, how far rounding can move it. With `steps`, a quantizer may be off by one."""
    found = np.zeros((len(feeds), len(model.graph.output)))
    inferred = onnx.shape_inference.infer_shapes(model)
    for seed in range(SHAKEN_RUNS):
        shaken = onnx.ModelProto.FromString(inferred.SerializeToString())
        _shake(shaken.graph, np.random.default_rng(seed), steps, {})
        try:
            runs = run_onnx(shaken, feeds)
        except Exception:  # rounding decides a size, so anything may come of it
            return found + np.inf
        errors = [list(map(error_of, *pair)) for pair in zip(expected, runs, strict=True)]
        found = np.maximum(found, errors)
    return found * AMPLIFIED


def _shake(graph, numbers, steps, types):
    """Give every rounded result an error, relative to each element and to the largest."""
    types = types | {i.name: i.type.tensor_type.elem_type for i in (*graph.value_info, *graph.output)}
    nodes = []

    def add(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"{graph.name}_shake{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def noise(like, size):
        seed = float(numbers.integers(1 << 20))
        return add("RandomUniformLike", like, low=-size, high=size, seed=seed)

    def number(value):
        return add("Constant", value=numpy_helper.from_array(np.float32(value)))

    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _shake(attribute.g, numbers, steps, types)
        if steps and node.op_type == "QuantizeLinear":
            step = add("ReduceMax", node.input[1], keepdims=0)
            node.input[0] = add("Add", node.input[0], add("Mul", noise(node.input[0], 1.0), step))
        nodes.append(node)
        if steps and node.op_type.startswith("QLinear"):
            made, node.output[0] = node.output[0], f"{node.output[0]}_still"
            moved = add("Add", wide := add("Cast", node.output[0], to=1), add("Round", noise(wide, 1.0)))
            add("Cast", add("Clip", moved, number(0), number(255)), to=onnx.TensorProto.UINT8)
            nodes[-1].output[0] = made
        for index, name in enumerate(node.output):
            code = types.get(name)
            if node.op_type in EXACT or code not in (1, 10, 11):
                continue
            size = 2e-3 if code == onnx.TensorProto.FLOAT16 else SHAKE * 1.2e-7
            node.output[index] = f"{name}_still"
            wide = add("Cast", node.output[index], to=1)
            largest = add("Max", add("ReduceMax", add("Abs", wide), keepdims=0), number(0.1))
            add("Cast", add("Add", wide, add("Mul", noise(wide, size), largest)), to=code)
            nodes[-1].output[0] = name
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)
