"""Thresholds for SiLU, HardSwish, GELU and Mish, which dip below 0 before they rise."""

import math

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper

import graphport
from graphport.ops import op, placeholder
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.ranges import range_of
from graphport.targets.qonnx import dips
from graphport.targets.qonnx.gated import gated_at
from support import op_counts
from support.quantized import (
    annotated,
    assert_executes_alike,
    batch_norm,
    channels,
    conv,
    converted,
    datatypes,
    floats,
    network,
    pool,
    quant,
    streamlined,
    thresholds,
)


def silu(x):
    return op("Mul", x, op("Sigmoid", x))


def hard_swish(x):
    return op("HardSwish", x)


def erf_gate(x, one=1):
    return op("Add", op("Erf", op("Div", x, math.sqrt(2))), one)


def tanh_gelu(x, cubic=0.044715):
    inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), cubic)), math.sqrt(2 / math.pi))
    return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1))


FORMS = {
    "SiLU": silu,
    "quick GELU": lambda x: op("Mul", op("Sigmoid", op("Mul", x, 1.702)), x),
    "HardSwish": hard_swish,
    "HardSwish by HardSigmoid": lambda x: op("Mul", x, op("HardSigmoid", x, alpha=1 / 6)),
    "HardSwish by Clip": lambda x: op("Mul", x, op("Div", op("Clip", op("Add", x, 3), 0, 6), 6)),
    "Gelu": lambda x: op("Gelu", x),
    "Gelu, approximate": lambda x: op("Gelu", x, approximate="tanh"),
    "GELU by Erf": lambda x: op("Mul", op("Mul", x, 0.5), erf_gate(x)),
    "GELU by Tanh": tanh_gelu,
    "Mish": lambda x: op("Mish", x),
    "Mish by Softplus": lambda x: op("Mul", x, op("Tanh", op("Softplus", x))),
}
#: Steps of 1/64 from -8 to 8 in each of 4 channels, and numbers far out.
SWEEP = np.tile(floats([*np.arange(-512, 512) / 64, -15, 1e3, 1e12]), (1, 4, 1, 1))


def swept(build, opset=20, feed=SWEEP, **options):
    """What streamlining leaves, once that gave the same levels in qonnx's executor, and the reasons."""
    model = network(build, SWEEP.shape, opset)
    after, journal = converted(model, streamline=True, **options)
    assert_executes_alike(model, after, feeds={"x": feed})
    return op_counts(after), "\n".join(journal.remarks["Float operators left"])


ONE, TWO = {"MultiThreshold": 1, "Mul": 1}, {"MultiThreshold": 2, "Sub": 1, "Mul": 1}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("quantizer", "left"),
    [
        ({"scale": 0.25, "signed": 0}, ONE),
        ({"scale": 2}, ONE),  # signed, but the dip is less than half a step deep
        ({"scale": 2**-4, "bits": 8}, TWO),
        ({"scale": channels(2, 0.25, 2**-5, 0.07), "bits": 6}, TWO),
    ],
)
def test_each_form_becomes_thresholds(name, quantizer, left):
    assert swept(lambda x: quant(FORMS[name](x), **quantizer))[0] == left


def test_swish_becomes_thresholds():
    assert swept(lambda x: quant(op("Swish", x, alpha=2.0), 2**-4, 8), opset=24)[0] == TWO


@pytest.mark.parametrize("name", FORMS)
def test_each_form_falls_to_its_bottom_and_rises_from_there(name):
    activation = gated_at(FORMS[name](placeholder("x", np.float32, (1, 4))))
    offsets = np.linspace(0, dips.FAR - 1, 4000)
    falling, rising = (activation(floats(activation.bottom * (1 + side * offsets))) for side in (1, -1))
    assert min(np.diff(falling).min(), np.diff(rising).min()) > -3e-7
    near = activation(floats(activation.bottom * np.linspace(0.999, 1.001, 101)))
    assert near.min() >= falling[0] - 1e-7
    assert dips.TAIL * falling[0] < falling[-1] <= 0


