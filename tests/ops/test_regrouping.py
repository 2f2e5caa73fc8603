"""Algebra that floats do not obey is left undone, in every target; beside each stands a twin that is rewritten."""

import numpy as np
import pytest
from onnx import helper

from support.lite import Lite
from support.lite_examples import from_shorthand
from support.models import feeds_for, op_counts, optimized, run

RANDOM = np.random.default_rng(0)
PIXELS = np.arange(256, dtype=np.float32).reshape(1, 1, 16, 16)
BITS = (RANDOM.random((3, 4)) < 0.6).astype(np.float32)
ROUND_TRIP = (
    "a = Div(x, #255.); b = Sub(a, #.5); c = Mul(b, #3.); d = Div(c, #3.); e = Add(d, #.5); m = Mul(e, #255.)"
)
IMAGE, ROWS, LAYER = "float[1,1,16,16] x", "float[3,4] x", "float[3,4] x, float[4,4] W"


def near(mean, deviation):
    return {"x": RANDOM.normal(mean, deviation, (3, 4)).astype(np.float32)}


#: Inputs, nodes, values that show the fault, and the change to the nodes that makes the rewrite harmless.
TRAPS = {
    "floor": (IMAGE, f"{ROUND_TRIP}; y = Floor(m)", {"x": PIXELS}, ("Floor", "Tanh")),
    "cast": (IMAGE, f"{ROUND_TRIP}; y = Cast <to=2> (m)", {"x": PIXELS}, ("to=2", "to=10")),
    "comparison behind a reshape": (
        IMAGE,
        f"{ROUND_TRIP}; f = Flatten(m); g = Flatten(x); y = Less(f, g)",
        {"x": PIXELS},
        ("Less", "Max"),
    ),
    "floor in a branch": (
        f"{IMAGE}, bool k",
        f"{ROUND_TRIP}; y = If (k) <then_branch = t () => (u) {{ u = Floor(m) }}, "
        "else_branch = f () => (v) { v = Floor(x) }>",
        {"x": PIXELS, "k": np.array(True)},
        ("Floor", "Tanh"),
    ),
    "floor of a loop's state": (
        IMAGE,
        f"{ROUND_TRIP}; y = Loop (#70, #bool:True, m) <body = b (int64 i, bool k, float[1,1,16,16] s) "
        "=> (bool k, float[1,1,16,16] u) { u = Floor(s) }>",
        {"x": PIXELS},
        ("Floor", "Abs"),
    ),
    "mean of a box filter": (
        IMAGE,
        "w = ConstantOfShape <value = float[1] {1}> (#[1,1,7,7]); a = Conv(x, w); b = Div(a, #49.); y = Floor(b)",
        {"x": np.full_like(PIXELS, 255)},
        ("Floor", "Tanh"),
    ),
    "saturated activation": (
        LAYER,
        "t = MatMul(x, W); a = Clip(t, #-1., #1.); b = Mul(a, #.1); c = Div(b, #.3); d = Mul(c, #3.); y = Floor(d)",
        near(0, 5),
        ("Clip(t, #-1., #1.)", "Relu(t)"),
    ),
    "sine of a large angle": (
        ROWS,
        "a = Mul(x, #1000.); b = Mul(a, #.37); y = Sin(b)",
        near(50, 20),
        ("Sin", "Tanh"),
    ),
    "epsilon": (
        ROWS,
        "a = Sub(x, #1.); b = Add(a, #1e-8); y = Abs(b)",
        near(1, 0),
        ("1e-8", ".5"),
    ),
    "root at its edge": (
        ROWS,
        "a = Div(x, #41.); b = Sub(a, #1.); c = Mul(b, #3.); y = Sqrt(c)",
        {"x": 41 + BITS},
        ("Sqrt", "Tanh"),
    ),
    "tail of a sigmoid": (
        ROWS,
        "a = Neg(x); b = Exp(a); c = Add(b, #1.); d = Div(#1., c); y = Log(d)",
        near(-30, 5),
        ("Log", "Abs"),
    ),
    "mask beside a bias": (
        f"{ROWS}, float[4] B",
        "a = Sub(#1., x); b = Mul(a, #-1e9); c = Add(b, B); y = Softmax(c)",
        {"x": np.maximum(BITS, np.eye(3, 4, dtype=np.float32))},
        ("-1e9", "-2."),
    ),
    "mask beside a sum": (
        f"{ROWS}, float[3,4] z, float[4] B",
        "a = Sub(x, #1e8); b = Add(z, B); y = Add(a, b)",
        {"x": np.full((3, 4), 1e8, np.float32)},
        ("1e8", "2."),
    ),
    "rounding by a large number": (
        LAYER,
        "t = MatMul(x, W); a = Add(t, #12582912.); y = Sub(a, #12582912.)",
        near(0, 5),
        ("12582912.", "3."),
    ),
    "large offset that a layer would take in and give back": (
        "float[1,2,3,3] x, float[2,2,1,1] W",
        "t = Conv(x, W); a = Sub(t, #10000.); y = Add(a, #10000.)",
        {},
        ("10000.", "3."),
    ),
    "offsets that cancel ahead of a large factor": (
        ROWS,
        "a = Sub(x, #3.); b = Add(a, #3.); c = Mul(b, #-1e9); y = Div(c, #1e-4)",
        near(0, 1e-4),
        ("#-1e9); y = Div(c, #1e-4)", "#2.); y = Div(c, #3.)"),
    ),
    "large mean": (
        LAYER,
        "a = Sub(x, #101325.); b = Div(a, #30.); y = Gemm(b, W)",
        near(101325, 30),
        ("101325", "3"),
    ),
    "small deviation": (
        LAYER,
        "a = Sub(x, #20.); b = Div(a, #.002); y = Gemm(b, W)",
        near(20, 0.002),
        (".002", "7."),
    ),
    "clipped line": (
        ROWS,
        "a = Sub(x, #101325.); b = Div(a, #7.); y = Clip(b, #0., #1.)",
        near(101328, 2),
        ("101325", "3"),
    ),
    "two masks": (
        f"{ROWS}, bool[3,4] k",
        "a = Where(k, x, #-3e38); b = Where(k, #0., #-3e38); c = Mul(a, #.25); d = Mul(b, #.25); e = Add(c, d); "
        "y = Softmax(e)",
        {"k": np.zeros((3, 4), bool)},
        ("-3e38", "-9."),
    ),
}


