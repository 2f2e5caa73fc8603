"""Counted loops and recurrent cells in many forms. `optimized` runs each before and after, and compares."""

import itertools
import re

import numpy as np
import pytest

from support import assert_same, op_counts, optimized, parse

ENDINGS = {
    "Less": "Less({}, n)",
    "LessOrEqual": "LessOrEqual({}, n)",
    "Greater": "Greater({}, n)",
    "swapped": "GreaterOrEqual(n, {})",
}


def counting(first, later, stride):
    return parse(f"""g (int32 a, int32 n, float x) => (int32 last, float y, int32[?] seen) <int32 k = {{{stride}}}> {{
        go = {first.format("a")}
        last, y, seen = Loop <body = b (int64 i, bool c, int32 j, float s)
            => (bool c2, int32 j2, float s2, int32 out) {{
            j2 = Add(j, k)
            s2 = Sin(s)
            out = Mul(j, j)
            c2 = {later.format("j2")}
        }}> ( , go, a, x)
    }}""")


def assert_same_counts(before, after):
    for a, n in itertools.product([-4, 0, 3], [-5, 0, 1, 3, 7]):
        assert_same(
            before, after, feeds={"a": np.array(a, "i4"), "n": np.array(n, "i4"), "x": np.array(1, "f4")}
        )


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_counter_gives_the_number_of_steps(ending, size):
    before = counting(ENDINGS[ending], ENDINGS[ending], -size if ending == "Greater" else size)
    after = optimized(before)
    assert not any("Less" in kind or "Greater" in kind for kind in op_counts(after))
    assert_same_counts(before, after)


@pytest.mark.parametrize("first", ["LessOrEqual({}, n)", "Less(n, {})", "Equal({}, n)"])
def test_a_first_test_that_differs_from_the_later_ones_is_kept(first):
    before = counting(first, "Less({}, n)", 1)
    assert_same_counts(before, optimized(before))


JOINED_GRU = """
    xh = Concat <axis = 1> (xt, h)
    sums = Gemm(xh, W7x8, B8)
    gates = Sigmoid(sums)
    r, z = Split <axis = 1> (gates)
    rh = Mul(r, h)
    xrh = Concat <axis = 1> (xt, rh)
    product = MatMul(xrh, W7x4)
    raw = Add(product, B4)
    cand = Tanh(raw)
    kept = Mul(z, h)
    rest = Sub(one, z)
    fresh = Mul(rest, cand)
    h1 = Add(kept, fresh)"""
RESET_AFTER_GRU = """
    xs = Gemm <transB = 1> (xt, W12x3, B12)
    hs = Gemm(h, W4x12, C12)
    xr, xz, xc = Split <axis = 1> (xs)
    hr, hz, hc = Split <axis = 1> (hs)
    rs = Add(xr, hr)
    zs = Add(hz, xz)
    r = Sigmoid(rs)
    z = Sigmoid(zs)
    scaled = Mul(hc, r)
    raw = Add(scaled, xc)
    cand = Tanh(raw)
    gap = Sub(h, cand)
    part = Mul(z, gap)
    h1 = Add(cand, part)"""
PEEPHOLE_LSTM = """
    xs = MatMul(xt, W3x16)
    sums = Gemm(h, W4x16, xs)
    si, sg, sf, so = Split <axis = 1> (sums)
    pi = Mul(c, B4)
    ti = Add(si, pi)
    tf = Add(sf, one)
    gi = Sigmoid(ti)
    gf = Sigmoid(tf)
    gg = Tanh(sg)
    old = Mul(gf, c)
    new = Mul(gg, gi)
    c1 = Add(old, new)
    po = Mul(C4, c1)
    to = Add(so, po)
    go = Sigmoid(to)
    squashed = Tanh(c1)
    h1 = Mul(go, squashed)"""
DENSE_THEN_RNN = """
    dense = Gemm(xt, W3x5, B5)
    lit = Softmax(dense)
    a = MatMul(lit, W5x4)
    sums = Gemm(h, W4x4, a)
    h1 = Tanh(sums)"""