@pytest.mark.parametrize("mode", ["ROUND", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN"])
@pytest.mark.parametrize("name", [name for name in FORMS if "HardSwish" in name])
def test_hard_swish_keeps_its_ties_in_every_rounding_mode(name, mode):
    assert swept(lambda x: quant(FORMS[name](x), channels(2**-4, 2**-5, 0.125, 0.25), 8, mode=mode))[0] == TWO


def test_a_zero_point_and_a_bipolar_quantizer():
    assert swept(lambda x: quant(silu(x), 2**-4, 6, zero=3, signed=0))[0] == TWO
    assert swept(lambda x: op(kinds.BIPOLAR_QUANT, hard_swish(x), floats(0.25)))[0] == TWO | {"Add": 1}


def test_an_input_that_stays_out_of_the_dip_needs_one_table():
    def left(datatype, low):
        feed = np.clip(np.rint(SWEEP), low, 1)
        return swept(lambda x: quant(silu(annotated(x, datatype)), 2**-4, 8), feed=feed)[0]

    assert (left("TERNARY", -1), left("INT3", -4)) == (ONE, TWO)


@pytest.mark.parametrize("mode", ["FLOOR", "UP"])
def test_a_threshold_in_a_smooth_tail_keeps_the_activation(mode):
    left, reasons = swept(lambda x: quant(silu(x), 2**-4, mode=mode))
    assert "Sigmoid" in left
    assert "a threshold lies at 0" in reasons


def test_the_second_table_can_be_declined():
    left, reasons = swept(lambda x: quant(hard_swish(x), 2**-4, 8), skip=("split_thresholds_at_dip",))
    assert left == ONE | {"HardSwish": 1}
    assert "it falls through 6 of the thresholds" in reasons


LOOKALIKES = {
    "a gate of another tensor": lambda x: op("Mul", x, op("Sigmoid", op("Abs", x))),
    "a falling gate": lambda x: op("Mul", x, op("Sigmoid", op("Mul", x, -1))),
    "a shifted gate": lambda x: op("Mul", x, op("Sigmoid", op("Add", x, 1))),
    "a gate that stays open": lambda x: op("Mul", x, op("Add", op("Sigmoid", x), 0.125)),
    "a shifted factor": lambda x: op("Mul", op("Add", x, 1), op("Sigmoid", x)),
    "a negative factor": lambda x: op("Mul", op("Mul", x, -1), op("Sigmoid", x)),
    "a gate by channel": lambda x: op("Mul", x, op("Sigmoid", op("Mul", x, channels(1, -1, 2, 3)))),
    "x erf(x)": lambda x: op("Mul", x, erf_gate(x, 0.25)),
    "another cubic": lambda x: tanh_gelu(x, -0.05),
    "x tanh(x)": lambda x: op("Mul", x, op("Tanh", x)),
    "a ramp that stays open": lambda x: op("Mul", x, op("Clip", op("Add", x, 3), 1, 6)),
    "a ramp that is shut at 0": lambda x: op("Mul", x, op("HardSigmoid", x, beta=-0.5)),
    "a falling ramp": lambda x: op("Mul", x, op("HardSigmoid", x, alpha=-0.25)),
    "a falling Swish": lambda x: op("Swish", x, alpha=-1.0),
    "a gate that its annotation rounds": lambda x: op("Mul", x, annotated(op("Sigmoid", x), "BINARY")),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_not_taken_for_one(name):
    assert gated_at(LOOKALIKES[name](placeholder("x", np.float32, SWEEP.shape))) is None


def block(x, activation=silu):
    return conv(quant(activation(batch_norm(conv(quant(x)))), 2**-4, 6), kernel=1)


def test_both_tables_reach_the_layer_and_the_difference_keeps_the_quantizers_width():
    after = streamlined(network(block))
    assert op_counts(after) == {"MultiThreshold": 3, "Conv": 2, "Sub": 1, "Mul": 1}
    assert datatypes(after)["Sub"] == ["INT6"]
    wrapper = ModelWrapper(after)
    for name in wrapper.get_nodes_by_op_type("Sub")[0].input:
        node = wrapper.find_producer(name)
        assert wrapper.find_producer(node.input[0]).op_type == "Conv"
        assert wrapper.get_tensor_datatype(node.input[1]).is_integer()
        assert (np.diff(wrapper.get_initializer(node.input[1])) >= 0).all()


@pytest.mark.parametrize("between", [pool, lambda x: op("Flatten", x)])
def test_thresholds_move_up_to_meet_it(between):
    after = streamlined(network(lambda x: quant(between(silu(conv(quant(x)))), 2**-4, 6)))
    assert "Sigmoid" not in op_counts(after)


def test_an_activation_that_is_an_output_too_stays_for_that():
    def build(x):
        y = hard_swish(x)
        return [y, quant(y, 2**-4, 8)]

    assert swept(build)[0] == TWO | {"HardSwish": 1}


def test_the_range_of_a_difference_is_exact_only_on_one_tensor_and_axis():
    x, other = (placeholder(name, np.float32, (1, 2, 2)) for name in "xy")
    late = thresholds(x, [[1, 2, 5], [0, 3, 3]], data_layout="NCW")

    def bounds(source, layout):
        return range_of(op("Sub", late, thresholds(source, [[1, 2], [3, 3]], data_layout=layout)))[:2]

    assert bounds(x, "NCW") == (0, 1)
    assert bounds(other, "NCW") == bounds(x, "NWC") == (-2, 3)


def test_it_is_verified_and_a_wrong_falling_table_is_caught(monkeypatch):
    model = network(block)
    assert graphport.optimize(model, streamline=True).report.verification.status == "verified"
    crossings = dips._crossings

    def shifted(*arguments):
        rising, falling = crossings(*arguments)
        return rising, falling - np.float32(0.5)

    monkeypatch.setattr(dips, "_crossings", shifted)
    with pytest.raises(graphport.VerificationError, match="split_thresholds_at_dip"):
        graphport.optimize(model, streamline=True)
