"""Each class of `graphport.finn` does its one step, through qonnx's own `ModelWrapper`."""

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper

from graphport import finn
from graphport.ops import constant, multi, op
from graphport.ops.qonnx import kinds
from support import assert_table_is_current
from support.quantized import (
    activation,
    annotated,
    assert_executes_alike,
    batch_norm,
    channels,
    conv,
    eighths,
    floats,
    network,
    pool,
    quant,
    thresholds,
    weights,
)

UNEVEN = channels(0.25, -0.5, 2, 0.5)


def mul(x, factor=0.5):
    return op("Mul", x, factor)


def add(x, offset=0.25):
    return op("Add", x, offset)


def first(x):
    return op("Transpose", x, perm=(0, 3, 1, 2))


def last(x):
    return op("Transpose", x, perm=(0, 2, 3, 1))


def two(x, step):
    return step(x), step(op("Abs", x))


def fork(x):
    return [op("Abs", x), op("Relu", x), x]


def whole(*shape):
    return annotated(constant(eighths(*shape, spread=7) * 8), "INT4")


def pixel(x):
    return op("ReduceMax", x, [1, 2])


def enlarge(x):
    return op("Resize", x, floats([0] * 4 + [1] * 4), floats([1, 1, 2, 2]))


def truncated(x):
    means = pool(mul(thresholds(x)), "AveragePool")
    return op(kinds.TRUNC, mul(means, 4), *map(floats, (0.5, 0, 4, 2)), rounding_mode="FLOOR")


