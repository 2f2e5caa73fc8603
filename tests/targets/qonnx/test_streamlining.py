"""What `--streamline` leaves of small networks, also with their inner tensors forked."""

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper

import graphport
from graphport.api.options import Options
from graphport.ops import branch, constant, multi, op, placeholder
from graphport.ops.qonnx import kinds
from graphport.readers.onnx import from_proto
from graphport.targets.qonnx.expanding import runnable
from graphport.targets.qonnx.stages import CHANNELS_FIRST, TIDY_FOR_FINN
from graphport.targets.qonnx.streamlining import LAST_GROUP
from support import assert_same, op_counts, to_proto
from support.quantized import (
    IMAGE,
    activation,
    annotated,
    assert_executes_alike,
    batch_norm,
    channels,
    conv,
    converted,
    datatypes,
    dense,
    eighths,
    feed,
    floats,
    model_of,
    network,
    pool,
    quant,
    streamlined,
    thresholds,
    weights,
)

UNEVEN = channels(0.25, 0.5, 1, 0.5)
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def last(x):
    """A quantizer whose scale is 1, so that it adds no Mul to what a test counts."""
    return activation(x, 1)


def residual(x):
    x = activation(x)
    return last(op("Add", x, activation(batch_norm(conv(x, pad=1)))))


def truncated(x, version=2):
    means = pool(activation(x), "AveragePool")
    if version == 1:
        return op(kinds.TRUNC, op("Mul", means, 4), *map(floats, (0.5, 0, 6, 4)), rounding_mode="FLOOR")
    return op(kinds.TRUNC, means, *map(floats, (0.125, 0, 6, 0.5, 4)), rounding_mode="FLOOR", signed=0)


def attention(x):
    heads = op("Reshape", quant(dense(quant(x), 6)), [4, 6, 6])
    return last(op("MatMul", heads, op("Transpose", heads, perm=(0, 2, 1))))


def between_transposes(x):
    pooled = pool(activation(op("Transpose", x, perm=TO_FIRST), 1))
    return op("Transpose", pooled, perm=TO_LAST)


def wrapped_norm(x):
    sums = op("Unsqueeze", dense(quant(op("Flatten", x))), [2])
    return last(op("Squeeze", batch_norm(sums), [2]))


def embedding(x):
    return last(op("Add", op("Gather", weights(4, 6), op("ArgMax", quant(x), axis=1, keepdims=0)), 0.5))


def already_last(x):
    return last(op(kinds.LAST_CONV, quant(x), weights(4, 1, 1, 6), kernel_shape=[1, 1]))