STACK = re.sub(r"\bh\b", "c", DENSE_THEN_RNN).replace("h1", "c1") + RESET_AFTER_GRU.replace(
    "(xt, W12x3", "(c1, W12x4"
)
CELLS = {
    "joined GRU": (JOINED_GRU, {"GRU": 1}),
    "GRU whose gate weighs the candidate": (
        JOINED_GRU.replace("(z, h)", "(z, cand)").replace("(rest, cand)", "(rest, h)"),
        {"GRU": 1},
    ),
    "reset after": (RESET_AFTER_GRU, {"GRU": 1}),
    "hard gates": (RESET_AFTER_GRU.replace("Sigmoid", "HardSigmoid <alpha = 0.3, beta = 0.4>"), {"GRU": 1}),
    "clipped gates": (re.sub(r"Sigmoid\((\w+)\)", r"Clip(\1, zero, one)", JOINED_GRU), {"GRU": 1}),
    "peepholes": (PEEPHOLE_LSTM, {"LSTM": 1}),
    "other activations": (PEEPHOLE_LSTM.replace("Tanh(sg)", "Softsign(sg)"), {"LSTM": 1}),
    "layers before the cell": (DENSE_THEN_RNN, {"RNN": 1}),
    "stack": (STACK, {"RNN": 1, "GRU": 1}),
}


def network(cell, *, lengths=False, steps="t", output="Where(done, zero, h1)", index="i"):
    """A batch-major loop over `cell`, which reads `xt`, `h` and maybe `c`, and makes `h1` and `c1`."""
    states = ["h", "c"] if "c1" in cell else ["h"]
    weights = (
        f"float[{name[1:].replace('x', ',')}] {name}" for name in sorted(set(re.findall(r"[WBC]\d\w*", cell)))
    )
    masks = "".join(
        f"{s}2 = Where(done, {s}, {s}1)\n" if lengths else f"{s}2 = Identity({s}1)\n" for s in states
    )

    def each(pattern):
        return ", ".join(pattern.format(state) for state in states)

    return parse(f"""g (float[b,t,3] x, int32[b] len, int64 n, {each("float[b,4] {}0")}, {", ".join(weights)})
        => ({each("float[b,4] {}_end")}, float[?,b,4] y)
        <float zero = {{0}}, float one = {{1}}, int64 second = {{1}}, int64 two = {{2}}, int64[1] column = {{1}}> {{
        shape = Shape(x)
        t = Gather(shape, second)
        top = Sub(t, second)
        {each("{}_end")}, y = Loop <body = step (int64 i, bool on, {each("float[b,4] {}")})
            => (bool on, {each("float[b,4] {}2")}, float[b,4] out) {{
            back = Sub(top, i)
            xt = Gather <axis = 1> (x, {index})
            now = Cast <to = 6> (i)
            over = GreaterOrEqual(now, len)
            done = Unsqueeze(over, column)
            {cell}
            {masks}
            out = {output if lengths else "Identity(h1)"}
        }}> ({steps}, , {each("{}0")})
    }}""")


def recurrent(before, steps=2):
    """The loops and recurrent operators after optimizing, which gave the same results for odd lengths too."""
    random = np.random.default_rng(0)
    given = {name: random.standard_normal((5, 4), np.float32) for name in ("h0", "c0")}
    given |= {
        "x": random.standard_normal((5, 3, 3), np.float32),
        "len": np.int32([0, 2, 3, 7, -1]),
        "n": np.array(steps),
    }
    after = optimized(before, feeds={info.name: given[info.name] for info in before.graph.input})
    return {kind: count for kind, count in op_counts(after).items() if kind in ("Loop", "GRU", "LSTM", "RNN")}


@pytest.mark.parametrize("lengths", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_a_cell_becomes_its_operator(name, lengths):
    cell, expected = CELLS[name]
    assert recurrent(network(cell, lengths=lengths)) == expected


def test_the_steps_may_run_backward_or_stop_early():
    assert recurrent(network(JOINED_GRU, index="back")) == {"GRU": 1}
    assert recurrent(network(JOINED_GRU, steps="two", lengths=True)) == {"GRU": 1}


def test_a_loop_that_may_take_no_step_stays():
    assert recurrent(network(JOINED_GRU, steps="n"), steps=0) == {"Loop": 1}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Where(done, one, h1)", "GRU"),
        ("Identity(h1)", "Loop"),
        ("Identity(h2)", "Loop"),
        ("Where(done, h1, zero)", "Loop"),
    ],
)
def test_what_an_ended_sequence_gives_is_kept(output, expected):
    assert recurrent(network(JOINED_GRU, lengths=True, output=output)) == {expected: 1}


