"""Quantized models are compared layer by layer, so that a rounding difference does not spread."""

import numpy as np

from graphport.verify import verify

DEPTH, WIDTH, ROWS = 6, 64, 400
RANDOM = np.random.default_rng(0)
MATRICES = [RANDOM.standard_normal((WIDTH, WIDTH), np.float32) / 3 for _ in range(DEPTH)]
STEP = np.array(0.037, np.float32)
SIGNATURE = f"g (float[{ROWS},{WIDTH}] x) => (float[{ROWS},{WIDTH}] y)"


def source(write):
    """Layers of MatMul and an 8-bit quantizer, in which one rounding difference changes a whole row."""
    layers = [
        f"""m{n} = MatMul(v{n}, w{n}) d{n} = Div(m{n}, step) c{n} = Clip(d{n}, low, high)
        q{n} = Round(c{n}) v{n + 1} = Mul(q{n}, step)"""
        for n in range(DEPTH)
    ]
    weights = {f"w{n}": matrix for n, matrix in enumerate(MATRICES)}
    weights |= {"step": STEP, "low": np.array(-128, np.float32), "high": np.array(127, np.float32)}
    return write(f"{SIGNATURE} {{ v0 = Identity(x) {' '.join(layers)} y = Identity(v{DEPTH}) }}", weights)


def streamlined(write, shift=0.0):
    """The same without the steps, transposed and unsigned. `shift` moves one channel of layer 3."""
    layers = [
        f"""M{n} = MatMul(w{n}, V{n}) A{n} = Add(M{n}, b{n}) C{n} = Clip(A{n}, low, high)
        Q{n} = Round(C{n}) V{n + 1} = Sub(Q{n}, middle)"""
        for n in range(DEPTH)
    ]
    weights = {f"w{n}": matrix.T / (STEP if n == 0 else 1) for n, matrix in enumerate(MATRICES)}
    weights |= {f"b{n}": np.full((WIDTH, 1), 128, np.float32) for n in range(DEPTH)}
    weights["b3"][5] += shift
    weights |= {name: np.array(n, np.float32) for name, n in {"low": 0, "high": 255, "middle": 128}.items()}
    body = f"V0 = Transpose(x) {' '.join(layers)} S = Mul(V{DEPTH}, step) y = Transpose(S)"
    return write(f"{SIGNATURE} {{ {body} }}", weights | {"step": STEP})


def test_rounding_differences_that_spread_are_no_mismatch(write):
    outcome = verify(source(write), streamlined(write))
    assert (outcome.status, outcome.dropped) == ("verified", 0)
    assert outcome.errors[0].relative > 0.01
    assert f"{DEPTH} quantized tensors compared layer by layer" in outcome.summary()


def test_a_threshold_that_is_off_by_a_tenth_of_a_step_in_one_channel_is_found(write):
    outcome = verify(source(write), streamlined(write, shift=0.1))
    assert outcome.status == "mismatch"
    assert (outcome.parting.tensor, outcome.parting.counterpart) == ("Q3", "q3")


def test_a_sum_that_cancels_may_fall_on_either_side_of_a_threshold(check):
    signs = np.sign(MATRICES[0])
    weights = {"signs": signs, "scaled": signs * np.float32(0.113)}
    weights |= {name: np.array(n, np.float32) for name, n in {"zero": 0, "one": 1, "minus": -1}.items()}
    source, result, wrong = (
        f"p = Greater(x, zero) b = Where(p, one, minus) m = MatMul(b, {w}) q = {test}(m, zero) y = Cast<to=1>(q)"
        for w, test in [("scaled", "GreaterOrEqual"), ("signs", "GreaterOrEqual"), ("signs", "Greater")]
    )
    signature = SIGNATURE.removeprefix("g ")
    outcome = check(signature, source, result, weights)
    assert (outcome.status, outcome.errors[0].absolute) == ("verified", 1)
    assert check(signature, result, wrong, weights).status == "mismatch"  # whole numbers do not round
