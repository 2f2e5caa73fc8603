"""Rounding passes and errors do not."""

import numpy as np
import pytest

from graphport.verify import verify

VECTOR = "(float[4,64] x) => (float[4,64] y)"


def scalars(**values):
    return {name: np.array(value, np.float32) for name, value in values.items()}


def test_equal_models_are_verified_on_several_inputs(check):
    outcome = check(VECTOR, "y = Relu(x)", "y = Relu(x)")
    assert (outcome.status, outcome.runs, outcome.dropped) == ("verified", 10, 0)
    assert "identical outputs" in outcome.summary()


@pytest.mark.parametrize(
    ("source", "result"),
    [
        pytest.param("y = Relu(x)", "y = Identity(x)", id="negative"),
        pytest.param("y = Clip(x, zero, twenty)", "y = Relu(x)", id="large"),
        pytest.param("y = Add(x, tiny)", "y = Identity(x)", id="zero"),
        pytest.param("y = Mul(x, almost)", "y = Identity(x)", id="a ten-thousandth"),
        pytest.param("y = Round(x)", "t = Add(x, half) y = Floor(t)", id="ties"),
        pytest.param("h = Cast<to=10>(x) y = Cast<to=1>(h)", "y = Identity(x)", id="half precision"),
    ],
)
def test_each_kind_of_input_shows_its_fault(check, source, result):
    weights = scalars(zero=0, twenty=20, tiny=1e-10, almost=1.0001, half=0.5)
    assert check(VECTOR, source, result, weights).status == "mismatch"


@pytest.mark.parametrize("opset", [7, 17])
def test_cancellation_in_the_source_excuses_as_much_and_no_more(check, opset):
    source, weights = "t = Add(x, big) y = Sub(t, big)", scalars(big=1000.1, off=0.1)
    outcome = check(VECTOR, source, "y = Identity(x)", weights, opset)
    assert outcome.status == "verified"
    assert outcome.errors[0].relative > 1e-5
    assert outcome.dropped == 1  # small inputs drown in the rounding, so that run proves nothing
    assert check(VECTOR, source, "y = Add(x, off)", weights, opset).status == "mismatch"


def test_a_flip_at_a_step_is_rounding_and_a_moved_step_is_not(check):
    signature = "(float[200,500] x) => (float[200,500] y)"
    source, weights = "t = Div(x, s) y = Floor(t)", scalars(s=0.003, r=1 / 0.003, wrong=1.001 / 0.003)
    outcome = check(signature, source, "t = Mul(x, r) y = Floor(t)", weights)
    assert (outcome.status, outcome.errors[0].absolute) == ("verified", 1)
    assert check(signature, source, "t = Mul(x, wrong) y = Floor(t)", weights).status == "mismatch"


def test_a_saturated_softmax_does_not_hide_a_fault(check):
    signature = "(float[1,3] x) => (float[1,3] y)"
    weights = {"a": np.float32([40, 0, 0]), "b": np.float32([40, 1, 0])}
    source, result = (f"s = Tanh(x) t = Add(s, {bias}) y = Softmax(t)" for bias in "ab")
    assert "logarithms" in check(signature, source, result, weights).reason


def test_a_source_that_rounding_dominates_is_not_verified(check):
    source = "t = Mul(x, a) u = Mul(t, b) y = Sin(u)"
    outcome = check(VECTOR, source, "t = Mul(x, b) u = Mul(t, a) y = Sin(u)", scalars(a=31415.9, b=27182.7))
    assert outcome.status == "unverified"


def test_a_lossy_result_reports_its_error(check):
    outcome = check(VECTOR, "y = Identity(x)", "h = Cast<to=10>(x) y = Cast<to=1>(h)", lossy=True)
    assert outcome.status == "verified"
    assert 1e-5 < outcome.errors[0].relative < 1e-3
    assert "lossy" in outcome.summary()
    assert check(VECTOR, "y = Identity(x)", "y = Neg(x)", lossy=True).status == "unverified"


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("(float[2] x) => (float[1,2] y) { y = Unsqueeze(x, zero) }", "has the shape [1, 2] instead of [2]"),
        ("(float[2] x) => (double[2] y) { y = Cast<to=11>(x) }", "has the type float64 instead of float32"),
        ("(float[2] x) => (float[2] z) { z = Identity(x) }", "has no output 'y'"),
        ("(float[2] w) => (float[2] y) { y = Identity(w) }", "has no input 'x'"),
        ("(float[2] x, float[2] w) => (float[2] y) { y = Max(x, w) }", "needs the further input 'w'"),
        ("(float[2] x) => (float[2] y) { y = Identity(nothing) }", "does not load"),
    ],
)
def test_other_ends_are_a_mismatch(write, result, reason):
    source = write("g (float[2] x) => (float[2] y) { y = Identity(x) }")
    outcome = verify(source, write(f"g {result}", {"zero": np.array([0])}))
    assert outcome.status == "mismatch"
    assert reason in outcome.reason


def test_permuted_ends_are_undone_even_where_the_tensor_is_square(write):
    source = write("g (float[1,4,4,4] x) => (float[1,4,4,4] y) { y = Softmax<axis=1>(x) }")
    text, ends = "g (float[1,4,4,4] x) => (float[1,4,4,4] y) { y = Softmax<axis=3>(x) }", (0, 2, 3, 1)
    assert verify(source, write(text, permutations={"x": ends, "y": ends})).status == "verified"
    assert verify(source, write(text)).status == "mismatch"


def test_a_sequence_output_is_compared(check):
    signature = "(float[4] x) => (seq(float[4]) y)"
    source = "n = Neg(x) y = SequenceConstruct(x, n)"
    assert check(signature, source, source).status == "verified"
    assert check(signature, source, "n = Neg(x) y = SequenceConstruct(n, x)").status == "mismatch"


def test_a_result_that_has_lost_its_kernel_is_a_mismatch(check):
    outcome = check("(int16[4] x) => (int16[4] y)", "y = Abs(x)", "y = Relu(x)")
    assert outcome.status == "mismatch"
    assert "NOT_IMPLEMENTED" in outcome.reason


def test_a_saturated_sigmoid_does_not_hide_a_fault(check):
    weights = scalars(far=-60, wrong=-60.1)
    source, result = (f"t = Tanh(x) u = Add(t, {bias}) s = Sigmoid(u) y = Identity(s)" for bias in weights)
    assert check(VECTOR, source, source.replace("t, far", "far, t"), weights).status == "verified"
    assert "is saturated" in check(VECTOR, source, result, weights).reason
