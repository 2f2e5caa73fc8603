"""Transposes that end in a reordering of weights."""

import pytest

from support import op_counts, optimized

FLATTENED = "t = Transpose <perm = [0,2,3,1]> (x)  f = Flatten(t)"


def transposes(body, weights, outputs="float[n,?] y", constants="", inputs="float[n,2,3,4] x", **options):
    text = f"g ({inputs}, {weights}) => ({outputs}) {constants and f'<{constants}>'} {{ {body} }}"
    return op_counts(optimized(text, only=("solve_layouts",), **options)).get("Transpose", 0)


@pytest.mark.parametrize(
    ("tail", "weights"),
    [
        ("y = MatMul(f, W)", "float[24,5] W"),
        ("y = Gemm <transB = 1> (f, W, B)", "float[5,24] W, float[5] B"),
        ("a = Mul(f, S)  b = Sigmoid(a)  c = Mul(a, b)  y = MatMul(c, W)", "float[24] S, float[24,5] W"),
        ("a = LayerNormalization(f, S, B)  y = MatMul(a, W)", "float[24] S, float[24] B, float[24,5] W"),
        ("a = MatMul(f, W)  b = MatMul(f, V)  y = Sub(a, b)", "float[24,5] W, float[24,5] V"),
        ("a = MatMul(f, W)  b = Add(a, f)  y = MatMul(b, V)", "float[24,24] W, float[24,5] V"),
        (
            "q = QuantizeLinear(W, P)  w = DequantizeLinear(q, P)  y = MatMul(f, w)",
            "float[24,5] W, float[5] P",
        ),
        (
            "q = QuantizeLinear <axis = 0> (W, P)  w = DequantizeLinear <axis = 0> (q, P)  y = MatMul(f, w)",
            "float[24,5] W, float[24] P",
        ),
        (
            "u = Transpose <perm = [0,3,1,2]> (x)  h = Flatten(u)  c = Concat <axis = 1> (h, f)  y = MatMul(c, W)",
            "float[48,5] W",
        ),
    ],
)
def test_flattened_features_reorder_the_weights(tail, weights):
    assert transposes(f"{FLATTENED} {tail}", weights) == 0


@pytest.mark.parametrize(
    ("tail", "weights", "outputs"),
    [
        ("y = MatMul(f, W)", "float[24,5] W", "float[n,5] y, float[n,24] f"),
        ("y = MatMul(f, w)", "float[24,5] w", "float[n,5] y"),
        ("a = Hardmax(f)  y = MatMul(a, W)", "float[24,5] W", "float[n,5] y"),
        ("c = Concat <axis = 1> (f, f)  y = MatMul(c, W)", "float[48,5] W", "float[n,5] y"),
        ("a = Add(f, other)  y = MatMul(a, W)", "float[n,24] other, float[24,5] W", "float[n,5] y"),
    ],
)
def test_features_whose_order_shows_keep_their_transpose(tail, weights, outputs):
    assert transposes(f"{FLATTENED} {tail}", weights, outputs) == 1


def test_the_order_of_a_sum_is_kept_under_exact():
    assert transposes(f"{FLATTENED} y = MatMul(f, W)", "float[24,5] W", exact=True) == 1


def test_a_dense_layer_writes_its_features_in_the_order_that_the_image_needs():
    body = "a = Gemm(x, W, B)  b = Relu(a)  c = Reshape(b, shape)  y = Transpose <perm = [0,3,1,2]> (c)"
    weights, shape = "float[5,24] W, float[24] B", "int64[4] shape = {-1,3,4,2}"
    assert transposes(body, weights, "float[n,2,3,4] y", shape, inputs="float[n,5] x") == 0


def test_a_channel_shuffle_passes_a_depthwise_convolution_into_the_next_one():
    body = """a = Reshape(x, five)  b = Transpose <perm = [0,2,1,3,4]> (a)  c = Reshape(b, four)
        d = Conv <group = 6> (c, D, B)  y = Conv(d, W)"""
    weights = "float[6,1,2,2] D, float[6] B, float[5,6,1,1] W"
    shapes = "int64[5] five = {1,2,3,4,4}, int64[4] four = {1,6,4,4}"
    assert transposes(body, weights, "float[1,5,3,3] y", shapes, inputs="float[1,6,4,4] x") == 0
