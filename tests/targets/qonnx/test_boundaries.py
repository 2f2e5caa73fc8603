"""Values on a threshold, and the float32 to either side, fall as they do in the source."""

import numpy as np
import pytest

from graphport.ops import op
from graphport.ops.qonnx.staircase import ROUNDINGS
from graphport.targets.qonnx.boundaries import first_reaching
from support import op_counts, run
from support.quantized import assert_executes_alike, converted, execute, floats, network, quant

LARGEST = np.finfo(np.float32).max


def around(points):
    """The points, and the three float32 numbers on each side of them."""
    found = [floats(points)]
    for end in (-np.inf, np.inf):
        near = found[0]
        for _ in range(3):
            found.append(near := np.nextafter(near, np.float32(end)))
    return np.concatenate(found)[None]


def test_the_answer_passes_and_the_number_below_does_not():
    random = np.random.default_rng(0)
    factor, offset, targets = floats(
        random.standard_normal((3, 500)) * 10.0 ** random.integers(-9, 9, (3, 500))
    )

    def rising(x):
        return x * np.abs(factor) + offset

    found = first_reaching(rising, targets)
    assert (rising(found) >= targets).all()
    assert (rising(np.nextafter(found, np.float32(-np.inf))) < targets).all()


def test_a_flat_function_passes_always_or_never():
    assert first_reaching(lambda x: x * 0, floats([-1, 0, 1])).tolist() == [-LARGEST, -LARGEST, LARGEST]


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize(("scale", "factor", "offset"), [(0.25, 1, 0), (0.1, -0.37, 0.21), (-0.3, 3, -1)])
def test_ties_fall_as_in_the_source(mode, scale, factor, offset):
    x = around((np.arange(-20, 21) / 2 * scale - offset) / factor)
    model = network(
        lambda x: quant(op("Add", op("Mul", x, factor), offset), scale, mode=mode.lower()), x.shape, 9
    )
    after, _ = converted(model, streamline=True)
    assert op_counts(after)["MultiThreshold"] == 1
    assert_executes_alike(model, after, feeds={"x": x})
    np.testing.assert_equal(run(converted(model, expand_qonnx=True)[0], {"x": x}), execute(model, {"x": x}))
