"""A size at which a window is larger than its input proves nothing, so it is not used."""

import numpy as np
import pytest

import graphport
from graphport.verify.reference import Reference
from support import parse

WEIGHTS = {"w": np.ones((1, 1, 10), np.float32), "yes": np.array(True)}
POOL = "MaxPool<kernel_shape=[10], strides=[4]>"


def lengths_used(write, body):
    """The first guess for the length is 8."""
    source = write(f"g (float[1,1,n] x) => (float[1,1,?] y) {{ {body} }}", WEIGHTS)
    return [run.feed["x"].shape[2] for run in Reference(source, None, 0).runs()]


@pytest.mark.parametrize(
    "body",
    [
        f"y = {POOL}(x)",
        "y = AveragePool<kernel_shape=[12], strides=[4], pads=[1,1]>(x)",
        "y = MaxPool<kernel_shape=[4], dilations=[3], strides=[4]>(x)",
        "y = Conv<strides=[4]>(x, w)",
        f"""p = MaxPool<kernel_shape=[1], strides=[4]>(x) y = If(yes) <
            then_branch = a () => (float[1,1,?] b) {{ b = {POOL}(x) }},
            else_branch = c () => (float[1,1,?] d) {{ d = Neg(p) }}>""",
    ],
)
def test_a_size_below_the_window_is_rejected(write, body):
    lengths = lengths_used(write, body)
    assert len(lengths) >= 7
    assert min(lengths) >= 10


@pytest.mark.parametrize("leeway", ["ceil_mode=1", "pads=[1,1]", 'auto_pad="SAME_UPPER"'])
def test_a_window_that_may_hang_over_is_kept(write, leeway):
    assert 8 in lengths_used(write, f"y = MaxPool<kernel_shape=[10], strides=[4], {leeway}>(x)")


def test_a_window_that_fits_at_no_size_is_still_checked(check):
    signature, body = "(float[n,1,8] x) => (float[n,1,?] y)", f"y = {POOL}(x)"
    assert check(signature, body, body).status == "verified"
    assert check(signature, body, f"t = Neg(x) y = {POOL}(t)").status == "mismatch"


@pytest.mark.parametrize("window", [2, 3])
def test_no_alarm_where_litert_would_have_no_window(tmp_path, window):
    pytest.importorskip("ai_edge_litert")
    text = f"""g (float[1,1,h,w] x) => (float[1,1,v] y) <int64[1] axis = {{2}}> {{
        a = MaxPool<kernel_shape = [16, 1], strides = [16, 1]>(x)
        b = AveragePool<kernel_shape = [{window}, 1], strides = [{window}, 1]>(a)
        y = Squeeze(b, axis)
    }}"""
    assert graphport.convert(parse(text), tmp_path / "out.tflite").report.verification.status == "verified"
