"""Loops that take no step, in both targets."""

import numpy as np
import pytest

from support import assert_same, feeds_for, op_counts, optimized, parse, run
from support.lite import Lite

GRU = """a = Gemm(v, W, B) u = MatMul(h, U) s = Add(a, u) z = Sigmoid(s) r = Sigmoid(a) q = Mul(r, u)
    t = Add(a, q) n = Tanh(t) d = Sub(h, n) k = Mul(z, d) next = Add(n, k)"""
RNN = "a = Gemm(v, W, B) u = MatMul(h, U) s = Add(a, u) next = Tanh(s)"


def recurrence(cell, start, steps="t"):
    return parse(f"""g (float[{steps},2,4] x, float[2,3] given, float[4,3] W, float[3,3] U, float[3] B)
        => (float[2,3] y, int64[3] sizes) <float[2,3] zeros = {{0, 0, 0, 0, 0, 0}}> {{
        shape = Shape <end = 1> (x)
        count = Squeeze(shape)
        y, all = Loop(count, "", {start}) <body = b (int64 i, bool c, float[2,3] h)
            => (bool c2, float[2,3] next, float[2,3] out) {{
            c2 = Identity(c) v = Gather(x, i) {cell} out = Identity(next)
        }}>
        sizes = Shape(all)
    }}""")


@pytest.mark.parametrize("start", ["given", "zeros"])
@pytest.mark.parametrize(("cell", "kind"), [(GRU, "GRU"), (RNN, "RNN")], ids=["GRU", "RNN"])
def test_a_fused_loop_gives_its_initial_state(cell, kind, start):
    before = recurrence(cell, start)
    after = optimized(before)
    assert kind in op_counts(after)
    empty = {**feeds_for(before), "x": np.zeros((0, 2, 4), np.float32)}
    assert_same(before, after, feeds=empty)
    Lite(before).checked(empty)


def test_a_sequence_of_known_length_needs_no_guard():
    assert "Where" not in op_counts(optimized(recurrence(GRU, "given", steps=5)))


def test_an_operator_of_the_source_is_left_alone():
    text = """g (float[t,2,4] x, float[1,9,4] W, float[1,9,3] R) => (float[1,2,3] y) {
        all, y = GRU <hidden_size = 3> (x, W, R) }"""
    assert op_counts(optimized(text)) == {"GRU": 1}


FILLING = """g (float[t,n,3] x) => (float[?,?] y) <int64[2] column = {1, 1}, int64[1] first = {0}> {
    shape = Shape <end = 1> (x)
    count = Squeeze(shape)
    all = Loop(count, "", x) <body = b (int64 i, bool c, float[t,n,3] rows) => (bool c2, float[t,n,3] more) {
        c2 = Identity(c) v = Gather(x, i) w = Sin(v) row = Unsqueeze(w, first) place = Reshape(i, column)
        more = ScatterND(rows, place, row)
    }>
    y = ReduceSum <keepdims = 0> (all, first)
}"""


def test_a_tensor_that_no_step_fills_keeps_its_sizes():
    empty = {"x": np.zeros((0, 2, 3), np.float32)}
    after = optimized(FILLING)
    assert "ScatterND" not in op_counts(after)
    assert run(after, empty)["y"].shape == (2, 3)
    Lite(FILLING).checked(empty, {"x": np.ones((2, 2, 3), np.float32)})
