"""The cost, the budget and the worklist, seen through whole conversions."""

import numpy as np
import onnx
import pytest
from onnx import helper

import graphport
from graphport.ops import op
from graphport.rules import NO_MATCH, rule
from support import op_counts, optimized, parse

FORKED_CONV = """g (float[1,2,3,3] x, float[2,2,1,1] W, float[2,1,1] S) => (float[1,2,3,3] y, float[1,2,3,3] z) {
    c = Conv(x, W)
    y = Mul(c, S)
    z = Tanh(c)
}"""


def test_a_forked_conv_is_not_copied_and_the_report_says_who_reads_it():
    report = graphport.optimize(parse(FORKED_CONV), verify=False).report
    assert report.after.operators == {"Conv": 1, "Mul": 1, "Tanh": 1}
    assert [(r.rule, r.reason) for r in report.declined if r.at_fork] == [
        ("fold_affine_backward", "Conv 'c' is also read by Tanh 'z'")
    ]


def test_a_rewrite_is_tried_again_when_its_fork_goes():
    after = optimized("""g (float[1,2,3,3] x, float[2,2,1,1] W, float[2,1,1] S) => (float[1,2,3,3] y, int64[4] z) {
        c = Conv(x, W)
        y = Mul(c, S)
        z = Shape(c)
    }""")
    assert op_counts(after) == {"Conv": 1}


def test_large_shared_weights_are_not_stored_twice():
    after = optimized("""g (float[1,128] a, float[1,128] b, float[128,128] W, float[128] S) => (float[1,128] y) {
        p = MatMul(a, W)
        q = MatMul(b, W)
        m = Mul(p, S)
        y = Max(m, q)
    }""")
    assert after.ByteSize() < 1.1 * 128 * 128 * 4


def test_many_small_folds_keep_to_the_budget_of_the_model():
    count = 60
    body = "".join(
        f"t{i} = Tile(A{i}, times) y{i + 1} = Max(y{i}, t{i}) y{i}a = Neg(y{i})\n" for i in range(count)
    )
    weights = ", ".join(f"float[4] A{i}" for i in range(count))
    after = optimized(
        f"g (float[3000] y0, {weights}) => (float[3000] y{count}) <int64[1] times = {{750}}> {{ {body} }}"
    )
    assert 0 < op_counts(after)["Tile"] < count
    assert sum(len(tensor.raw_data) for tensor in after.graph.initializer) < 260 * 1024


def test_a_rule_cannot_repeat_a_random_operator(own_rules):
    @rule("Abs", exact=True, ties=True)
    def redraw(node):
        draw = node.input(0).made_by("RandomUniformLike")
        return op("RandomUniformLike", draw.input(0)) if draw else NO_MATCH

    model = parse("g (float[3] x) => (float[3] y) { r = RandomUniformLike(x) a = Abs(r) y = Sub(a, r) }")
    report = graphport.optimize(model, verify=False).report
    assert report.after.operators["RandomUniformLike"] == 1
    assert "random" in report.declined[0].reason


def test_rules_that_undo_each_other_end_in_an_error(own_rules):
    @rule("Add", exact=True, ties=True)
    def swap_forever(node):
        return op("Add", node.input(1), node.input(0))

    with pytest.raises(RuntimeError, match="swap_forever"):
        graphport.optimize(
            parse("g (float[3] a, float[3] b) => (float[3] y) { y = Add(a, b) }"), verify=False
        )


def test_an_expression_of_a_branch_is_not_shared_with_the_other():
    after = optimized("""g (bool c, float[3] x) => (float[3] y) {
        e = Exp(x)
        y = If(c) <
            then_branch = a () => (float[3] p) { t = Tanh(x) f = Exp(x) p = Add(t, f) },
            else_branch = b () => (float[3] q) { u = Tanh(x) q = Sub(u, e) }>
    }""")
    assert op_counts(after) == {"Exp": 1, "If": 1, "Tanh": 2, "Add": 1, "Sub": 1}


def test_depth_costs_no_recursion():
    depth = 3000
    nodes = [helper.make_node("Neg" if i % 3 else "Sin", [f"v{i}"], [f"v{i + 1}"]) for i in range(depth)]
    interface = [[helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [2])] for i in (0, depth)]
    model = helper.make_model(
        helper.make_graph(nodes[::-1], "g", *interface), opset_imports=[helper.make_opsetid("", 17)]
    )
    assert graphport.optimize(model, verify=False).report.after.operators == {"Sin": depth // 3}


def test_an_overridable_initializer_is_not_folded():
    model = parse("g (float[3] x, float[3] k) => (float[3] y) <float[3] k = {1, 1, 1}> { y = Mul(x, k) }")
    feeds = {"x": np.ones(3, np.float32), "k": np.full(3, 2, np.float32)}
    assert op_counts(optimized(model, feeds=feeds)) == {"Mul": 1}
