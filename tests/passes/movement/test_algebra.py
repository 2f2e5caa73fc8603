"""The normal form against NumPy, and its decompositions at symbolic sizes against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from graphport.passes.movement.algebra import Movement
from support import assert_same, op_counts, optimized, parse

SHAPES = [(24,), (2, 12), (6, 4), (4, 6), (2, 3, 4), (3, 1, 8), (2, 2, 3, 2), (1, 4, 3, 2)]


def done(movement, array):
    moved = array.reshape(movement.blocks).transpose(movement.order) if movement.blocks else array
    return moved.reshape(movement.target)


def every_movement():
    cells = np.arange(24)
    for blocks in SHAPES:
        for order in itertools.permutations(range(len(blocks))):
            yield Movement.of((24,), blocks, order, (24,)), cells.reshape(blocks).transpose(order).ravel()


def test_movements_are_equal_exactly_if_they_do_the_same():
    for (a, by_a), (b, by_b) in itertools.combinations(every_movement(), 2):
        assert (a == b) == np.array_equal(by_a, by_b)


def test_composition_and_inverse():
    composed = 0
    for (a, by_a), (b, by_b) in itertools.product(every_movement(), repeat=2):
        assert a.then(a.inverse).is_identity
        if (both := a.then(b)) is not None:
            np.testing.assert_array_equal(done(both, np.arange(24)), by_a[by_b])
            composed += 1
    assert composed > 1000


def test_a_resized_movement_commutes_with_broadcasting():
    windows = Movement.of((4, 6, 5), (2, 2, 2, 3, 5), (0, 2, 1, 3, 4), (4, 6, 5))
    assert [windows.axis(axis) for axis in range(3)] == [None, None, 2]
    assert windows.resized((4, 1, 5)) is None  # rows and columns are mixed
    x = np.arange(120).reshape(4, 6, 5)
    for shape in ((1, 1, 5), (4, 6, 1)):
        y = np.random.default_rng(0).integers(100, size=shape)
        np.testing.assert_array_equal(
            done(windows, x) + done(windows.resized(shape), y), done(windows, x + y)
        )


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (  # no constant target can move two unknown sizes
            """g (float[a,b] x) => (float[1,a,b,1] y) <int64[1] first = {0}, int64[1] last = {-1}> {
                u = Unsqueeze(x, first)
                y = Unsqueeze(u, last)
            }""",
            {"Unsqueeze": 1},
        ),
        (  # [0, -1, 6] would fail where a is 0
            """g (float[a,1,b,6] x) => (float[a,b,2,3] y) <int64[1] second = {1}, int64[4] s = {0, 0, 2, 3}> {
                u = Squeeze(x, second)
                y = Reshape(u, s)
            }""",
            {"Squeeze": 1, "Reshape": 1},
        ),
        (
            """g (float[a,b,6] x) => (float[a,b,6] y)
                <int64[4] s = {0, 0, 2, 3}, int64[4] t = {0, 0, 3, 2}, int64[3] u = {0, 0, 6}> {
                c = Reshape(x, s)
                d = Transpose <perm = [1,0,3,2]> (c)
                e = Reshape(d, t)
                f = Transpose <perm = [1,0,2,3]> (e)
                y = Reshape(f, u)
            }""",
            {"Reshape": 2, "Transpose": 1},
        ),
    ],
)
def test_a_decomposition_holds_at_every_size(text, left):
    before = parse(text)
    after = optimized(before)
    assert op_counts(after) == left
    for sizes in itertools.product((0, 1, 3), repeat=2):
        named = dict(zip("ab", sizes, strict=True))
        shape = [
            named.get(dim.dim_param, dim.dim_value)
            for dim in before.graph.input[0].type.tensor_type.shape.dim
        ]
        assert_same(before, after, feeds={"x": np.random.default_rng(0).random(shape, np.float32)})


def test_a_constant_is_not_carried_into_a_symbolic_shape():
    text = """g (float[a,b] x, float[6] W) => (float[a,b] y) <int64[1] flat = {6}> {
        r = Reshape(x, flat)
        m = Max(r, W)
        s = Shape(x)
        y = Reshape(m, s)
    }"""
    after = optimized(text, feeds={"x": np.ones((3, 2), np.float32)})
    assert op_counts(after)["Reshape"] == 2
