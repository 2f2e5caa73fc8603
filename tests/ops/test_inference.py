"""Inferred shapes against those that ONNX Runtime gives, for every inner tensor."""

import itertools

import numpy as np
import pytest

from graphport.api.options import Options
from graphport.readers.onnx import from_proto
from support import feeds_for, parse, run


def inferred(model):
    return from_proto(model, Options()).graph.outputs[0]


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_pools_that_round_up(pool):
    for size, kernel, stride, before, after in itertools.product(
        (4, 5, 7), (2, 3), (1, 2, 3), (0, 1), (0, 1)
    ):
        window = f"kernel_shape = [{kernel}], strides = [{stride}], pads = [{before}, {after}], ceil_mode = 1"
        model = parse(f"g (float[1,1,{size}] x) => (float[1,1,n] y) {{ y = {pool}<{window}>(x) }}")
        assert inferred(model).shape == run(model, feeds_for(model))["y"].shape, (size, window)


def test_slices_at_every_bound():
    model = parse(
        """g (float[5] x, int64[1] a, int64[1] b, int64[1] c) => (float[n] y) <int64[1] z = {0}> {
            y = Slice(x, a, b, z, c)
        }"""
    )
    bounds = (-9, -5, -1, 0, 2, 5, 9)
    for start, end, step in itertools.product(bounds, bounds, (-2, 1, 3)):
        pinned = {"a": start, "b": end, "c": step}
        feeds = {"x": np.arange(5, dtype=np.float32)} | {name: np.array([n]) for name, n in pinned.items()}
        folded = from_proto(model, Options(consts=pinned | {"x": feeds["x"]})).graph.outputs[0]
        np.testing.assert_array_equal(folded.array, run(model, feeds)["y"])


def test_symbolic_sizes_follow_the_arithmetic():
    result = inferred(
        parse("""g (float[n,3,h,8] x, float[4,3,3,3] W) => (float[a,b] y) <int64[2] flat = {0, -1}> {
            c = Conv<strides = [1, 2], pads = [1, 1, 1, 1]>(x, W)
            t = Concat<axis = 2>(c, c)
            y = Reshape(t, flat)
        }""")
    )
    assert list(map(str, result.shape)) == ["n", "32*h"]


def test_a_loop_state_that_grows_has_no_fixed_size():
    result = inferred(
        parse("""g (float[2,3] x, int64 trips) => (float[n,3] y) {
            y = Loop(trips, , x) <body = b (int64 i, bool go, float[2,3] s) => (bool go, float[m,3] t) {
                t = Concat<axis = 0>(s, x)
            }>
        }""")
    )
    assert not isinstance(result.shape[0], int)
    assert result.shape[1] == 3


def test_a_stale_declared_shape_is_not_believed():
    result = inferred(parse("g (float[n,3] x) => (float[1,3] y) <float[1,3] r> { r = Relu(x) y = Neg(r) }"))
    assert str(result.shape[0]) == "n"
