"""Models with symmetric 16-bit activations run on int16 kernels, close to ONNX Runtime's answer."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from graphport.formats import tflite
from support import feeds_for, parse, run
from support.lite import Lite

IMAGE = "float[1,4,6,6] x"
#: The inputs and the nodes of a graph, and by how many steps its kernel may be off.
CASES = {
    "conv": (f"{IMAGE}, float[8,4,3,3] W, float[8] B", "y = Conv<pads=[1,1,1,1]>(x, W, B)", 2),
    "long conv": ("float[1,256,3,3] x, float[4,256,3,3] W", "y = Conv(x, W)", 2),
    "grouped": (f"{IMAGE}, float[8,2,3,3] W", "y = Conv<group=2>(x, W)", 2),
    "depthwise": (f"{IMAGE}, float[4,1,3,3] W", "t = Conv<group=4>(x, W) y = Relu(t)", 2),
    "transposed": (f"{IMAGE}, float[4,4,3,3] W, float[4] B", "y = ConvTranspose<strides=[2,2]>(x, W, B)", 2),
    "dense": ("float[3,16] x, float[5,16] W, float[5] B", "y = Gemm<transB=1>(x, W, B)", 2),
    "long dense": ("float[1,3,4096] x, float[4096,5] W", "y = MatMul(x, W)", 2),
    "dense and bias": ("float[1,3,16] x, float[16,5] W, float[5] B", "t = MatMul(x, W) y = Add(t, B)", 3),
    "product": ("float[2,3,8] x, float[2,8,5] u", "y = MatMul(x, u)", 2),
    "add": (f"{IMAGE}, float[1,4,1,1] u", "y = Add(x, u)", 2),
    "sub": (f"{IMAGE}, float[1,4,6,6] u", "y = Sub(x, u)", 2),
    "mul": (f"{IMAGE}, float[1,4,1,1] u", "y = Mul(x, u)", 2),
    "max": (f"{IMAGE}", "t = Relu(x) y = MaxPool<kernel_shape=[2,2]>(t)", 1),
    "average": (IMAGE, "y = AveragePool<kernel_shape=[2,2]>(x)", 2),
    "global": (IMAGE, "y = GlobalAveragePool(x)", 2),
    "sum": (IMAGE, "a = Constant<value_ints=[1]>() y = ReduceSum(x, a)", 2),
    "largest": (IMAGE, "a = Constant<value_ints=[1]>() y = ReduceMax(x, a)", 2),
    "sigmoid": (IMAGE, "y = Sigmoid(x)", 8),
    "tanh": (IMAGE, "y = Tanh(x)", 8),
    "softmax": (IMAGE, "y = Softmax(x)", 32),
    "gelu": (IMAGE, "y = Gelu(x)", 4),
    "leaky": (IMAGE, "y = LeakyRelu<alpha=0.1>(x)", 2),
    "concat": (f"{IMAGE}, float[1,2,6,6] u", "y = Concat<axis=1>(x, u)", 2),
    "pad": (IMAGE, "p = Constant<value_ints=[0,0,1,1,0,0,2,2]>() y = Pad(x, p)", 1),
    "mirror": (IMAGE, 'p = Constant<value_ints=[0,0,1,1,0,0,2,2]>() y = Pad<mode="reflect">(x, p)', 1),
    "split": (IMAGE, "a, b = Split<axis=1, num_outputs=2>(x) y = Sub(a, b)", 2),
    "gather": (IMAGE, "i = Constant<value_ints=[3,0,1]>() y = Gather<axis=2>(x, i)", 1),
    "nearest": (IMAGE, "s = Constant<value_floats=[1.,1.,2.,2.]>() y = Resize(x, , s)", 1),
    "linear": (IMAGE, 's = Constant<value_floats=[1.,1.,2.,2.]>() y = Resize<mode="linear">(x, , s)', 2),
    "expand": ("float[1,4] x", "s = Constant<value_ints=[3,4]>() y = Expand(x, s)", 1),
}


def in_16_bits(inputs, nodes, folder, activation_type=QuantType.QInt16, symmetric=True):
    model = onnx.shape_inference.infer_shapes(parse(f"g ({inputs}) => (float y) {{ {nodes} }}", 21))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = iter([feeds_for(model, seed) for seed in range(4)])

    class Samples(CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    onnx.save(model, folder / "float.onnx")
    quantize_static(
        folder / "float.onnx",
        folder / "int16.onnx",
        Samples(),
        per_channel=True,
        activation_type=activation_type,
        op_types_to_quantize=[node.op_type for node in model.graph.node if node.op_type != "Constant"],
        extra_options={"ActivationSymmetric": symmetric, "ForceQuantizeNoInputCheck": True},
    )
    return onnx.load(folder / "int16.onnx")


def assert_near(lite, model, steps):
    last = next(node for node in model.graph.node if node.output[0] == "y")
    step = next(onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name == last.input[1])
    for seed, size in ((0, 1), (9, 1), (10, 30)):  # the last saturates
        feeds = {name: array * np.float32(size) for name, array in feeds_for(model, seed).items()}
        lite.assert_gives(run(model, feeds), feeds, tolerance=0, absolute=(steps + 0.1) * step)


@pytest.mark.parametrize("name", CASES)
def test_operator_runs_in_int16(name, tmp_path):
    inputs, nodes, steps = CASES[name]
    model = in_16_bits(inputs, nodes, tmp_path)
    lite = Lite(model)
    assert lite.types["FLOAT32"] == 1, lite.counts
    assert_near(lite, model, steps)


def test_symmetric_uint16_becomes_int16(tmp_path):
    model = in_16_bits(*CASES["conv"][:2], tmp_path, QuantType.QUInt16)
    lite = Lite(model)
    assert lite.types["FLOAT32"] == 1, lite.counts
    assert_near(lite, model, 2)


@pytest.mark.parametrize("dtype", [QuantType.QInt16, QuantType.QUInt16])
def test_another_zero_point_computes_in_float(dtype, tmp_path):
    model = in_16_bits(*CASES["conv"][:2], tmp_path, dtype, symmetric=False)
    assert_near(Lite(model), model, 1)


@pytest.mark.parametrize(
    ("inputs", "nodes", "biases"),
    [
        (*CASES["dense"][:2], ["INT32"]),
        (*CASES["long dense"][:2], ["INT64"]),
        ("float[1,3,16] x, float[16,5] W", "y = MatMul(x, W)", []),
    ],
)
def test_the_bias_asks_for_sums_of_64_bits_only_where_32_could_overflow(inputs, nodes, biases, tmp_path):
    lite = Lite(in_16_bits(inputs, nodes, tmp_path))
    (layer,) = (op for op in lite.main.operators if lite.name_of(op) == "FULLY_CONNECTED")
    names = tflite.enum_names("TensorType")
    assert [names[lite.main.tensors[i].type] for i in layer.inputs[2:] if i >= 0] == biases
