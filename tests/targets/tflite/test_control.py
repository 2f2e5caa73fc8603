"""If, Loop and Scan as IF and WHILE."""

import numpy as np
import pytest

from support.lite import Lite

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_branches_may_give_constants_captures_and_other_shapes():
    lite = Lite("""
        g (bool c, float[n,3] x, float[3] W) => (float[?,3] y, float[?] z, float[?,3] w) {
            t = Sin(x)
            y, z, w = If (c) <
                then_branch = a () => (float[?,3] a1, float[?] a2, float[?,3] a3) {
                    a1 = Identity(t)
                    a2 = Identity(W)
                    a3 = Identity(t)
                },
                else_branch = b () => (float[?,3] b1, float[?] b2, float[?,3] b3) {
                    b1 = Concat <axis=0> (x, t)
                    b2 = ReduceMax <axes=[1], keepdims=0> (x)
                    b3 = Mul(x, W)
                }>
        }""").checked()
    assert lite.counts["IF"] == 1


@pytest.mark.parametrize("rows", ["2", "n"])
@pytest.mark.parametrize("trips", ["three, ", "count, ", '"", ', "count, go"])
@pytest.mark.parametrize("step", ["Add(s, x)", "Identity(s)", "Identity(x)"])
def test_loop_with_state_captures_and_a_stack(step, trips, rows):
    trips = trips if trips.endswith("go") else trips + ("go" if trips.startswith('""') else '""')
    again = "Less(i, three)" if "go" in trips else "Identity(c)"
    lite = Lite(f"""
        g (int64 count, bool go, float[{rows},3] x) => (float[?,3] y, float[?,?,3] z, int64[?] w)
          <int64 three = {{3}}> {{
            start = Cos(x)
            y, z, w = Loop ({trips}, start) <body = b (int64 i, bool c, float[?,3] s)
                                                 => (bool again, float[?,3] next, float[?,3] item, int64 j) {{
                again = {again}
                next = {step}
                item = Identity(s)
                j = Mul(i, i)
            }}>
        }}""")
    lite.checked(*({"count": np.array(n), "go": np.array(True), "x": X} for n in (1, 6)))


def test_state_that_grows_in_nested_loops():
    Lite("""
        g (int64 count, float[2,3] x) => (float[?,3] y) {
            y = Loop (count, "", x) <body = b (int64 i, bool c, float[?,3] s) => (bool c1, float[?,3] next) {
                c1 = Identity(c)
                next = Loop (i, "", s) <body = d (int64 j, bool e, float[?,3] t) => (bool e1, float[?,3] u) {
                    e1 = Identity(e)
                    v = Tanh(t)
                    u = Concat <axis=0> (v, x)
                }>
            }>
        }""").checked(*({"count": np.array(n), "x": X} for n in (0, 4)))


def test_scan_in_both_directions():
    Lite("""
        g (float[3] s, float[3,n] x) => (float[3] y, float[3,n] z) {
            y, z = Scan (s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                                scan_output_axes=[1], scan_output_directions=[1],
                                body = b (float[3] t, float[3] item) => (float[3] next, float[3] out) {
                next = Add(t, item)
                out = Mul(t, item)
            }>
        }""").checked()


def test_state_and_stack_that_start_empty():
    Lite("""
        g (int64 count, float[1,3] x) => (float[?,3] y, float[?] z) <float[0,3] empty = {}> {
            y, z = Loop (count, "", empty) <body = b (int64 i, bool c, float[?,3] s)
                                                 => (bool c1, float[?,3] next, float item) {
                c1 = Identity(c)
                next = Concat <axis=0> (s, x)
                item = Cast <to=1> (i)
            }>
        }""").checked({"count": np.array(3), "x": X[:1]})


def test_convolution_after_a_branch_of_unknown_rank():
    Lite("""
        g (bool c, float[2,3,5,1] x, float[4,3,2] W) => (float[?,4,?] y) <int64[1] last = {3}> {
            t = If (c) <then_branch = a () => (a1) { a1 = Squeeze(x, last) },
                        else_branch = b () => (b1) { b1 = Neg(x) }>
            u = Relu(t)
            y = Conv(u, W)
        }""").checked(
        {"c": np.array(True), "x": np.linspace(-1, 1, 30, dtype=np.float32).reshape(2, 3, 5, 1)}
    )


def test_loop_of_no_steps():
    Lite("""
        g (float[2] x) => (float[2] y, int64[2] w) <int64 none = {0}> {
            y, z = Loop (none, "", x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] u) {
                d = Identity(c)
                t = Sin(s)
                u = Cos(s)
            }>
            shape = Shape(z)
            top = ReduceSum(z)
            whole = Cast <to=7> (top)
            sum = Add(shape, whole)
            w = Squeeze(sum)
        }""").checked()


def test_float64_that_is_read_inside_a_branch_and_after_it():
    Lite("""
        g (bool c, double[3] x) => (double[3] y) {
            t = If (c) <then_branch = a () => (a1) { a1 = Tanh(x) }, else_branch = b () => (b1) { b1 = Neg(x) }>
            y = Mul(t, x)
        }""").checked()
