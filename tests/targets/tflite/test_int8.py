"""Quantized ONNX models become integer TFLite files that stay within a step of ONNX Runtime's answer."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import graphport
from graphport.errors import InputError
from support import feeds_for, parse, run
from support.lite import Lite
from support.quantized import network, quant

NETWORK = """
g (float[1,3,12,12] x, float[8,3,3,3] W, float[8] B, float[8,1,3,3] D, float[8,8,1,1] E, float[16,4,2,2] U,
   float[5,4] F, float[5] C) => (float[1,5] y) {
    a = Conv <pads=[1,1,1,1], strides=[2,2]> (x, W, B)
    b = Relu(a)
    c = Conv <pads=[1,1,1,1], group=8> (b, D)
    d = Conv(b, E, B)
    e = Add(c, d)
    f = Concat <axis=1> (e, b)
    h = MaxPool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (f)
    i = ConvTranspose <strides=[2,2]> (h, U)
    j = GlobalAveragePool(i)
    k = Flatten(j)
    y = Gemm <transB=1> (k, F, C)
}"""


def quantized(text, folder, **settings):
    model = parse(text)
    feeds = iter([feeds_for(model, seed) for seed in range(4)])

    class Samples(CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    onnx.save(model, folder / "float.onnx")
    quantize_static(folder / "float.onnx", folder / "int8.onnx", Samples(), **settings)
    return onnx.load(folder / "int8.onnx")


def parameters(lite):
    tables = [tensor.quantization for tensor in lite.main.tensors if tensor.quantization]
    return [(tuple(table.scale), tuple(table.zeroPoint)) for table in tables]


def float_operators(lite):
    operators = [op for op in lite.main.operators if lite.main.tensors[op.outputs[0]].type == 0]
    return [lite.name_of(operator) for operator in operators]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"per_channel": True},
        {"per_channel": True, "activation_type": QuantType.QUInt8},
        {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
        {"extra_options": {"WeightSymmetric": False}},
        {"extra_options": {"AddQDQPairToWeight": True, "ActivationSymmetric": True}},
    ],
    ids=str,
)
def test_no_float_between_input_and_output(settings, tmp_path):
    lite = Lite(quantized(NETWORK, tmp_path, **settings))
    # One rounding difference spreads through the layers, so the verifier compares them one by one.
    graphport.convert(tmp_path / "int8.onnx", tmp_path / "int8.tflite", require_verified=True)
    assert float_operators(lite) == ["DEQUANTIZE"]
    assert lite.counts["TRANSPOSE"] == 1


def test_scales_and_zero_points_are_the_source_s(tmp_path):
    model = quantized(NETWORK, tmp_path, per_channel=True)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor).ravel() for tensor in model.graph.initializer}
    found = parameters(Lite(model))
    for name in ("x", "W", "D", "E", "F", "e", "y"):
        assert (tuple(stored[f"{name}_scale"]), tuple(stored[f"{name}_zero_point"])) in found


def test_quantized_operators_of_the_older_format(tmp_path):
    text = "g (float[1,3,6,6] x, float[4,3,3,3] W, float[4] B) => (float[1,4,4,4] y) { y = Conv(x, W, B) }"
    model = quantized(text, tmp_path, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    assert float_operators(Lite(model).checked(tolerance=0.01)) == ["DEQUANTIZE"]


def between_quantizers(body, step, zero):
    return f"""g (float[1,8,4,4] x, float[4] S, float[4] B) => (float[?,?,?,?] y)
        <float s = {{0.05}}, int8 z = {{3}}, float t = {{{step}}}, int8 u = {{{zero}}},
         float three = {{3}}, float six = {{6}}, float low = {{-0.7}}, float[4] twice = {{1, 1, 2, 2}}> {{
        q = QuantizeLinear(x, s, z)
        a = DequantizeLinear(q, s, z)
        {body}
        r = QuantizeLinear(b, t, u)
        y = DequantizeLinear(r, t, u)
    }}"""


@pytest.mark.parametrize(
    ("body", "step", "zero"),
    [
        ("c = Mul(a, S)\nb = Add(c, B)", 0.1, 0),
        ("b = HardSigmoid(a)", 1 / 255, -128),
        ("b = HardSigmoid(a)", 0.01, 5),
        ("b = HardSwish(a)", 0.03, -100),
        ("b = Sigmoid(a)", 1 / 255, -128),
        ("b = Tanh(a)", 0.008, 0),
        ("b = Softmax <axis=1> (a)", 1 / 255, -128),
        ("b = Div(a, six)", 0.01, 0),
        ("b = Sub(three, a)", 0.06, -40),
        ("b = Clip(a, low, three)", 0.04, 0),
        ("b = LeakyRelu(a)", 0.03, -120),
        ("b = Mul(a, a)", 0.2, -128),
        ("b = MatMul(a, a)", 0.4, 0),
        ("b = AveragePool <kernel_shape=[2,2]> (a)", 0.04, 0),
        ('b = Resize(a, "", twice)', 0.05, 3),
        ('b = Resize <mode="linear"> (a, "", twice)', 0.05, 3),
    ],
)
def test_operator_runs_on_integers_within_a_step(body, step, zero):
    lite = Lite(between_quantizers(body, step, zero))
    assert float_operators(lite) == ["DEQUANTIZE"]
    feeds = feeds_for(lite.source)
    for xnnpack in (False, True):
        assert (
            np.abs(lite.run(feeds, xnnpack=xnnpack)["y"] - run(lite.source, feeds)["y"]).max() < 1.01 * step
        )


@pytest.mark.parametrize(("body", "step"), [("b = Sin(a)", 0.01), ("b = Sigmoid(a)", 0.0005)])
def test_operator_without_a_fitting_kernel_stays_float_and_is_named(body, step):
    lite = Lite(between_quantizers(body, step, -128)).checked(tolerance=0.01)
    assert len(float_operators(lite)) == 3
    assert any("compute in float" in warning for warning in lite.warnings)


def test_integers_that_are_read_with_two_scales():
    Lite(between_quantizers("c = DequantizeLinear(q, t, u)\nb = Sub(a, c)", 0.237, 7)).checked(tolerance=0.01)


@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_io_type_drops_the_quantizers_at_inputs_and_outputs(io_type, tmp_path):
    model = quantized(NETWORK, tmp_path)
    lite, feeds = Lite(model, io_type=io_type), feeds_for(model)
    assert "FLOAT32" not in lite.types
    x, y = (lite.main.tensors[indices[0]].quantization for indices in (lite.main.inputs, lite.main.outputs))
    limits = np.iinfo(io_type)
    levels = np.clip(np.rint(feeds["x"] / x.scale[0]) + x.zeroPoint[0], limits.min, limits.max)
    got = lite.run({"x": levels.astype(io_type)})["y"]
    assert got.dtype == io_type
    np.testing.assert_allclose((got - y.zeroPoint) * y.scale, Lite(model).run(feeds)["y"], rtol=1e-6)


def test_io_type_changes_the_sign_of_integer_inputs_and_outputs():
    text = """g (int8[n,m,2] x) => (int8[?,?] y) <float s = {0.05}, int8 z = {3}, int64[2] flat = {0,-1}> {
        a = DequantizeLinear(x, s, z)
        b = Add(a, a)
        c = QuantizeLinear(b, s, z)
        y = Reshape(c, flat)
    }"""
    x = np.arange(-128, 128).reshape(4, 32, 2)
    signed = Lite(text).checked({"x": x.astype(np.int8)}).run({"x": x.astype(np.int8)})["y"]
    unsigned = Lite(text, io_type="uint8").run({"x": (x + 128).astype(np.uint8)})["y"]
    np.testing.assert_array_equal(unsigned.astype(int) - 128, signed)


def test_io_type_is_refused_for_a_float_model():
    with pytest.raises(InputError, match="--io-type int8 needs a model with quantizers"):
        Lite(NETWORK, io_type="int8")


@pytest.mark.parametrize(("given", "integers"), [("int8", "Identity(x)"), ("int32", "Cast <to=3> (x)")])
def test_an_integer_output_states_its_scale_whatever_made_it(given, integers):
    text = f"""g ({given}[3] x) => (float[3] y) <float step = {{0.5}}, int8 zero = {{1}}> {{
        q = {integers}
        y = DequantizeLinear(q, step, zero) }}"""
    lite = Lite(text, io_type="int8")
    stated = lite.main.tensors[lite.main.outputs[0]].quantization
    assert (list(stated.scale), list(stated.zeroPoint)) == ([0.5], [1])
    assert lite.run({"x": np.array([1, -2, 9], given)}, xnnpack=True)["y"].tolist() == [1, -2, 9]


def test_a_qonnx_quantizer_is_expanded():
    lite = Lite(network(lambda x: [quant(x)], (4,)))
    x = np.float32([0.3, -1.1, 9, -9])
    (y,) = lite.run({"x": x}).values()
    assert y.tolist() == [0.5, -1, 3.5, -4]
