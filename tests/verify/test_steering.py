"""Inputs whose values decide sizes must not make a check take hours."""

import numpy as np
import pytest

from graphport.verify import reference, schedule
from graphport.verify.reference import Reference

WEIGHTS = {
    "zero": np.array(0, np.float32),
    "one": np.array(1, np.float32),
    "row": np.array([1, 1, -1]),
    "w": np.ones((1, 1, 1), np.float32),
}
# Each token lasts the longer, the lower the speed and the larger the style.
SPEECH = """g (float[1,n] tokens, float[1,8] style, float speed, float gain) => (float[1,1,?] y) {
    s = ReduceMax<keepdims=0>(style) e = Exp(s) d = Div(e, speed) size = Size(tokens) count = Cast<to=1>(size)
    total = Mul(count, d) t = Range(zero, total, one) r = Reshape(t, row) c = Conv<strides=[32]>(r, w)
    y = Mul(c, gain) }"""


@pytest.fixture
def feeds(write, monkeypatch):
    """Of the speech model, taken to be too large for every kind of input."""
    monkeypatch.setattr(schedule, "CHEAP_BYTES", 0)
    return [run.feed for run in Reference(write(SPEECH, WEIGHTS), None, 0).runs()]


def test_inputs_that_decide_sizes_are_mild_and_the_others_are_not(feeds):
    assert len(feeds) == 3
    assert all(0.8 <= feed["speed"] <= 1.25 and np.abs(feed["style"]).max() < 2 for feed in feeds)
    assert min(feed["tokens"].min() for feed in feeds) < -3
    assert feeds[-1]["gain"] == 0


def test_a_stride_behind_such_a_size_does_not_lengthen_the_inputs(feeds):
    assert max(feed["tokens"].size for feed in feeds) < 16


def test_a_run_whose_size_the_data_decides_has_a_time_limit(check, monkeypatch):
    monkeypatch.setattr(reference, "LOOP_SECONDS", 0.01)
    body = """a = Abs(x) b = Add(a, many) n = Cast<to=7>(b) m = Expand(one, n) p = MatMul(m, m)
        y = ReduceSum<keepdims=0>(p)"""
    outcome = check("(float[1] x) => (float y)", body, body, WEIGHTS | {"many": np.float32([4000, 4000])})
    assert outcome.status == "unverified"
    assert "did not finish" in outcome.reason
