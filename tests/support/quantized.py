"""Small quantized networks, and the qonnx package's executor as the judge of what they compute.

All constants are small multiples of powers of two. So float32 arithmetic on them is exact in any order, values
fall on thresholds all the time, and a right result equals its source to the bit.
"""

import warnings

import numpy as np
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.graph import Graph, Model
from graphport.ops import constant, op, placeholder
from graphport.ops.qonnx import kinds
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from graphport.targets.onnx.writer import to_proto

IMAGE = (1, 4, 6, 6)


def floats(values):
    return np.asarray(values, np.float32)


def channels(*values, rank=4):
    return floats(values).reshape(1, -1, *[1] * (rank - 2))


def eighths(*shape, seed=0, spread=8):
    return floats(np.random.default_rng([seed, *shape]).integers(-spread, spread + 1, shape) / 8)


def quant(x, scale=0.5, bits=4, *, zero=0, signed=1, narrow=0, mode="ROUND", kind=kinds.QUANT):
    scale = scale if hasattr(scale, "facts") else floats(scale)
    return op(kind, x, scale, floats(zero), floats(bits), signed=signed, narrow=narrow, rounding_mode=mode)


def activation(x, scale=0.5, bits=4):
    return quant(op("Relu", x), scale, bits, signed=0)


def weights(*shape, scale=0.125, narrow=1, seed=0):
    return quant(constant(eighths(*shape, seed=seed)), scale, narrow=narrow)


def conv(x, out=4, kernel=3, *, pad=0, group=1, bias=None, seed=0, **quantizer):
    kernels = weights(out, x.size(1) // group, *[kernel] * (x.rank - 2), seed=seed, **quantizer)
    return op("Conv", x, kernels, bias, pads=[pad] * 2 * (x.rank - 2), group=group)


def dense(x, out=4, seed=0):
    return op("MatMul", x, weights(x.size(-1), out, seed=seed))


def batch_norm(x, *factors):
    count = x.size(1)
    scale = np.resize(floats(factors or (1, -2, 0.5, -1)), count)
    return op(
        "BatchNormalization",
        x,
        scale,
        eighths(count),
        eighths(count, seed=1),
        floats([4] * count),
        epsilon=0.0,
    )


def pool(x, kind="MaxPool", size=2, **attributes):
    return op(kind, x, **{"kernel_shape": [size] * 2, "strides": [size] * 2, **attributes})


def thresholds(x, table=((-1, 0, 1),), **attributes):
    return op(kinds.MULTI_THRESHOLD, x, floats(table), **{"out_dtype": "UINT2", **attributes})


def annotated(value, datatype):
    value.notes = {"finn_datatype": datatype}
    return value


def model_of(inputs, outputs, opset=13):
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    model = Model(Graph(inputs, outputs), tuple(f"y{index}" for index in range(len(outputs))), {"": opset})
    if any(node.kind == kinds.TRUNC and len(node.inputs) == 6 for node in model.nodes()):
        model.opsets[kinds.GENERAL] = 2
    if any(node.domain == kinds.CHANNELS_LAST for node in model.nodes()):
        model.opsets[kinds.CHANNELS_LAST] = opset
    return to_proto(model)


def network(build, shape=IMAGE, opset=13):
    """The message for what `build` makes of one input."""
    x = placeholder("x", np.float32, shape)
    return model_of([x], build(x), opset)


def feed(model, seed=0):
    """Eighths, or values of the input's datatype."""
    info = model.graph.input[0]
    shape = [dim.dim_value or 2 for dim in info.type.tensor_type.shape.dim]
    datatype = ModelWrapper(model, make_deepcopy=True).get_tensor_datatype(info.name)
    if not datatype.is_integer():
        return {info.name: eighths(*shape, seed=seed + 100, spread=36)}
    allowed = [n for n in range(int(datatype.min()), int(datatype.max()) + 1) if datatype.allowed(n)]
    return {info.name: floats(np.random.default_rng(seed).choice(allowed, shape))}


def execute(model, feeds):
    """The outputs by qonnx's executor, which here also fails on a false datatype or shape."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(can't be represented|shapes disagree)")
        return execute_onnx(ModelWrapper(model, make_deepcopy=True), feeds)


def assert_executes_alike(before, after, *, feeds=None, tolerance=0):
    feeds = feeds or feed(before)
    expected, got = execute(before, feeds), execute(after, feeds)
    assert list(got) == list(expected)
    for name, array in expected.items():
        assert got[name].shape == array.shape
        np.testing.assert_allclose(got[name], array, rtol=tolerance, atol=tolerance, err_msg=name)


def converted(model, **options):
    """The result and the journal of a conversion."""
    chosen, journal = Options(**options), Journal()
    return to_proto(transform(from_proto(model, chosen), chosen, journal=journal)), journal


def streamlined(model, *, tolerance=0, **options):
    """The streamlined message, once it gave the same outputs."""
    after, _ = converted(model, streamline=True, **options)
    assert_executes_alike(model, after, tolerance=tolerance)
    return after


def datatypes(model):
    """The datatype of each node's first output, by operator."""
    wrapper, found = ModelWrapper(model, make_deepcopy=True), {}
    for node in model.graph.node:
        found.setdefault(node.op_type, []).append(wrapper.get_tensor_datatype(node.output[0]).name)
    return found
