"""Converting between opsets, up and down, judged by running both models."""

import numpy as np
import onnx
import pytest

from graphport import InputError
from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.graph import schemas
from graphport.passes.opset import FIT_OPSET
from graphport.readers.onnx import from_proto
from support import assert_same, op_counts, optimized, parse, run, to_proto
from support.examples import examples

OLD = """g (float[2,4,4,4] x, float[4] G, float[4] B, float[4] M, float[4] P) => (float[2,2,10] y, float[2,4,4,4] z) {
    p = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 0.5>(x)
    b = BatchNormalization<spatial = 1>(p, G, B, M, P)
    c = Clip<min = -1.0, max = 2.0>(b)
    u = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(c)
    s = Slice<starts = [1], ends = [3], axes = [1]>(u)
    d = Dropout<ratio = 0.2>(s)
    l, r = Split<axis = 2, split = [4, 6]>(d)
    m = ReduceSum<axes = [2]>(r)
    y = Squeeze<axes = [2]>(m)
    z = Softmax(x)
}"""
NEW = """g (float[n,4,6] x, float[6] G, float[6] B) => (float[n,4,1] y) <int64[1] last = {-1}> {
    l = LayerNormalization(x, G, B)
    g = Gelu(l)
    h = HardSwish(g)
    m = Mish(h)
    s = Softmax<axis = 1>(m)
    a, b = Split<axis = 2, num_outputs = 2>(s)
    d = Sub(a, b)
    y = ReduceL2(d, last)
}"""


@pytest.mark.parametrize("opset", range(7, 27))
def test_from_the_oldest_opset_to_each(opset):
    assert optimized(OLD, 7, to_opset=opset).opset_import[0].version == opset


@pytest.mark.parametrize("opset", [9, 10, 11, 12, 13, 17, 18, 21])
def test_from_a_new_opset_to_each(opset):
    after = optimized(NEW, 20, to_opset=opset)
    assert after.opset_import[0].version == opset
    assert ("LayerNormalization" in op_counts(after)) == (opset >= 17)


def test_going_down_takes_the_ir_version_along():
    assert optimized(NEW, 20, to_opset=11).ir_version == 6


def test_going_up_finds_the_new_operators():
    there = optimized(NEW, 20, to_opset=11)
    assert {"LayerNormalization", "Gelu", "HardSwish", "Mish"} <= op_counts(
        optimized(there, to_opset=20)
    ).keys()


def test_what_an_opset_cannot_hold_is_named_with_the_lowest_that_can():
    text = "g (float[1,1,4,4] x, float[1,2,2,2] grid) => (float[1,1,2,2] y) { y = GridSample(x, grid) }"
    with pytest.raises(InputError, match=r"(?s)GridSample 'y'.*--opset 16"):
        optimized(text, to_opset=13)


@pytest.mark.parametrize(
    ("shape", "target"), [((0, 3, 4), [3, 4, 0]), ((2, 0, 0), [0, 0, 5]), ((2, 3, 4), [4, -1, 2])]
)
def test_a_computed_target_may_hold_a_zero_below_opset_14(shape, target):
    text = "g (float[a,b,c] x, int64[3] t) => (float[?,?,?] y) { y = Reshape<allowzero = 1>(x, t) }"
    optimized(text, to_opset=13, feeds={"x": np.ones(shape, np.float32).cumsum(0), "t": np.array(target)})


def test_a_zero_that_copies_a_zero_needs_no_guard():
    text = """g (float[a,b,6] x, float[a,b,2,3] like) => (float[a,b,2,3] y) {
        sizes = Shape(like)
        y = Reshape<allowzero = 1>(x, sizes) }"""
    assert "Tile" not in op_counts(optimized(text, to_opset=13, skip=("constant_reshape_target",)))


def test_an_optional_input_needs_opset_15():
    with pytest.raises(InputError, match=r"(?s)input 'x'.*--opset 15"):
        optimized("g (optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }", to_opset=13)


def test_squeezed_axes_ascend_before_opset_11():
    text = "g (float[2,3,1,1] x) => (float[2,3] y) { y = Squeeze<axes = [-1, -2]>(x) }"
    onnx.checker.check_model(optimized(text, 11, to_opset=9), full_check=True)


def test_every_opset_rule_has_an_example():
    shown = {example.rule for example in examples() if example.fires}
    assert {step.name for step in FIT_OPSET.steps} - shown == {
        "spell_out_near_one",
        "time_major_recurrence",
    }  # no runtime runs these: see below


@pytest.mark.parametrize("name", ["Expm1", "Log1p"])
def test_functions_near_one_stay_precise(name):
    if schemas.schema(name) is None:
        pytest.skip("this onnx package does not have the operator")
    source = parse(f"g (float[5] x) => (float[5] y) {{ y = {name}(x) }}", schemas.NEWEST_OPSET)
    x = np.array([0, 1e-9, -1e-5, 0.5, 20], np.float32)
    got = run(to_proto(transform(from_proto(source, Options()), Options(opset=17))), {"x": x})["y"]
    np.testing.assert_allclose(got, getattr(np, name.lower())(x), rtol=1e-6)


def test_a_batch_major_recurrence_turns_time_major():
    """ONNX Runtime has no batch-major kernel, so the same layer with Transposes written out is the judge."""
    header = "g (float[2,5,3] x, float[1,12,3] W, float[1,12,4] R) => (float[2,5,1,4] y, float[2,1,4] h)"
    source = parse(header + "{ y, h = GRU<hidden_size = 4, layout = 1>(x, W, R) }")
    judge = parse(
        header
        + """{ t = Transpose<perm = [1, 0, 2]>(x)
        a, b = GRU<hidden_size = 4>(t, W, R)
        y = Transpose<perm = [2, 0, 1, 3]>(a)
        h = Transpose<perm = [1, 0, 2]>(b) }"""
    )
    assert_same(judge, to_proto(transform(from_proto(source, Options()), Options(opset=13))))