#: A network, and the operators that are left besides MultiThreshold.
NETWORKS = {
    "residual": (residual, "Conv Add"),
    "float bias": (lambda x: last(batch_norm(conv(quant(x), bias=eighths(4)))), "Conv"),
    "quantized bias": (lambda x: last(conv(quant(x), bias=weights(4))), "Conv"),
    "depthwise": (lambda x: last(conv(activation(x, UNEVEN), 8, group=4)), "Conv"),
    "uneven scale before Conv": (lambda x: last(conv(activation(x, UNEVEN))), "Mul Conv"),
    "scale by input channel": (lambda x: last(conv(quant(x), scale=UNEVEN / 4)), "Mul Conv"),
    "transposed": (
        lambda x: last(batch_norm(op("ConvTranspose", quant(x), weights(4, 2, 2, 2), group=2))),
        "ConvTranspose",
    ),
    "offset before Conv": (lambda x: last(conv(op("Add", quant(x), UNEVEN))), "Conv"),
    "offset before padded Conv": (lambda x: last(conv(op("Add", quant(x), UNEVEN), pad=1)), "Conv Add"),
    "zero point before padded Conv": (lambda x: last(conv(quant(x, zero=6, signed=0), pad=1)), "Conv"),
    "offset before MatMul": (lambda x: last(dense(op("Sub", 0.25, quant(x)))), "MatMul"),
    "offset, then factor": (lambda x: op("Mul", op("Add", quant(x), 0.25), UNEVEN), "Mul Add"),
    "Gemm": (
        lambda x: last(op("Gemm", op("Flatten", quant(x)), weights(3, 144), eighths(3), transB=1, alpha=0.5)),
        "Flatten MatMul",
    ),
    "signs without room": (lambda x: last(batch_norm(conv(quant(x), narrow=0))), "Conv Mul"),
    "signs across reshapes": (wrapped_norm, "Flatten MatMul"),
    "zero factor": (lambda x: last(batch_norm(conv(quant(x)), 0, -1)), "Conv"),
    "pool behind Relu": (lambda x: last(pool(op("Relu", batch_norm(conv(quant(x)))))), "Conv MaxPool"),
    "pool before output": (lambda x: pool(op("Add", quant(x), UNEVEN)), "MaxPool Mul Add"),
    "pixel shuffle": (
        lambda x: last(op("DepthToSpace", batch_norm(conv(quant(x))), blocksize=2)),
        "Conv DepthToSpace",
    ),
    "Trunc 1": (lambda x: truncated(x, 1), "QuantAvgPool2d Mul"),
    "Trunc 2": (truncated, "QuantAvgPool2d Mul"),
    "average": (lambda x: last(pool(quant(x), "AveragePool")), "QuantAvgPool2d"),
    "mean": (lambda x: last(op("ReduceMean", op("Add", quant(x), 0.25), [1])), "ReduceMean"),
    "Pad": (lambda x: last(conv(op("Pad", quant(x), [0, 1, 0, 0] * 2))), "Pad Conv"),
    "Split": (lambda x: [last(part) for part in multi("Split", 2, activation(x, UNEVEN), axis=1)], "Split"),
    "rectifier before Conv": (lambda x: last(conv(op("Relu", conv(quant(x))))), "Conv Relu Conv"),
    "Concat of scales": (lambda x: last(op("Concat", quant(x), activation(x, UNEVEN), axis=1)), "Concat"),
    "Concat of Relus": (lambda x: last(op("Concat", op("Relu", x), activation(x, 1), axis=1)), "Concat"),
    "two offsets": (
        lambda x: last(op("Sum", op("Add", quant(x), 0.25), op("Sub", activation(x), UNEVEN))),
        "Add",
    ),
    "sum of thresholds that are always reached": (
        lambda x: last(op("Add", quant(op("Relu", op("Clip", x, 1, 3))), quant(op("Clip", x, -1, 1)))),
        "Add",
    ),
    "scales 3 to 2": (lambda x: last(op("Add", quant(x, 0.75), quant(x))), "Mul Mul Add"),
    "scales 2 to 1": (lambda x: last(op("Add", quant(x, 0.25), quant(x))), "Mul Add"),
    "scales 1 to 512": (lambda x: last(op("Add", quant(x, 2**-9), quant(x, 2))), "Mul Add"),
    "gate": (lambda x: last(op("Mul", quant(x), activation(x, 0.25))), "Mul"),
    "attention": (attention, "MatMul Reshape Transpose MatMul"),
    "TopK": (lambda x: op("Cast", multi("TopK", 2, op("Add", quant(x), 0.25), [2])[1], to=1), "TopK Cast"),
    "embedding": (embedding, "ArgMax Gather"),
    "Sigmoid": (lambda x: quant(op("Sigmoid", x), 0.125, signed=0), "Mul"),
    "SiLU": (lambda x: last(op("Mul", x, op("Sigmoid", x))), ""),
    "SiLU with levels in its dip": (lambda x: quant(op("Mul", x, op("Sigmoid", x)), 0.125), "Sub Mul"),
    "Sign": (lambda x: op("Sign", x), ""),
    "older bipolar form": (
        lambda x: op("Sub", op("Mul", thresholds(x, [[0]], out_dtype="BINARY"), 2), 1),
        "",
    ),
    "unsorted and scaled": (lambda x: thresholds(x, [[1, -1, 0]], out_scale=0.5, out_bias=0.25), "Mul Add"),
    "float weights": (lambda x: op("Div", op("Conv", x, eighths(4, 4, 1, 1)), UNEVEN), "Conv"),
    "division": (lambda x: op("Div", op("Mul", x, 1), 4), "Mul"),
    "between Transposes": (between_transposes, "MaxPoolNHWC"),
    "already channels last": (already_last, "Conv"),
    "vector": (lambda x: quant(op("Reshape", x, [-1]), 1), "Reshape Reshape"),
}


def left(model):
    return sorted(node.op_type for node in model.graph.node if node.op_type != "MultiThreshold")


def reasons(model):
    return "\n".join(converted(model, streamline=True)[1].remarks["Float operators left"])


@pytest.mark.parametrize("name", NETWORKS)
def test_what_is_left(name):
    build, expected = NETWORKS[name]
    assert left(streamlined(network(build))) == sorted(expected.split())