def model_of(inputs, nodes):
    model = from_shorthand(f"g ({inputs}) {{ {nodes} }}")
    answer = run(model, feeds_for(model))["y"]
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(answer.dtype), answer.shape)
    )
    return model


@pytest.mark.parametrize("name", TRAPS)
def test_trap_keeps_its_result_and_its_twin_is_rewritten(name):
    inputs, nodes, given, harmless = TRAPS[name]
    trap, twin = model_of(inputs, nodes), model_of(inputs, nodes.replace(*harmless))
    feeds = feeds_for(trap) | given
    kept = optimized(trap, feeds=feeds)
    Lite(trap).checked(feeds)
    assert sum(op_counts(optimized(twin)).values()) < sum(op_counts(kept).values())


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Conv(x, W); b = Mul(a, #3.); c = Add(b, #500.); y = Floor(c)",
        "a = Sub(x, #123.); b = Div(a, #58.); c = Conv(b, W); y = Floor(c)",
        "a = Sub(x, #123.); c = Conv(a, W); y = Floor(c)",
    ],
)
def test_pixel_means_and_whatever_follows_a_trained_layer_still_fold(nodes):
    model = model_of("float[1,3,4,4] x, float[2,3,1,1] W", nodes)
    assert op_counts(optimized(model)) == {"Conv": 1, "Floor": 1}


def test_large_offset_still_moves_past_a_transpose():
    model = model_of(ROWS, "a = Transpose(x); b = Sub(a, #1e9); c = Transpose(b); y = Floor(c)")
    assert op_counts(optimized(model)) == {"Sub": 1, "Floor": 1}
