"""Layouts that cross the borders of subgraphs."""

import numpy as np

from support import op_counts, optimized

ALONE = ("solve_layouts",)


def test_transposes_cancel_inside_both_branches():
    after = optimized(
        """g (float[2,3,4] x, bool flag, float[3,3,1] W) => (float[2,3,4] y) {
        t = Transpose <perm = [0,2,1]> (x)
        u = If (flag) <
            then_branch = a () => (float[2,4,3] r) {
                p = Transpose <perm = [0,2,1]> (t)  q = Conv(p, W)  r = Transpose <perm = [0,2,1]> (q)
            },
            else_branch = b () => (float[2,4,3] s) { s = Relu(t) }>
        y = Transpose <perm = [0,2,1]> (u)
    }""",
        only=ALONE,
    )
    assert op_counts(after) == {"If": 1, "Conv": 1, "Relu": 1}


LOOP = """g (float[2,4,3] x, int64 trips, float[3,3,1] W) => (float[2,4,3] y, float[?,2,3,4] z) {
    y, steps = Loop (trips, , x) <
        body = b (int64 i, bool go, float[2,4,3] state) => (bool again, float[2,4,3] next, float[2,4,3] step) {
            again = Identity(go)
            p = Transpose <perm = [0,2,1]> (state)
            q = Conv(p, W)
            next = Transpose <perm = [0,2,1]> (q)
            step = Neg(next)
        }>
    z = Transpose <perm = [0,1,3,2]> (steps)
}"""


def test_a_loop_carries_and_stacks_in_the_layout_of_its_body_for_any_number_of_trips():
    x = np.random.default_rng(0).standard_normal((2, 4, 3)).astype(np.float32)
    for trips in (0, 3):
        after = optimized(LOOP, only=ALONE, feeds={"x": x, "trips": np.array(trips)})
        assert [node.op_type for node in after.graph.node] == ["Transpose", "Loop", "Transpose"]
        assert op_counts(after)["Transpose"] == 2


def test_a_scan_slices_carries_and_stacks_in_the_layout_of_its_body():
    after = optimized(
        """g (float[2,3,4] start, float[5,2,3,4] x, float[3,3,1] W) => (float[2,3,4] y, float[5,2,3,4] z) {
        s = Transpose <perm = [0,2,1]> (start)
        t = Transpose <perm = [0,1,3,2]> (x)
        last, steps = Scan (s, t) <num_scan_inputs = 1,
            body = b (float[2,4,3] state, float[2,4,3] item) => (float[2,4,3] next, float[2,4,3] step) {
                sum = Add(state, item)
                p = Transpose <perm = [0,2,1]> (sum)
                q = Conv(p, W)
                next = Transpose <perm = [0,2,1]> (q)
                step = Neg(next)
            }>
        y = Transpose <perm = [0,2,1]> (last)
        z = Transpose <perm = [0,1,3,2]> (steps)
    }""",
        only=ALONE,
    )
    assert "Transpose" not in op_counts(after)


def test_two_transposes_around_a_loop_do_not_become_one_inside_it():
    after = optimized(
        """g (float[3,3] x, int64 trips, float[3,3] other) => (float[3,3] y) {
        t = Transpose(x)
        u = Loop (trips, , t) <body = b (int64 i, bool go, float[3,3] state) => (bool again, float[3,3] next) {
            again = Identity(go)
            pinned = Einsum <equation = "ab,bc->ac"> (other, other)
            next = Add(state, pinned)
        }>
        y = Transpose(u)
    }""",
        only=ALONE,
    )
    assert [node.op_type for node in after.graph.node] == ["Transpose", "Loop", "Transpose"]