NEAR_MISSES = [
    ("Add", "Sub"),
    ("Sub", "Add"),
    ("Mul", "Add"),
    ("Sigmoid", "Tanh"),
    ("one", "zero"),
    ("z", "r"),
]
NEAR_MISSES += [("h", "cand"), ("c1", "c"), ("c", "h"), ("gi", "gf"), ("hc", "xc"), ("xc", "h"), ("rh", "h")]


@pytest.mark.parametrize("name", ["joined GRU", "reset after", "peepholes"])
def test_every_near_miss_is_still_computed_right(name):
    cell, outcomes = CELLS[name][0], []
    for word, other in NEAR_MISSES:
        for found in re.finditer(rf"\b{word}\b(?![^\n]*=[^\n]*\()", cell):
            if (
                other[0].isupper()
                or other in ("zero", "h", "c")
                or re.search(rf"\b{other}\b.*=", cell[: found.start()])
            ):
                outcomes.append(
                    "Loop" in recurrent(network(cell[: found.start()] + other + cell[found.end() :]))
                )
    assert outcomes.count(True) > 5


@pytest.mark.parametrize(
    ("start", "test", "bound", "stride"),
    [
        ("zero", "Less", "n", 2),
        ("zero", "LessOrEqual", "n", 1),
        ("a", "Less", "n", 1),
        ("a", "Less", "largest", 1),
        ("a", "Greater", "least", -1),
    ],
)
def test_a_bound_that_means_no_limit_does_not_overflow(start, test, bound, stride):
    text = f"""g (int64 a, int64 n, float x) => (float y)
        <int64 zero = {{0}}, int64 k = {{{stride}}}, int64 largest = {{{2**63 - 1}}}, int64 least = {{{-(2**63)}}},
         float enough = {{100}}> {{
        go = {test}({start}, {bound})
        last, y = Loop <body = b (int64 i, bool c, int64 j, float s) => (bool c2, int64 j2, float s2) {{
            j2 = Add(j, k)
            s2 = Add(s, s)
            within = {test}(j2, {bound})
            small = Less(s2, enough)
            c2 = And(within, small)
        }}> ( , go, {start}, x)
    }}"""
    optimized(text, feeds={"a": np.array(-3 * stride), "n": np.array(2**63 - 1), "x": np.array(1, "f4")})


@pytest.mark.parametrize(
    ("steps", "index", "cell", "left"),
    [
        (5, "back", "h1 = Tanh(s)  out = Identity(h1)", "RNN"),
        (3, "i", "row = Gather(rows, i)  t = Add(s, row)  h1 = Tanh(t)  out = Identity(h1)", "Loop"),
        (3, "i", "h1 = Tanh(s)  low = Gather(lows, i)  out = Clip(h1, low)", "Loop"),
    ],
    ids=["an index that wraps around", "an input of one row", "a bound for each step"],
)
def test_a_step_that_is_no_plain_slice_is_computed_right(steps, index, cell, left):
    after = optimized(f"""g (float[3,2,3] x, float[3,1,4] rows, float[3] lows, float[2,4] h0,
        float[3,4] W, float[4,4] R) => (float[2,4] end, float[?,2,4] y) <int64 n = {{{steps}}}, int64 top = {{2}}> {{
        end, y = Loop <body = b (int64 i, bool c, float[2,4] h) => (bool c, float[2,4] h1, float[2,4] out) {{
            back = Sub(top, i)
            xt = Gather(x, {index})
            a = MatMul(xt, W)
            s = Gemm(h, R, a)
            {cell}
        }}> (n, , h0)
    }}""")
    assert op_counts(after)[left] == 1


@pytest.mark.parametrize("batch", [1, 2])
def test_an_open_batch_is_broadcast_against_a_state_of_fixed_rows(batch):
    text = """g (float[4,n,3] x, float[2,5] H, float[3,5] W, float[5,5] R) => (float[2,5] y) <int64 steps = {4}> {
        y = Loop <body = b (int64 i, bool c, float[2,5] h) => (bool c, float[2,5] h1) {
            xt = Gather(x, i)
            a = MatMul(xt, W)
            r = MatMul(h, R)
            s = Add(a, r)
            h1 = Tanh(s)
        }> (steps, , H)
    }"""
    assert op_counts(optimized(text, feeds={"x": np.ones((4, batch, 3), np.float32)}))["RNN"] == 1
