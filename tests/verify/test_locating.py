"""The first tensor at which two models part."""

import numpy as np
import pytest

SIGNATURE = "(float[6,6] x) => (float[6,6] y)"
RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((6, 6), np.float32)
WEIGHTS = {
    "w": W,
    "w2": 2 * W,
    "two": np.array(2, np.float32),
    "bias": W[0],
    "wrong": W[0] + np.float32(0.01),
}
SOURCE = "m = MatMul(x, w) s = Mul(m, two) r = Relu(s) a = Add(r, bias) y = Tanh(a)"


def test_a_difference_that_heals_is_not_blamed(check):
    result = "m = MatMul(x, w2) r = Relu(m) a = Add(r, wrong) y = Tanh(a)"
    parting = check(SIGNATURE, SOURCE, result, WEIGHTS).parting
    assert (parting.tensor, parting.operator, parting.counterpart) == ("a", "Add", "a")


def test_tensors_are_matched_by_value_under_other_names_and_layouts(check):
    result = """t0 = MatMul(x, w2) t1 = Transpose(t0) t2 = LeakyRelu<alpha=0.01>(t1) t3 = Transpose(t2)
        t4 = Add(t3, bias) y = Tanh(t4)"""
    parting = check(SIGNATURE, SOURCE, result, WEIGHTS).parting
    assert (parting.tensor, parting.counterpart) == ("t2", "r")


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("r = Relu(m) n = MatMul(r, w) y = Neg(n)", "n = MatMul(m, w) y = Neg(n)"),
        ("r = Relu(m) n = MatMul(r, w) y = Add(n, r)", "n = MatMul(m, w) y = Add(n, m)"),
    ],
)
def test_a_dropped_activation_is_found_where_it_is_missing(check, source, result):
    parting = check(SIGNATURE, f"m = MatMul(x, w) {source}", f"m = MatMul(x, w) {result}", WEIGHTS).parting
    assert (parting.tensor, parting.counterpart) == ("m", "r")
