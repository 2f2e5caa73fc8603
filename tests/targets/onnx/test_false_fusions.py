"""What only resembles a pattern of ONNX Runtime's optimizer is right in a plain session."""

import numpy as np
import onnxruntime
import pytest

from support import feeds_for, op_counts, optimized, run
from support.lite_examples import from_shorthand


def normalization(difference="Sub(x, m)", power="Pow(d, #2.)", quotient="Div(d, s)"):
    return f"""m = ReduceMean<axes=[-1]>(x); d = {difference}; p = {power}; v = ReduceMean<axes=[-1]>(p)
        e = Add(v, #0.1); s = Sqrt(e); n = {quotient}; o = Mul(n, V); y = Add(o, V)"""


def model(body):
    return from_shorthand(f"g (float[2,6,6] x, float[6] V, int32[6] i) {{ {body} }}", 16)


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0,2,1]>(x); y = MatMul(t, V)",
        "j = Add(i, #int32:2); t = Div(#int32:1, j); k = Mul(j, j); y = Mul(t, k)",
        normalization(difference="Sub(m, x)"),
        normalization(power="Pow(d, #4.)"),
        normalization(power="Pow(#2., d)"),
        normalization(quotient="Div(s, d)"),
        normalization(difference="Sub(x, m); b = Sub(m, x)", quotient="Div(b, s)"),
        normalization(difference="Sub(m, x); b = Sub(x, m)", quotient="Div(b, s)"),
    ],
)
def test_a_lookalike_is_right_with_the_optimizer_on(body):
    source = model(body)
    result, feeds = optimized(source), feeds_for(source)
    session = onnxruntime.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, feeds)[0], run(source, feeds)["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, V)",
        "t = Transpose<perm=[0,2,1]>(x); y = MatMul(t, x)",
        "t = Div(#1., x); y = Mul(t, V)",
        "j = Add(i, #int32:2); t = Div(#int32:7, j); y = Mul(t, i)",
        normalization(),
        normalization(power="Mul(d, d)"),
        normalization(power="Pow(x, #2.)"),
        normalization(quotient="Div(x, s)"),
    ],
)
def test_the_usual_forms_are_left_alone(body):
    assert not op_counts(optimized(model(body))).keys() & {"Neg", "Squeeze"}
