"""QONNX without `--streamline`: kept as it is, with its channels last, or in standard operators."""

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.infer_shapes import InferShapes

import graphport
from graphport.ops import constant, op
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.expansion import EXPANSIONS
from graphport.ops.qonnx.shapes import SIGNATURES
from support import op_counts, run
from support.quantized import (
    activation,
    annotated,
    assert_executes_alike,
    batch_norm,
    channels,
    conv,
    converted,
    eighths,
    execute,
    feed,
    floats,
    network,
    pool,
    quant,
    thresholds,
    weights,
)

WINDOW = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 1, 0]}


def float_quant(x, **attributes):
    flags = {"has_inf": 0, "has_nan": 1, "has_subnormal": 1, "saturation": 1} | attributes
    return op(kinds.FLOAT_QUANT, x, *map(floats, (0.3, 2, 2, 1, 6)), **flags)


def im2col(x):
    slide = {"kernel_size": [2, 3], "stride": [2, 1], "pad_amount": [1, 0, 0, 2], "dilations": [1, 2]}
    return op(kinds.IM2COL, annotated(x, "INT3"), pad_value=-1, input_shape="(1,4,6,6)", **slide)


def quant_pool(x, **attributes):
    return op(kinds.QUANT_AVG_POOL, quant(x, 1), kernel=3, stride=1, ibits=4, obits=4, signed=1, **attributes)


OPERATORS = {
    "Quant": lambda x: quant(x, channels(0.3, 0.5, 1, 0.11), 3, zero=2, signed=0, narrow=1),
    "IntQuant of one bit": lambda x: quant(x, 0.3, 1, kind=kinds.INT_QUANT),
    "Quant whose bit width has more axes": lambda x: quant(x, bits=np.full((1,) * 5, 4)),
    "BipolarQuant": lambda x: op(kinds.BIPOLAR_QUANT, x, channels(1, 2, 3, 4)),
    "Trunc 1": lambda x: op(kinds.TRUNC, x, *map(floats, (0.1, 1, 8, 5)), rounding_mode="CEIL"),
    "Trunc 2": lambda x: op(
        kinds.TRUNC, x, *map(floats, (0.1, 2, 8, 0.43, 4)), rounding_mode="ROUND", narrow=1
    ),
    "FloatQuant": float_quant,
    "FloatQuant toward zero": lambda x: float_quant(x, rounding_mode="DOWN"),
    "FloatQuant to NaN": lambda x: float_quant(x, saturation=0),
    "FloatQuant to infinity": lambda x: float_quant(x, saturation=0, has_inf=1),
    "MultiThreshold": lambda x: thresholds(x, eighths(4, 5), out_scale=0.3, out_bias=-1.0),
    "MultiThreshold, last": lambda x: thresholds(x, eighths(6, 16), data_layout="NHWC"),
    "MultiThreshold, rank 3": lambda x: thresholds(op("Reshape", x, [4, 6, 6]), eighths(6, 1)),
    "MultiThreshold, computed": lambda x: op(
        kinds.MULTI_THRESHOLD, x, op("Reshape", x, [4, 36]), out_dtype="UINT6", data_layout="NCHW"
    ),
    "XnorPopcountMatMul": lambda x: op(kinds.XNOR_MATMUL, annotated(x, "BINARY"), floats(eighths(6, 3) > 0)),
    "Im2Col": im2col,
    "QuantAvgPool2d": quant_pool,
    "QuantAvgPool2d, last": lambda x: quant_pool(x, data_layout="NHWC"),
    "MaxPoolNHWC": lambda x: op(kinds.MAX_POOL_NHWC, x, **WINDOW),
    "DebugMarker": lambda x: op(kinds.DEBUG_MARKER, x, export_debug_name="probe"),
    "Conv": lambda x: op(kinds.LAST_CONV, x, eighths(4, 2, 3, 3), eighths(4), group=2, **WINDOW),
    "MaxPool": lambda x: op(kinds.LAST_MAX_POOL, x, **WINDOW),
    "BatchNormalization": lambda x: op(kinds.LAST_BATCH_NORM, x, *[np.abs(eighths(6)) + 1] * 4, epsilon=0.5),
}


@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize("name", OPERATORS)
def test_expansion_gives_the_executors_bits_in_the_same_opset(name, opset):
    model = network(OPERATORS[name], opset=opset)
    standard, _ = converted(model, expand_qonnx=True)
    onnx.checker.check_model(standard, full_check=True)
    assert [(entry.domain, entry.version) for entry in standard.opset_import] == [("", opset)]
    np.testing.assert_equal(run(standard, feed(model)), execute(model, feed(model)))


def test_every_operator_has_a_shape_an_expansion_and_a_test():
    tested = {
        f"{node.domain}.{node.op_type}" for build in OPERATORS.values() for node in network(build).graph.node
    }
    assert set(SIGNATURES) == set(EXPANSIONS) == {kind for kind in tested if kind.startswith("qonnx")}


def small_classifier(x):
    x = activation(batch_norm(conv(quant(x), pad=1, scale=floats([0.125, 0.25] * 2).reshape(4, 1, 1, 1))))
    x = pool(activation(op("Add", x, conv(x, pad=1, group=4))))
    return op("Gemm", op("Flatten", x), weights(3, 36), eighths(3), transB=1)


def test_every_quantizer_stays_even_a_twin():
    model = network(lambda x: [small_classifier(x), quant(x)])
    after, _ = converted(model)
    assert op_counts(after) == op_counts(model)
    assert_executes_alike(model, after)