@pytest.mark.parametrize("name", NETWORKS)
def test_with_inner_tensors_forked(name):
    for index in range(len(network(NETWORKS[name][0]).graph.value_info))[::-2]:
        model = network(NETWORKS[name][0])
        model.graph.output.append(model.graph.value_info.pop(index))
        assert_same(
            standard(model), standard(converted(model, streamline=True)[0]), exact=True, feeds=feed(model)
        )


def standard(model):
    """ONNX Runtime runs this far more quickly than qonnx runs the model."""
    return to_proto(runnable(from_proto(model, Options()))[0])


def layer_norm(x):
    return last(op("LayerNormalization", x, floats([1, 2, 3, 1, 2, 3]), eighths(6)))


def test_every_rule_has_a_network():
    models = [network(build) for build, _ in NETWORKS.values()] + [network(layer_norm, opset=17)]
    fired = {rewrite.rule for model in models for rewrite in converted(model, streamline=True)[1].rewrites}
    assert {step.name for step in (*LAST_GROUP, *CHANNELS_FIRST.steps, TIDY_FOR_FINN.steps[-1])} - fired == {
        "drop_neutral_linear"
    }  # a general rule is first


def test_layer_norm_gives_its_scale_and_bias_to_the_thresholds():
    after = streamlined(network(layer_norm, opset=17))
    assert left(after) == ["LayerNormalization"]
    assert (ModelWrapper(after).get_initializer(after.graph.node[0].input[1]) == 1).all()


def test_a_scale_is_copied_at_a_fork_only_where_it_is_absorbed():
    def fork(end):
        def build(x):
            x = activation(x, UNEVEN)
            return [conv(x, scale=1), end(pool(x))]

        return op_counts(streamlined(network(build)))

    assert fork(last)["Mul"] == 1
    assert fork(lambda pooled: conv(pooled, scale=1, seed=1))["Mul"] == 1


def test_a_forked_layer_is_not_copied_to_take_a_sign():
    def build(x):
        sums = conv(quant(x))
        return [last(batch_norm(sums)), last(sums)]

    assert left(streamlined(network(build))) == ["Conv", "Mul"]
    assert "would have to run twice" in reasons(network(build))


def test_a_scale_reaches_thresholds_inside_a_branch():
    x, flag = placeholder("x", np.float32, IMAGE), placeholder("flag", bool, ())
    scaled = quant(x)
    model = model_of([x, flag], branch(flag, lambda: [last(conv(scaled, pad=1))], lambda: [last(scaled)]))
    assert op_counts(converted(model, streamline=True)[0]) == {"MultiThreshold": 3, "If": 1, "Conv": 1}
    assert graphport.optimize(model, streamline=True).report.verification.status == "verified"


def test_a_symbolic_batch_stays_and_is_pointed_out():
    model = network(lambda x: last(batch_norm(dense(op("Flatten", activation(x))))), IMAGE)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    after, journal = converted(model, streamline=True)
    assert left(after) == ["Flatten", "MatMul"]
    assert "--input x=" in journal.warnings[0]
    assert_same(*(converted(m, expand_qonnx=True)[0] for m in (model, after)), exact=True, feeds=feed(model))


def test_datatypes_are_the_narrowest_and_thresholds_are_whole():
    kernel = floats([[3, -2, 1], [1, 1, 1]]).T

    def build(x):
        return quant(op("MatMul", annotated(x, "UINT4"), quant(constant(kernel), 1, 8)), 3, 3, mode="CEIL")

    after = streamlined(network(build, (8, 3)))
    wrapper, (product, steps, _) = ModelWrapper(after), after.graph.node
    assert datatypes(after) == {"MatMul": ["INT7"], "MultiThreshold": ["INT3"], "Mul": ["INT5"]}  # -30 to 60
    assert wrapper.get_tensor_datatype(product.input[1]) == "INT3"
    assert wrapper.get_initializer(steps.input[1]).tolist() == [[-11, -8, -5, -2, 1, 4, 7]]


def test_a_tensor_that_only_its_annotation_rounds_stays_rounded():
    model = network(lambda x: thresholds(annotated(op("Mul", x, 1 - 2**-10), "INT4"), [[1, 2, 3]]), (1, 4))
    after, _ = converted(model, streamline=True, expand_qonnx=True)
    assert_same(
        network(lambda x: op("Identity", x), (1, 4)), after, exact=True, feeds={"x": floats([[0, 1, 2, 3]])}
    )


