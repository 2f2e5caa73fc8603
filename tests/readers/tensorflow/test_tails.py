"""Functions near zero and in their tails, where each element must keep its own digits."""

import math

import numpy as np
import pytest

from support import op_counts, run
from support.tensorflow_graphs import TextGraph, converted, fed, floats, tf

SMALL = [1e-30, -1e-8, 4e-3, -0.09, 0.11, -0.9]


def converted_and_run(folder, result):
    graph = TextGraph([result])
    model = converted(folder, graph.text, outputs=graph.outputs)
    return model, *run(model, graph.feeds).values()


@pytest.mark.parametrize(
    ("build", "function", "numbers"),
    [
        (tf.Erfc, math.erfc, [*SMALL, -9, 0.49, 0.51, 2, 5, 9]),
        (lambda x: tf.Mul(x, tf.Erfc(x)), lambda x: x * math.erfc(x), [0.3, 5.0]),
        (tf.Log1p, math.log1p, [*SMALL, 1e30]),
        (tf.Expm1, math.expm1, [*SMALL, -50, 39, 80]),
        (
            lambda x: tf.Log(tf.AddV2(tf.Sigmoid(x), 1e-30)),
            lambda x: math.log(1 / (1 + math.exp(-x)) + 1e-30),
            [-100.0, -60, -20, -15, 0],
        ),
    ],
)
def test_relative_precision(build, function, numbers, tmp_path):
    _, got = converted_and_run(tmp_path, build(fed(numbers)))
    np.testing.assert_allclose(got, [function(float(x)) for x in np.float32(numbers)], rtol=1e-5)


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: tf.Mul(tf.Mul(0.5, x), tf.Erfc(tf.Mul(tf.Neg(x), math.sqrt(0.5)))),
        lambda x: tf.Mul(x, tf.Mul(tf.Erfc(tf.RealDiv(tf.Neg(x), tf.Sqrt(2.0))), 0.5)),
    ],
)
def test_gelu_by_erfc_needs_no_tail(gelu, tmp_path):
    x = floats(9)
    (given,) = TextGraph([gelu(x)]).feeds.values()
    model, got = converted_and_run(tmp_path, gelu(x))
    assert op_counts(model)["Erf"] == 1
    assert "Exp" not in op_counts(model)
    np.testing.assert_allclose(got, [x * math.erfc(-x / math.sqrt(2)) / 2 for x in given], atol=1e-6)