#: A class, a network, and the operators in their order afterwards.
EXAMPLES = [
    (
        "Streamline",
        lambda x: activation(batch_norm(conv(quant(x)))),
        "MultiThreshold Conv MultiThreshold Mul",
    ),
    (
        "ConvertQONNXtoFINN",
        lambda x: activation(batch_norm(conv(quant(x), bias=eighths(4)))),
        "MultiThreshold Mul Conv Mul Add BatchNormalization MultiThreshold Mul",
    ),
    ("ConvertQuantActToMultiThreshold", lambda x: activation(conv(x)), "Quant Conv MultiThreshold Mul"),
    ("ExtractBiasFromConv", lambda x: op("Conv", x, whole(4, 4, 1, 1), eighths(4)), "Conv Add"),
    (
        "GemmToMatMul",
        lambda x: op("Gemm", op("Flatten", x), whole(3, 144), eighths(3), transB=1),
        "Flatten MatMul Add",
    ),
    ("FoldTransposeIntoQuantInit", lambda x: op("MatMul", x, op("Transpose", weights(3, 6))), "Quant MatMul"),
    ("FoldQuantWeights", lambda x: conv(x, bias=weights(4)), "Conv Mul Add"),
    ("AvgPoolAndTruncToQuantAvgPool", truncated, "MultiThreshold QuantAvgPool2d Mul"),
    ("ConvertSubToAdd", lambda x: op("Sub", x, UNEVEN), "Add"),
    ("ConvertDivToMul", lambda x: op("Div", x, UNEVEN), "Mul"),
    ("BatchNormToAffine", batch_norm, "Mul Add"),
    ("RemoveIdentityOps", lambda x: op("Identity", add(mul(op("Abs", x), 1), 0)), "Abs"),
    ("ConvertSignToThres", lambda x: op("Sign", x), "MultiThreshold"),
    ("FactorOutMulSignMagnitude", lambda x: mul(x, UNEVEN), "Mul Mul"),
    ("CollapseRepeatedAdd", lambda x: add(add(mul(mul(x)))), "Mul Mul Add"),
    ("CollapseRepeatedMul", lambda x: add(add(mul(mul(x)))), "Mul Add Add"),
    ("MoveAddPastMul", lambda x: mul(add(x)), "Mul Add"),
    ("MoveScalarMulPastMatMul", lambda x: op("MatMul", mul(x), whole(6, 2)), "MatMul Mul"),
    ("MoveScalarAddPastMatMul", lambda x: op("MatMul", add(x), whole(6, 2)), "MatMul Add"),
    ("MoveAddPastConv", lambda x: op("Conv", add(x, UNEVEN), whole(2, 4, 3, 3)), "Conv Add"),
    ("MoveScalarMulPastConv", lambda x: op("Conv", mul(x), whole(2, 4, 3, 3), eighths(2)), "Conv Mul Add"),
    (
        "MoveScalarMulPastConvTranspose",
        lambda x: op("ConvTranspose", mul(x), whole(4, 2, 2, 2)),
        "ConvTranspose Mul",
    ),
    ("MoveMulPastDWConv", lambda x: op("Conv", mul(x, UNEVEN), whole(8, 1, 3, 3), group=4), "Conv Mul"),
    ("MoveMulPastMaxPool", lambda x: pool(mul(x)), "MaxPool Mul"),
    (
        "MoveScalarLinearPastInvariants",
        lambda x: op("Flatten", enlarge(add(mul(x)))),
        "Resize Flatten Mul Add",
    ),
    ("MoveScalarLinearPastSplit", lambda x: multi("Split", 2, mul(x), axis=1), "Split Mul Mul"),
    ("MoveAddPastFork", lambda x: fork(add(mul(x))), "Mul Add Add Abs Add Relu"),
    ("MoveMulPastFork", lambda x: fork(mul(x)), "Mul Mul Abs Mul Relu"),
    ("MoveLinearPastFork", lambda x: fork(add(mul(x)))[:2], "Mul Add Abs Mul Add Relu"),
    ("MoveTransposePastFork", lambda x: fork(last(x))[:2], "Transpose Abs Transpose Relu"),
    (
        "MoveLinearPastEltwiseAdd",
        lambda x: op("Add", *two(x, lambda v: add(mul(v, UNEVEN)))),
        "Abs Add Mul Add",
    ),
    ("MoveMulPastJoinAdd", lambda x: op("Add", *two(x, mul)), "Abs Add Mul"),
    ("MoveAddPastJoinAdd", lambda x: op("Add", *two(x, lambda v: add(v, UNEVEN))), "Abs Add Add"),
    ("MoveMulPastJoinConcat", lambda x: op("Concat", *two(x, mul), axis=1), "Abs Concat Mul"),
    ("MoveAddPastJoinConcat", lambda x: op("Concat", *two(x, add), axis=1), "Abs Concat Add"),
    ("MoveAffinePastJoinConcat", lambda x: op("Concat", mul(x), add(x), axis=1), "Concat Mul Add"),
    ("MoveTransposePastJoinAdd", lambda x: op("Add", *two(x, last)), "Abs Add Transpose"),
    ("MoveTransposePastJoinAdd", lambda x: op("Add", last(x), op("Transpose", x, perm=(0, 3, 2, 1))), None),
    ("MoveTransposePastJoinConcat", lambda x: op("Concat", *two(x, last), axis=-1), "Abs Concat Transpose"),
    ("MoveTransposePastSplit", lambda x: multi("Split", 2, last(x), axis=3), "Split Transpose Transpose"),
    ("MoveTransposePastScalarMul", lambda x: mul(last(x), UNEVEN.ravel()), "Mul Transpose"),
    ("MoveMaxPoolPastMultiThreshold", lambda x: thresholds(pool(x)), "MultiThreshold MaxPool"),
    ("MoveMaxPoolPastMultiThreshold", lambda x: thresholds(pool(x), out_scale=-1.0, out_dtype="INT3"), None),
    ("MakeMaxPoolNHWC", lambda x: pool(first(x)), "MaxPoolNHWC Transpose"),
    ("MakeMaxPoolNHWC", lambda x: last(pool(x)), "Transpose MaxPoolNHWC"),
    ("MakeScaleResizeNHWC", lambda x: last(enlarge(x)), "Transpose Resize"),
    (
        "MoveFlattenPastTopK",
        lambda x: multi("TopK", 2, op("Flatten", pixel(x)), [2]),
        "ReduceMax TopK Flatten Flatten",
    ),
    (
        "MoveFlattenPastAffine",
        lambda x: add(op("MatMul", op("Flatten", pixel(x)), whole(6, 2))),
        "ReduceMax MatMul Add Flatten",
    ),
    ("AbsorbSignBiasIntoMultiThreshold", lambda x: add(thresholds(x), -2), "MultiThreshold"),
    ("AbsorbAddIntoMultiThreshold", lambda x: thresholds(add(mul(x), UNEVEN)), "Mul MultiThreshold"),
    ("AbsorbMulIntoMultiThreshold", lambda x: thresholds(mul(add(x), abs(UNEVEN))), "Add MultiThreshold"),
    ("Absorb1BitMulIntoMatMul", lambda x: mul(op("MatMul", x, whole(6, 2)), floats([1, -1])), "MatMul"),
    (
        "Absorb1BitMulIntoConv",
        lambda x: mul(op("Conv", x, whole(4, 4, 1, 1), eighths(4)), np.sign(UNEVEN)),
        "Conv",
    ),
    (
        "AbsorbTransposeIntoMultiThreshold",
        lambda x: thresholds(first(x), eighths(6, 3)),
        "MultiThreshold Transpose",
    ),
    ("AbsorbTransposeIntoResize", lambda x: enlarge(first(x)), "Resize Transpose"),
    ("AbsorbTransposeIntoFlatten", lambda x: op("Flatten", first(pixel(x))), "ReduceMax Reshape"),
    ("AbsorbTransposeIntoFlatten", lambda x: op("Flatten", first(x)), None),
    ("AbsorbConsecutiveTransposes", lambda x: op("Abs", first(last(x))), "Abs"),
    ("AbsorbScalarMulAddIntoTopK", lambda x: multi("TopK", 2, add(mul(x)), [2])[1], "TopK"),
    (
        "ExtractNormScaleBias",
        lambda x: op("LayerNormalization", x, floats([2] * 6)),
        "LayerNormalization Mul",
    ),
    ("RoundAndClipThresholds", lambda x: thresholds(annotated(x, "INT3"), [[-9, 0.5, 9]]), "MultiThreshold"),
    (("MoveOpPastFork", ["Neg"]), lambda x: fork(op("Neg", x))[:2], "Neg Abs Neg Relu"),
    (("MoveIdenticalOpPastJoinOp", ["Mul"], ["Add"]), lambda x: op("Add", *two(x, mul)), "Abs Add Mul"),
    (("CollapseRepeatedOp", "Mul", np.multiply), lambda x: mul(mul(x)), "Mul"),
]