def test_no_rewrite_skips_a_tensor_that_its_annotation_rounds():
    def build(x):
        turned = annotated(op("Transpose", op("Mul", x, 1 - 2**-10)), "INT4")
        return thresholds(op("Transpose", turned), [[1, 2, 3]])

    standard, _ = converted(network(build, (2, 2)), expand_qonnx=True)
    x = floats([[0, 1], [2, 3]])
    np.testing.assert_array_equal(run(standard, {"x": x})["y0"], x)


def test_integer_weights_take_no_scale():
    model = network(
        lambda x: thresholds(
            op("Mul", op("Conv", x, annotated(constant(eighths(4, 4, 1, 1) * 8), "INT5")), 0.3)
        )
    )
    assert op_counts(converted(model)[0]) == op_counts(model)


@pytest.mark.parametrize("domain", ["onnx.brevitas", "finn", "finn.custom_op.general"])
def test_a_raw_export_comes_out_as_finn_loads_it(domain):
    clean = network(small_classifier)
    raw = network(small_classifier)
    raw.ir_version = onnx.IR_VERSION
    del raw.opset_import[1:], raw.graph.value_info[:]
    raw.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "exported_dim_0"
    raw.graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in raw.graph.initializer
    )
    for node in raw.graph.node:
        node.domain = node.domain and domain
    after, _ = converted(raw)
    assert (after.ir_version, len(after.graph.input)) == (10, 1)
    assert_executes_alike(clean, after)


@pytest.mark.parametrize("streamline", [False, True])
def test_channels_last_leaves_one_transpose_at_the_input(streamline):
    model = network(small_classifier)
    after, _ = converted(model, qonnx_channels_last=True, streamline=streamline)
    assert_executes_alike(model, after)
    assert op_counts(after)["Transpose"] == 1
    assert op_counts(after).get("Quant", 0) == (0 if streamline else op_counts(model)["Quant"])
    assert "Gemm" not in op_counts(after)
    windows = [node for node in after.graph.node if node.op_type in ("Conv", "MaxPool", "BatchNormalization")]
    assert {node.domain for node in windows} == {kinds.CHANNELS_LAST}
    assert_executes_alike(model, ModelWrapper(after).transform(InferShapes()).model)


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_channels_last_operator_reads_no_tensor_twice(is_computed):
    def build(x):
        twice = op("ReduceMax", x, [0, 2, 3], keepdims=0) if is_computed else constant(eighths(4))
        return op("BatchNormalization", quant(x), floats([2] * 4), twice, twice, floats([4] * 4), epsilon=0.0)

    model = network(build)
    assert_executes_alike(model, converted(model, qonnx_channels_last=True)[0])


def test_channels_last_io_too_leaves_no_transpose():
    result = graphport.optimize(
        network(small_classifier), qonnx_channels_last=True, io_layout="channels-last"
    )
    assert "Transpose" not in op_counts(result.to_proto())
    assert result.report.verification.status == "verified"


def test_an_input_in_another_layout_keeps_its_promise():
    def build(x):
        x.notes = {"finn_datatype": "UINT4", "tensor_layout": "['N', 'C', 'H', 'W']"}
        return activation(conv(x))

    after, _ = converted(network(build), streamline=True, qonnx_channels_last=True, io_layout="channels-last")
    wrapper = ModelWrapper(after)
    assert (wrapper.get_tensor_datatype("x"), wrapper.get_tensor_layout("x")) == ("UINT4", list("NHWC"))
    assert wrapper.get_tensor_layout("y0") == list("NHWC")


def test_a_tflite_file_holds_the_expansion(tmp_path):
    pytest.importorskip("ai_edge_litert")
    for flag in (False, True):
        report = graphport.convert(network(small_classifier), tmp_path / "net.tflite", streamline=flag).report
        assert report.verification.status == "verified"


def _set(name, value):
    def change(node):
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend(kept if value is None else [*kept, onnx.helper.make_attribute(name, value)])

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("Quant", _set("signed", None), "lacks the attribute 'signed'"),
        ("Quant", _set("rounding_mode", "NEAREST"), "rounding_mode 'NEAREST'"),
        ("Quant", lambda node: node.input.pop(), "has 3 inputs, and needs 4"),
        ("MultiThreshold", _set("data_layout", "NHWC"), "4 rows of thresholds for axis 3"),
        ("MultiThreshold", _set("out_scale", "two"), "out_scale='two'"),
        ("QuantAvgPool2d", _set("kernel", -1), "kernel=-1"),
        ("Im2Col", _set("stride", 2), "stride=2"),
    ],
)
def test_a_malformed_node_is_refused(name, change, message):
    model = network(OPERATORS[name])
    change(model.graph.node[-1])
    with pytest.raises(graphport.InputError, match=message):
        graphport.optimize(model)


def test_a_computed_bit_width_cannot_be_expanded():
    def build(x):
        return op(kinds.QUANT, x, floats(1), floats(0), op("ReduceMax", x, keepdims=0), signed=1, narrow=0)

    with pytest.raises(graphport.InputError, match="cannot be written in standard operators"):
        graphport.optimize(network(build), expand_qonnx=True)


def test_a_layout_annotation_does_not_follow_its_operator_into_another_shape():
    def build(x):
        flat = op("Tanh", op("Reshape", x, [1, 144]))
        flat.notes = {"tensor_layout": "['N', 'C']"}
        return quant(op("Reshape", flat, x.shape))

    after, _ = converted(network(build))
    assert op_counts(after) == {"Tanh": 1, "Quant": 1}
    assert ModelWrapper(after).get_tensor_layout(after.graph.node[0].output[0]) != list("NC")
