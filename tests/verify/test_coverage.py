"""Decisions are seen from both sides, and what stays unreached is named."""

import numpy as np
import pytest

import graphport
from graphport.verify import Subject, verify

RANDOM = np.random.default_rng(0)
VECTOR = "(float[1,8] x) => (float[1,8] y)"


def floats(**values):
    return {name: np.array(value, np.float32) for name, value in values.items()}


def branch(then):
    return f"""y = If(c) <then_branch = a () => (float[1,8] p) {{ {then} }},
        else_branch = b () => (float[1,8] q) {{ q = Neg(x) }}>"""


@pytest.mark.parametrize(
    "condition",
    [
        "m = ReduceMax<keepdims=0>(x) c = Greater(m, far)",
        "m = ReduceMin<keepdims=0>(x) c = Greater(m, far)",
        "n = Neg(x) m = ReduceMean<keepdims=0>(n) c = GreaterOrEqual(m, far)",
        "m = ReduceSum<keepdims=0>(x) u = Greater(m, far) v = Less(m, farther) c = And(u, v)",
    ],
)
def test_a_branch_that_only_rare_inputs_take_is_found(check, condition):
    weights = floats(far=30000, farther=31000)
    source, result = (f"{condition} {branch(then)}" for then in ("p = Identity(x)", "p = Add(x, x)"))
    outcome = check(VECTOR, source, source, weights)
    assert (outcome.status, outcome.unreached) == ("verified", ())
    assert check(VECTOR, source, result, weights).status == "mismatch"


def test_a_threshold_that_moved_a_little_shows(check):
    source, result = (
        f"m = ReduceMean<keepdims=0>(x) c = Greater(m, {bound}) {branch('p = Identity(x)')}" for bound in "uv"
    )
    assert check(VECTOR, source, result, floats(u=7, v=7.1)).status == "mismatch"


def test_a_branch_that_no_input_takes_is_named_and_then_forced(check):
    condition = "s = Sin(x) m = ReduceMax<keepdims=0>(s) c = Greater(m, two)"
    source, result = (f"{condition} {branch(then)}" for then in ("p = Identity(x)", "p = Add(x, x)"))
    same = check(VECTOR, source, source, floats(two=2))
    assert same.status == "verified"
    assert "Not reached: the true branch of If 'y'" in same.summary()
    other = check(VECTOR, source, result, floats(two=2))
    assert (other.status, "made to take it" in other.reason) == ("unverified", True)


@pytest.mark.parametrize(
    "around",
    [
        "{}",
        "c = Less(low, top) "
        + branch("{} p = Identity(z)").replace("y = If", "z2 = If")
        + " z = Identity(z2)",
    ],
    ids=["main graph", "branch"],
)
def test_a_clip_behind_small_weights_is_reached(check, around):
    weights = floats(low=0, top=6) | {"w": RANDOM.standard_normal((8, 8), np.float32) / 5000}
    inner = "z" if around == "{}" else "r"
    source, result = (
        around.replace("Identity(z)", "Identity(r)").replace("{}", f"t = MatMul(x, w) {inner} = {last}")
        + " y = Neg(z)"
        for last in ("Clip(t, low, top)", "Relu(t)")
    )
    assert check(VECTOR, source, source, weights).unreached in ((), ("the false branch of If 'z2'",))
    assert check(VECTOR, source, result, weights).status == "mismatch"


def test_a_clip_in_a_loop_is_reached(check):
    weights = floats(low=0, top=6) | {
        "w": RANDOM.standard_normal((8, 8), np.float32) / 5000,
        "n": np.array(1),
    }
    source, result = (
        f"""y = Loop(n, , x) <body = b (int64 i, bool go, float[1,8] h) => (bool on, float[1,8] g) {{
            on = Identity(go) t = MatMul(h, w) g = {last} }}>"""
        for last in ("Clip(t, low, top)", "Relu(t)")
    )
    assert check(VECTOR, source, result, weights).status == "mismatch"


def test_a_bound_that_cannot_be_passed_is_not_named(check):
    body = "s = Sigmoid(x) y = Clip(s, low, top)"
    assert check(VECTOR, body, body, floats(low=0, top=6)).unreached == ()


def test_compare_uses_the_second_models_bounds_too(write):
    weights = floats(low=0, top=1e5)
    first, second = (
        write(f"g {VECTOR} {{ y = {node} }}", weights) for node in ("Relu(x)", "Clip(x, low, top)")
    )
    assert "an input made for" in graphport.compare(first.path, second.path).reason


