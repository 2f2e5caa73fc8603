"""Simulated quantizers around layers become real ones, and the layers then run on integers."""

import numpy as np
import pytest

from support import op_counts, run
from support.lite import Lite
from support.tensorflow_graphs import TextGraph, converted, floats, tf

VALID = {"strides": [1, 1, 1, 1], "padding": "VALID"}
KERNEL = np.random.default_rng(0).uniform(-1, 1, (1, 1, 3, 4)).astype(np.float32)
KERNEL[..., 3] = 0  # a pruned channel
REACH = np.abs(KERNEL).max(axis=(0, 1, 2))


def simulated(x, low, high, bits=8, narrow=False):
    """TensorFlow's documented arithmetic, in float64."""
    first, last = int(narrow), 2**bits - 1
    step = np.where(high == low, 1, (np.float64(high) - low) / (last - first))
    zero = np.floor(np.clip(first - low / step, first, last) + 0.5)
    return (np.clip(np.floor(x / step + 0.5) + zero, first, last) - zero) * step


def both_results(folder, y):
    graph = TextGraph([y])
    model = converted(folder, graph.text, outputs=graph.outputs)
    return model, Lite(model), graph.feeds


@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (8, True), (4, False)])
def test_fake_quantizers_give_integer_layers(tmp_path, bits, narrow):
    factors, offsets = np.float32([0.5, -2, 1, 3]), np.float32([0.1, 0.2, -0.3, 0.4])
    x = tf.FakeQuantWithMinMaxArgs(floats(1, 5, 5, 3), min=-1.0, max=1.7, num_bits=bits, narrow_range=narrow)
    w = tf.FakeQuantWithMinMaxVarsPerChannel(KERNEL, -REACH, REACH, num_bits=bits, narrow_range=True)
    normal = tf.AddV2(tf.Mul(tf.Conv2D(x, w, **VALID), factors), offsets)
    model, lite, feeds = both_results(tmp_path, tf.FakeQuantWithMinMaxVars(tf.Relu(normal), 0.0, 5.1))
    (image,) = feeds.values()
    sums = simulated(image, -1.0, 1.7, bits, narrow) @ simulated(KERNEL, -REACH, REACH, bits, True)[0, 0]
    expected = simulated(np.maximum(sums * factors + offsets, 0), 0.0, 5.1).astype(np.float32)
    ((name, got),) = run(model, feeds).items()
    assert np.mean(np.abs(got - expected) > 1e-5) < 0.02
    lite.assert_gives({name: expected}, feeds, absolute=0.02)
    assert op_counts(model)["QuantizeLinear"] == 2
    assert lite.counts["DEQUANTIZE"] == lite.counts["CONV_2D"] == 1, lite.counts
    assert lite.counts["DEPTHWISE_CONV_2D"] == lite.counts["MUL"] == 0


@pytest.mark.parametrize("signed", [True, False])
def test_quantize_and_dequantize_with_a_range_gives_an_integer_layer(tmp_path, signed):
    def rounded(x, reach, **options):
        return tf.QuantizeAndDequantizeV4(x, -reach, reach, range_given=True, **options)

    w = rounded(KERNEL[0, 0], REACH, axis=1, narrow_range=True)
    y = rounded(tf.MatMul(rounded(floats(6, 3), 1.27, signed_input=signed), w), 2.54)
    model, lite, feeds = both_results(tmp_path, y)
    (x,) = feeds.values()
    rows = simulated(x, -1.28, 1.27) if signed else simulated(x, 0.0, 1.27)
    expected = simulated(rows @ simulated(KERNEL[0, 0], -REACH, REACH, 8, True), -2.56, 2.54).astype(
        np.float32
    )
    ((name, got),) = run(model, feeds).items()
    np.testing.assert_allclose(got, expected, atol=1e-5)
    lite.assert_gives({name: expected}, feeds, absolute=0.02)
    assert lite.counts == {"QUANTIZE": 1, "FULLY_CONNECTED": 1, "DEQUANTIZE": 1}


@pytest.mark.parametrize(
    ("options", "quantizers"),
    [
        ({"min": -1.0, "max": 1.0, "num_bits": 16, "narrow_range": True}, 1),
        ({"min": -1.0, "max": 2.0, "num_bits": 16}, 0),
        ({"min": 0.0, "max": 0.0}, 0),
    ],
)
def test_other_widths_and_ranges(tmp_path, options, quantizers):
    y = tf.MatMul(tf.FakeQuantWithMinMaxArgs(floats(6, 3), **options), KERNEL[0, 0])
    model, _, feeds = both_results(tmp_path, y)
    assert op_counts(model).get("QuantizeLinear", 0) == quantizers
    rows = simulated(*feeds.values(), *options.values()) * (options["max"] > 0)
    np.testing.assert_allclose(*run(model, feeds).values(), rows @ KERNEL[0, 0], atol=1e-4)
