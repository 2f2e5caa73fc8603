"""Symbolic sizes are solved from the graph's constraints, reach its constants, and keep to a budget."""

import numpy as np
import pytest

from graphport.verify import solving
from graphport.verify.reference import Reference


def numbers(**values):
    return {name: np.array(value) for name, value in values.items()}


@pytest.fixture
def shapes(write):
    def shapes(signature, body, weights=None):
        return [
            run.shapes for run in Reference(write(f"g {signature} {{ {body} }}", weights), None, 0).runs()
        ]

    return shapes


@pytest.mark.parametrize("stored", [0, 7, 301])
def test_a_mask_spans_the_cache_and_the_new_tokens(shapes, stored):
    signature = "(float[b,total] gate, float[b,new] x, float[b,old] cache) => (float[b,total] y)"
    body = "all = Concat<axis=1>(cache, x) longer = Pad(all, pads) y = Mul(longer, gate)"
    tried = shapes(signature, body, numbers(pads=[0, stored, 0, 0]))
    assert len({run["gate"] for run in tried}) > 2
    assert all(run["gate"][1] == stored + run["x"][1] + run["cache"][1] for run in tried)
    assert max(run["x"][0] for run in tried) > 1


def test_a_size_that_is_a_multiple_of_another_is_solved(shapes):
    signature = "(float[1,n] x, float[1,m] frames) => (float[1,n] y)"
    tried = shapes(signature, "t = Tile(frames, times) y = Add(t, x)", numbers(times=[1, 37]))
    assert tried
    assert all(run["x"][1] == 37 * run["frames"][1] for run in tried)


@pytest.mark.parametrize(("right", "wrong"), [(3000, 2999), (3000, 3001), (40, 4000)])
def test_sizes_lie_on_both_sides_of_a_slices_end(check, right, wrong):
    weights = numbers(start=[0], axis=[1], right=[right], wrong=[wrong])
    source, result = (f"y = Slice(x, start, {end}, axis)" for end in ("right", "wrong"))
    assert check("(float[1,n] x) => (float[1,?] y)", source, result, weights).status == "mismatch"


def test_a_size_equals_the_constant_that_it_is_compared_with(check):
    source, result = (
        f"n = Size(x) c = {test}(n, limit) t = Neg(x) y = Where(c, x, t)" for test in ("Less", "LessOrEqual")
    )
    assert "(x [777])" in check("(float[n] x) => (float[n] y)", source, result, numbers(limit=777)).reason


def test_a_sum_of_wide_integers_is_tried_at_a_size_where_it_passes_32_bits(check):
    source = "w = Cast<to=7>(x) s = Mul(w, w) y = ReduceSum<keepdims=0>(s)"
    result = (
        "w = Cast<to=7>(x) s = Mul(w, w) t = ReduceSum<keepdims=0>(s) n = Cast<to=6>(t) y = Cast<to=7>(n)"
    )
    assert check("(uint8[1,h,w] x) => (int64 y)", source, result).status == "mismatch"


def test_a_loop_is_also_run_without_steps(shapes):
    body = """n = Size(x) y = Loop(n, , h) <body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t) {
        on = Identity(go) t = Tanh(s) }>"""
    assert (0,) in [run["x"] for run in shapes("(float[n] x, float[2] h) => (float[2] y)", body)]


def test_no_size_is_run_that_would_pass_the_memory_budget(shapes, monkeypatch):
    monkeypatch.setattr(solving, "MOST_BYTES", 100 * 100 * 4)
    body = "t = Transpose(x) p = MatMul(t, x) y = ReduceSum<keepdims=0>(p)"
    assert 60 < max(run["x"][1] for run in shapes("(float[1,n] x) => (float y)", body)) <= 100


def test_the_outcome_lists_the_sizes(check):
    outcome = check("(float[n,3] x, float[3] b) => (float[n,3] y)", "y = Add(x, b)", "y = Add(b, x)")
    assert outcome.sizes == {"x": ((1, 3), (2, 3), (67, 3))}
    assert "Sizes tried: x 1x3, 2x3, 67x3." in outcome.summary()


def test_a_constant_behind_a_long_stride_is_reached(check):
    weights = numbers(start=[0], axis=[2], a=[700], b=[701]) | {"w": np.ones((1, 1, 400), np.float32)}
    source, result = (f"c = Conv<strides=[160]>(x, w) y = Slice(c, start, {end}, axis)" for end in "ab")
    assert check("(float[1,1,n] x) => (float[1,1,?] y)", source, result, weights).status == "mismatch"


def test_inputs_keep_one_batch_size_where_the_source_would_broadcast(shapes):
    body = """n = Size(x) y = Loop(n, , h) <body = b (int64 i, bool go, float[?,2] s) => (bool on, float[?,2] t) {
        on = Identity(go) t = Tanh(s) }>"""
    tried = shapes("(float[?,?,1] x, float[?,2] h) => (float[?,2] y)", body)
    assert all(run["x"][0] == run["h"][0] for run in tried if run["x"][0])