def test_a_tflite_model_is_searched_through_its_twin(write, tmp_path):
    pytest.importorskip("ai_edge_litert")
    weights = floats(low=0, top=6) | {"w": RANDOM.standard_normal((8, 8), np.float32) / 5000}
    for name, last in (("first", "Clip(t, low, top)"), ("second", "Relu(t)")):
        source = write(f"g {VECTOR} {{ t = MatMul(x, w) y = {last} }}", weights)
        graphport.convert(source.path, tmp_path / f"{name}.tflite", verify=False)
    assert "a search found" in graphport.compare(tmp_path / "first.tflite", tmp_path / "second.tflite").reason


CLASSIFIER = "(float[1,8] x) => (int64[1] y)"
LAYERS = {name: RANDOM.standard_normal((8, 6), np.float32) for name in "wv"} | floats(
    lead=[50, 0, 0, 0, 0, 0]
)


def stuck(weights, last="u = Identity(s)"):
    return f"t = Tanh(x) m = MatMul(t, {weights}) s = Add(m, lead) {last} y = ArgMax<axis=1, keepdims=0>(u)"


def test_a_class_that_never_varies_is_judged_by_its_scores(check):
    outcome = check(CLASSIFIER, stuck("w", "u = LogSoftmax(s)"), stuck("w"), LAYERS)
    assert (outcome.status, "never varied" in outcome.summary()) == ("verified", True)
    assert "in another order" in check(CLASSIFIER, stuck("w"), stuck("v"), LAYERS).reason


def test_a_border_between_classes_that_moved_a_little_shows(check):
    weights = LAYERS | floats(nudge=[0, 0.02, 0.04, 0.06, 0.08, 0.1])
    source = "m = MatMul(x, w) y = ArgMax<axis=1, keepdims=0>(m)"
    result = "m = MatMul(x, w) s = Add(m, nudge) y = ArgMax<axis=1, keepdims=0>(s)"
    assert check(CLASSIFIER, source, source, weights).status == "verified"
    assert check(CLASSIFIER, source, result, weights).status == "mismatch"


def test_an_output_that_never_varies_is_not_verified(check):
    source = "s = Sin(x) e = Erf(s) c = Greater(e, two) f = Cast<to=1>(c) y = Mul(f, x)"
    outcome = check(VECTOR, source, "y = Sub(x, x)", floats(two=2))
    assert (outcome.status, "'y' was the same on every input" in outcome.reason) == ("unverified", True)


@pytest.mark.parametrize("body", ["y = Mul(x, zero)", "y = Sub(x, x)", "r = Relu(x) y = Min(r, zero)"])
def test_an_output_that_cannot_vary_is_verified(check, body):
    assert check(VECTOR, body, body, floats(zero=0)).status == "verified"


def test_detections_that_never_come_are_not_verified(write):
    text = """g (float[1,4,4] boxes, float[1,1,4] x) => (int64[?,3] y) <int64[1] most = {4}> {
        s = Sigmoid(x) y = NonMaxSuppression(boxes, s, most, half, two) }"""
    source = write(text, floats(half=[0.5], two=[2]))
    outcome = verify(source, Subject(source.path, "onnx", "the result"))
    assert (outcome.status, "empty" in outcome.reason) == ("unverified", True)


def test_other_scores_in_the_same_order_leave_a_class_that_never_varies_unverified(check):
    weights = {name: LAYERS[name] / 100 for name in "wv"} | floats(lead=[0, 1, 2, 3, 4, 5])
    assert check(CLASSIFIER, stuck("w", "u = Softmax(s)"), stuck("w"), weights).status == "verified"
    assert check(CLASSIFIER, stuck("w"), stuck("v"), weights).status == "unverified"


def test_a_branch_that_zeros_take_is_also_taken_by_other_inputs(check):
    condition = "m = ReduceL2<keepdims=0>(x) c = Less(m, tiny)"
    source, result = (f"{condition} {branch(then)}" for then in ("p = Identity(x)", "p = Add(x, x)"))
    assert check(VECTOR, source, result, floats(tiny=1e-5)).status == "mismatch"


def test_one_wrong_truth_in_a_tflite_model_is_no_rounding_difference(write, tmp_path):
    pytest.importorskip("ai_edge_litert")
    for name in "uv":
        text = f"g (float[1,8] x) => (bool[1,1] y) {{ m = ReduceMean(x) y = Greater(m, {name}) }}"
        graphport.convert(write(text, floats(u=1, v=2)).path, tmp_path / f"{name}.tflite", verify=False)
    assert graphport.compare(tmp_path / "u.tflite", tmp_path / "v.tflite").status == "mismatch"


def test_scores_are_driven_off_the_tail_of_their_sigmoid(check):
    weights = floats(big=640, low=-18) | {name: LAYERS[name] / 1000 for name in "wv"}
    source, result = (
        f"b = Mul(x, big) m = MatMul(x, {name}) l = Add(m, low) s = Sigmoid(l) y = Concat<axis=1>(b, s)"
        for name in "wv"
    )
    assert check("(float[1,8] x) => (float[1,14] y)", source, result, weights).status == "mismatch"
