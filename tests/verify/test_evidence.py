"""Inputs follow what a model's own constants say about them."""

import numpy as np
import pytest

from graphport.verify import schedule
from graphport.verify.reference import Reference

RANDOM = np.random.default_rng(0)


def floats(**values):
    return {name: np.array(value, np.float32) for name, value in values.items()}


@pytest.fixture
def feeds(write):
    def feeds(signature, body, weights=None):
        runs = Reference(write(f"g {signature} {{ {body} }}", weights), None, 0).runs()
        return [run.feed for run in runs]

    return feeds


@pytest.fixture
def large(monkeypatch):
    """Every model is taken to be too large for a search."""
    monkeypatch.setattr(schedule, "CHEAP_BYTES", 0)
    monkeypatch.setattr(schedule, "GLANCE", schedule.Effort(0, 0, 0))


@pytest.mark.parametrize(
    "body",
    [
        "y = Div(x, full)",
        "t = Mul(x, step) u = Sub(t, half) y = Div(u, half)",
        "t = Transpose<perm=[0,3,1,2]>(x) y = Sub(t, means)",
    ],
)
def test_a_model_that_normalizes_pixels_gets_pixels(feeds, large, body):
    weights = floats(full=255, step=1 / 255, half=0.5, means=[[[104]], [[117]], [[123]]])
    pixels = feeds("(float[1,16,16,3] x) => (float[?,?,?,?] y)", body, weights)[0]["x"]
    assert np.array_equal(pixels, np.round(pixels))
    assert 0 <= pixels.min() < 5
    assert 250 < pixels.max() <= 255


def test_each_feature_lies_near_its_own_mean(feeds):
    weights = floats(mean=[5e4, -3, 2000], deviation=[10, 0.01, 300])
    x = feeds("(float[50,3] x) => (float[50,3] y)", "t = Sub(x, mean) y = Div(t, deviation)", weights)[1]["x"]
    assert np.allclose(((x - weights["mean"]) / weights["deviation"]).std(axis=0), 1, atol=0.3)


def test_a_bound_behind_a_division_is_met_without_a_search(check, large):
    weights = floats(full=32768, top=1.5, low=-1e4)
    source, result = "t = Div(x, full) y = Clip(t, low, top)", "t = Div(x, full) y = Max(t, low)"
    assert check("(float[64] x) => (float[64] y)", source, result, weights).status == "mismatch"


def test_a_large_mean_must_be_taken_off_first(check):
    weights = floats(mean=3e7, scale=1 / 7, moved=3e7 / 7)
    source, result = "t = Sub(x, mean) y = Mul(t, scale)", "t = Mul(x, scale) y = Sub(t, moved)"
    assert check("(float[64] x) => (float[64] y)", source, result, weights).status == "mismatch"


def test_the_value_at_which_a_sum_cancels_is_tried(check):
    weights = floats(span=40, one=1, tiny=1e-9)
    source = "t = Div(x, span) u = Add(t, one) v = Add(u, tiny) y = Log(v)"
    result = "t = Div(x, span) u = Add(t, one) y = Log(u)"
    assert check("(float[8] x) => (float[8] y)", source, result, weights).status == "mismatch"


def test_a_float_that_shuts_a_softmax_is_a_mask(feeds):
    body = "t = Sub(one, keep) u = Mul(t, shut) v = Add(x, u) y = Softmax(v)"
    fed = feeds("(float[2,6] x, float[2,6] keep) => (float[2,6] y)", body, floats(one=1, shut=-1e9))
    masks = np.stack([feed["keep"] for feed in fed])
    assert set(masks.flat) == {0, 1}
    rows = masks.reshape(-1, 6)
    assert any(row[0] == 0 and row[-1] == 1 and (np.diff(row) >= 0).all() for row in rows)
    assert not rows.any(axis=1).all()


def test_a_lost_guard_for_wholly_masked_rows_shows(check):
    start = "k = Cast<to=9>(keep) b = Where(k, zero, shut) s = Add(x, b) p = Softmax(s) "
    source, result = start + "n = IsNaN(p) y = Where(n, zero, p)", start + "y = Identity(p)"
    signature = "(float[2,6] x, int32[2,6] keep) => (float[2,6] y)"
    assert check(signature, source, result, floats(zero=0, shut=-np.inf)).status == "mismatch"


def test_a_divisor_of_zero_meets_a_dividend_that_is_not(check):
    source, result = "d = Div(a, b) i = IsInf(d) y = Where(i, zero, d)", "y = Div(a, b)"
    assert (
        check("(float[3] a, float[3] b) => (float[3] y)", source, result, floats(zero=0)).status == "mismatch"
    )


def test_integers_that_meet_a_large_constant_get_wide_values(check):
    weights = {"day": np.array(86400), "narrow": np.array(86400, np.int32)}
    source, result = "y = Div(t, day)", "n = Cast<to=6>(t) d = Div(n, narrow) y = Cast<to=7>(d)"
    assert "very wide" in check("(int64[4] t) => (int64[4] y)", source, result, weights).reason


def test_a_tail_keeps_its_relative_precision(check):
    result = "e = Exp(m) s = Add(e, one) l = Log(s) r = Relu(x) y = Add(l, r)"
    result = "a = Abs(x) m = Neg(a) " + result
    outcome = check("(float[16] x) => (float[16] y)", "y = Softplus(x)", result, floats(one=1))
    assert outcome.status == "mismatch"


def test_a_steady_signal_drives_a_state_to_its_bound(check):
    def summing(step):
        return f"""s, y = Scan<num_scan_inputs=1, body = b (float[1] h, float[1] v) => (float[1] g, float[1] o) {{
            t = Add(h, v) {step} o = Tanh(g) }}>(start, x)"""

    weights = floats(start=[0], low=-200, high=200)
    source, result = summing("g = Clip(t, low, high)"), summing("g = Identity(t)")
    signature = "(float[n,1] x) => (float[n,1] y)"
    assert check(signature, source, source, weights).status == "verified"
    assert check(signature, source, result, weights).status == "mismatch"