def test_an_input_of_bytes_is_an_integer():
    x = placeholder("x", np.uint8, IMAGE)
    model = model_of([x], last(conv(op("Div", op("Cast", x, to=1), 256))))
    assert datatypes(converted(model, streamline=True)[0])["Cast"] == ["UINT8"]


def test_parameters_of_other_types_and_omitted_inputs_run():
    def build(x):
        x = op(kinds.QUANT, op("Min", x, 3), np.float64(0.5), np.int64(0), np.int64(4), signed=1, narrow=0)
        return op("Clip", op("Resize", x, floats([]), floats([1, 1, 2, 2])), -np.inf, 2)

    assert "Quant" not in op_counts(streamlined(network(build)))


def test_layouts_are_annotated():
    after = streamlined(network(lambda x: dense(op("Transpose", conv(quant(x)), perm=TO_LAST))))
    layouts = {
        node.op_type: ModelWrapper(after).get_tensor_layout(node.output[0]) for node in after.graph.node
    }
    assert (layouts["Conv"], layouts["MatMul"]) == (list("NCHW"), list("NHWC"))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: quant(x, channels(1, 0, 1, 1)), "its scale is zero"),
        (lambda x: conv(x, scale=0), "its scale is zero"),
        (lambda x: quant(x, op("ReduceMax", op("Abs", x), keepdims=0)), "its scale is not one constant"),
        (lambda x: quant(x, np.inf), "not finite"),
        (lambda x: quant(x, bits=32), "4,294,967,295 thresholds for each channel, and the limit is 4,095"),
        (
            lambda x: op(kinds.TRUNC, x, *map(floats, (1, 0, 8, 4)), rounding_mode="FLOOR"),
            "nothing bounds its input",
        ),
        (lambda x: conv(x, scale=np.abs(eighths(4, 4, 3, 3)) + 1), "differs within a sum"),
        (lambda x: op("Conv", x, quant(constant(eighths(4, 4, 1, 1)), zero=0.5)), "not whole numbers"),
    ],
)
def test_a_quantizer_that_cannot_be_converted_stays_with_the_reason(build, reason):
    model = network(build)
    after, journal = converted(model, streamline=True)
    assert left(after) == left(model)
    lines = journal.remarks["Float operators left"]
    assert any(line.startswith(("Quant", "Trunc")) and reason in line for line in lines), lines
    with np.errstate(all="ignore"):
        assert_executes_alike(model, after)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (quant, "it makes an output"),
        (quant, "the input 'x' is not annotated as an integer"),
        (NETWORKS["uneven scale before Conv"][0], "it sums over elements whose factors differ"),
        (NETWORKS["signs without room"][0], "would need 5 bits to take the sign, not 4"),
        (NETWORKS["offset before padded Conv"][0], "varies along axis 2"),
        (lambda x: last(op("Add", quant(x, 0.3183), quant(x, 0.2718))), "not in a ratio of whole numbers"),
        (lambda x: op("Softmax", quant(x)), "it has no integer form"),
    ],
)
def test_each_float_operator_has_its_reason(build, reason):
    assert reason in reasons(network(build))


def test_an_integer_network_has_nothing_to_report():
    assert reasons(network(lambda x: residual(annotated(x, "INT8")))) == ""


def test_the_source_is_left_alone_and_a_second_run_changes_nothing():
    source = graphport.load(network(residual))
    before = source.to_proto().SerializeToString()
    once = graphport.optimize(source, streamline=True, verify=False).to_proto()
    assert source.to_proto().SerializeToString() == before
    assert converted(once, streamline=True)[1].rewrites == []


def test_a_level_that_is_never_reached_stays_so_where_a_function_overflows():
    model = network(lambda x: quant(op("Clip", op("Exp", x), 0, 3), 1, signed=0), (1, 4))
    after, _ = converted(model, streamline=True)
    assert left(after) == []
    assert_executes_alike(model, after, feeds={"x": floats([[0, 1, 50, 100]])})


def test_factors_whose_product_would_overflow_stay_apart():
    model = network(lambda x: op("Mul", op("Mul", x, 2.0**100), 2.0**100), (1, 4))
    after, _ = converted(model, streamline=True)
    assert left(after) == ["Mul", "Mul"]
    assert "would not fit float32" in reasons(model)
