"""Generated inputs reach the places where faults hide, and sources accept them."""

import numpy as np
import pytest

from graphport.verify import Values, verify

RANDOM = np.random.default_rng(0)


def branch(condition, then, otherwise):
    return f"""y = If({condition}) <
        then_branch = a () => (float[3] p) {{ p = {then}(x) }},
        else_branch = b () => (float[3] q) {{ q = {otherwise}(x) }}>"""


@pytest.mark.parametrize("wrong", [("Relu", "Neg"), ("Abs", "Relu")])
@pytest.mark.parametrize(
    ("inputs", "condition"),
    [("bool c", ""), ("int64 rate", "c = Equal(rate, usual)"), ("bool a, bool b", "c = Xor(a, b)")],
)
def test_both_branches_are_taken(check, inputs, condition, wrong):
    source, result = (f"{condition} {branch('c', *operators)}" for operators in (("Abs", "Neg"), wrong))
    outcome = check(f"(float[3] x, {inputs}) => (float[3] y)", source, result, {"usual": np.array(16000)})
    assert outcome.status == "mismatch"


def test_a_symbolic_size_gets_a_second_value(check):
    signature, weights = "(float[N,4] x) => (float[?,?] y)", {"row": np.array([1, -1])}
    outcome = check(signature, "y = Identity(x)", "y = Reshape(x, row)", weights)
    assert "has the shape [1, 8] instead of [2, 4]" in outcome.reason


def test_indices_cover_their_table_and_stay_inside_it(check):
    table = RANDOM.standard_normal((50, 2), np.float32)
    weights = {"good": table, "bad": np.concatenate([table[:40], -table[40:]])}
    source, result = (f"i = Cast<to=7>(x) y = Gather({name}, i)" for name in weights)
    signature = "(int32[64] x) => (float[64,2] y)"
    assert check(signature, source, source, weights).dropped == 0
    assert check(signature, source, result, weights).status == "mismatch"


def test_sizes_follow_strides_and_kernels(check):
    body = """down = Conv<strides=[7,7]>(x, w) up = ConvTranspose<strides=[7,7]>(down, w) y = Add(x, up)"""
    weights = {"w": RANDOM.standard_normal((2, 5, 7, 7), np.float32)}
    outcome = check("(float[N,C,H,W] x) => (float[N,C,H,W] y)", body, body, weights)
    assert (outcome.status, outcome.dropped) == ("verified", 0)


def test_unnamed_sizes_that_must_agree_are_found(check):
    signature, body = "(float[?,?] x, float[2,?,1] state) => (float[2,?,?] y)", "y = Add(x, state)"
    assert check(signature, body, body).status == "verified"


def test_a_run_without_a_finite_output_is_dropped_and_counted(check):
    outcome = check("(float[8] x) => (float[8] y)", "y = Log(x)", "y = Log(x)")
    assert (outcome.status, outcome.dropped) == ("verified", 1)


def test_the_finite_outputs_of_a_run_count_and_the_others_do_not(check):
    signature, source = "(float[8] x) => (float[8] y, float[8] z)", "y = Sqrt(x) z = Relu(x)"
    assert check(signature, source, "y = Sqrt(x) z = Abs(x)").status == "mismatch"
    assert check(signature, source, "z = Relu(x) y = Sqrt(z)").status == "verified"


def test_an_output_that_always_holds_infinity_is_still_checked(check):
    signature, weights = "(float[2] x) => (float[2] y)", {"mask": np.float32([0, -np.inf])}
    assert check(signature, "y = Add(x, mask)", "y = Add(mask, x)", weights).status == "verified"
    assert check(signature, "y = Add(x, mask)", "y = Sub(mask, x)", weights).status == "mismatch"


def test_a_source_that_takes_no_generated_input_asks_for_data(check):
    body = "y = Reshape(x, shape)"
    outcome = check("(float[1001] x, int64[2] shape) => (float[?,?] y)", body, body)
    assert outcome.status == "unverified"
    assert "--data" in outcome.reason
    assert "'shape' (int64)" in outcome.reason


def test_an_input_with_a_default_is_overridden(write):
    weights = {"w": np.float32([1, 2]), "folded": np.float32([1, 2])}
    texts = [f"g (float[2] x, float[2] w) => (float[2] y) {{ y = Mul(x, {name}) }}" for name in weights]
    assert verify(write(texts[0], weights), write(texts[1], weights)).status == "mismatch"
    assert verify(write(texts[0], weights, overridable=()), write(texts[1], weights)).status == "verified"


def test_promised_values_and_pinned_inputs_are_kept_to(write):
    text = "g (float[9] x, float k) => (float[9] y) { t = Abs(x) y = Pow(t, k) }"
    source = write(text, values={"x": Values(0, 3)}, constants={"k": np.array(1, np.float32)})
    assert verify(source, write("g (float[9] x) => (float[9] y) { y = Floor(x) }")).status == "verified"


@pytest.mark.parametrize("opset", [9, 17])
def test_random_operators_get_the_same_draws_wherever_they_stand(check, opset):
    signature = "(float[N,5] x) => (float[N,5] y)"
    first, second = "a = RandomNormalLike(x)", "b = RandomUniformLike<high=3.0>(x)"
    source = f"dead = RandomNormalLike(x) {first} {second} y = Sub(a, b)"
    assert check(signature, source, f"{second} {first} y = Sub(a, b)", opset=opset).status == "verified"
    twins = f"{first} b = RandomNormalLike(x) y = Sub(a, b)"
    assert check(signature, twins, f"{first} y = Sub(a, a)", opset=opset).status == "mismatch"


def test_the_seed_decides_the_inputs(check):
    arguments = ("(float[8] x) => (float[8] y)", "y = Relu(x)", "y = Abs(x)")
    first, again, other = (check(*arguments, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first.errors != other.errors
    assert "seed 1" in first.summary()


def test_inputs_too_large_to_make_up_are_not_made(check):
    outcome = check("(float[1000000,1000000] x) => (float[1000000,1000000] y)", "y = Neg(x)", "y = Neg(x)")
    assert (outcome.status, "too many" in outcome.reason) == ("unverified", True)