def transformed(model, name, *arguments):
    return (
        ModelWrapper(model, make_deepcopy=True)
        .transform(getattr(finn, name)(*arguments), cleanup=False)
        .model
    )


def operators(model):
    return " ".join(node.op_type for node in model.graph.node)


def called(call):
    return (call,) if isinstance(call, str) else call


@pytest.mark.parametrize(("call", "build", "expected"), EXAMPLES, ids=[called(row[0])[0] for row in EXAMPLES])
def test_one_step(call, build, expected):
    model = network(build, opset=17)
    after = transformed(model, *called(call))
    assert operators(after) == (expected or operators(model))
    assert_executes_alike(model, after)


def test_every_class_has_an_example():
    assert {getattr(finn, called(row[0])[0]) for row in EXAMPLES} == {
        getattr(finn, name) for name in finn.__all__
    }


@pytest.mark.parametrize("forked", [(0,), (1,), (0, 1)])
def test_equal_factors_pass_an_add_whichever_is_a_fork(forked):
    def build(x):
        terms = two(x, mul)
        return [op("Add", *terms), *(op("Relu", terms[index]) for index in forked)]

    model = network(build)
    after = ModelWrapper(model, make_deepcopy=True).transform(finn.MoveLinearPastEltwiseAdd())
    assert [
        node.op_type for node in after.find_direct_predecessors(after.get_nodes_by_op_type("Add")[0])
    ] == ["Abs"]
    assert_executes_alike(model, after.model)


def test_thresholds_are_rounded_clipped_and_typed():
    model = network(lambda x: thresholds(annotated(x, "INT3"), [[-9, 0.5, 9]]))
    after = ModelWrapper(transformed(model, "RoundAndClipThresholds"))
    name = after.graph.node[0].input[1]
    assert (after.get_initializer(name).tolist(), after.get_tensor_datatype(name)) == ([[-4, 1, 4]], "INT4")


def test_a_filter_spares_a_quantizer():
    def is_narrow(model, node):
        return model.get_initializer(node.input[3]) <= 4

    model = network(lambda x: quant(op("Abs", quant(x, 1, 8)), 1, 4))
    assert operators(transformed(model, "ConvertQONNXtoFINN", is_narrow)) == "Quant Abs MultiThreshold"


def test_names_metadata_and_hardware_nodes_survive():
    model = network(lambda x: mul(mul(op("Abs", x))))
    model.graph.node[0].op_type, model.graph.node[0].domain = "MVAU", "finn.custom_op.fpgadataflow"
    wrapper, node = ModelWrapper(model), model.graph.node[0]
    wrapper.set_metadata_prop("platform", "zynq")
    after = wrapper.transform(finn.CollapseRepeatedMul())
    assert after.graph.node[0] == node
    assert after.get_metadata_prop("platform") == "zynq"
    assert after.get_tensor_shape(node.output[0]) == [1, 4, 6, 6]


def test_the_table_of_classes_is_current():
    rows = {}
    for name in finn.__all__:
        selection = getattr(getattr(finn, name), "_selection", None)
        rules = (
            ", ".join(f"`{rule.__name__}`" for rule in selection.rules)
            if selection
            else "all of `--streamline`"
        )
        rows.setdefault(rules, []).append(f"`{name}`")
    lines = [f"| {', '.join(names)} | {rules} |" for rules, names in rows.items()]
    assert_table_is_current("qonnx.md", "classes", "\n".join(["| Class | Rules |", "| --- | --- |", *lines]))
