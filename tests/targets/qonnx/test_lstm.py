"""Brevitas's QuantLSTMCell, against its equations in NumPy with the qonnx package's quantizer."""

import numpy as np
import onnx
import pytest
from qonnx.custom_op.general.quant import quant as quantized

import graphport
from graphport.graph import sizes
from graphport.ops import constant, multi, placeholder
from graphport.ops.qonnx import kinds
from graphport.targets.qonnx.recurrent import MAX_UNROLLED_STEPS
from support import op_counts, run
from support.quantized import converted, eighths, execute, floats, model_of, quant

FEATURES, UNITS, BATCH = 3, 5, 2
#: Scale, zero point, bits, signed, narrow and rounding mode. No two are alike, so that a mix-up shows.
QUANTIZERS = {
    "output": (2**-5, 0, 6, 1, 0, "ROUND"),
    "cell_state": (2**-4, 0, 6, 1, 1, "ROUND"),
    "input_acc": (2**-3, 0, 6, 1, 0, "FLOOR"),
    "forget_acc": (2**-2, 1, 5, 1, 0, "ROUND"),
    "cell_acc": (2**-4, 0, 5, 1, 1, "CEIL"),
    "output_acc": (2**-1, 0, 4, 1, 0, "ROUND"),
    "input_sigmoid": (2**-4, 0, 4, 0, 0, "ROUND"),
    "forget_sigmoid": (2**-5, 0, 5, 0, 0, "ROUND"),
    "cell_tanh": (2**-3, 0, 4, 1, 0, "ROUND"),
    "output_sigmoid": (2**-3, 0, 3, 0, 1, "ROUND"),
    "hidden_state_tanh": (2**-6, 0, 7, 1, 0, "ROUND"),
}
KERNELS = [eighths(UNITS, FEATURES, seed=seed, spread=7) for seed in range(4)]
RECURRENT = [eighths(UNITS, UNITS, seed=seed, spread=7) for seed in range(4)]
BIASES = [eighths(UNITS, seed=1), floats(0), eighths(UNITS, seed=2), eighths(UNITS, seed=3)]
STATES = [np.repeat(eighths(1, UNITS, seed=seed), BATCH, 0) for seed in (5, 6)]


def layer(steps=4, outputs=3, opset=13, **flags):
    steps = sizes.named(steps) if isinstance(steps, str) else steps
    shape = (BATCH, steps, FEATURES) if flags.get("batch_first") else (steps, BATCH, FEATURES)
    x = placeholder("x", np.float32, shape)
    attributes = {"batch_first": 0, "reverse_input": 0, "cifg": 0, **flags}
    for name, (*_, signed, narrow, mode) in QUANTIZERS.items():
        key = "narrow_range" if name == "output_sigmoid" else "narrow"  # as Brevitas writes it
        attributes |= {f"{name}_signed": signed, f"{name}_{key}": narrow, f"{name}_rounding_mode": mode}
    weights = [quant(constant(matrix), 0.125) for matrix in (*KERNELS, *RECURRENT)]
    parameters = [floats(number) for row in QUANTIZERS.values() for number in row[:3]]
    inputs = [quant(x, 0.125, 7), *STATES, *weights, *BIASES, *parameters]
    return model_of([x], list(multi(kinds.QUANT_LSTM, outputs, *inputs, **attributes)), opset)


def expected(x, batch_first=0, reverse_input=0, cifg=0):
    def q(name, value):
        *parameters, signed, narrow, mode = QUANTIZERS[name]
        return quantized(floats(value), *map(floats, parameters), signed, narrow, mode)

    def sigmoid(value):
        return 1 / (1 + np.exp(-value))

    (h, c), rows = STATES, []
    for row in (x.swapaxes(0, 1) if batch_first else x)[:: -1 if reverse_input else 1]:
        i, f, g, o = (row @ w.T + h @ r.T + b for w, r, b in zip(KERNELS, RECURRENT, BIASES, strict=True))
        i = q("input_sigmoid", sigmoid(q("input_acc", i)))
        f = q("input_sigmoid", [1]) - i if cifg else q("forget_sigmoid", sigmoid(q("forget_acc", f)))
        g = q("cell_tanh", np.tanh(q("cell_acc", g)))
        o = q("output_sigmoid", sigmoid(q("output_acc", o)))
        c = q("cell_state", q("cell_state", f * c) + q("cell_state", i * g))
        h = q("output", o * q("hidden_state_tanh", np.tanh(c)))
        rows.append(h)
    return [np.stack(rows[:: -1 if reverse_input else 1], batch_first), h, c]


def sequence(steps=4, batch_first=0, **_):
    x = eighths(steps, BATCH, FEATURES, spread=24)
    return np.ascontiguousarray(x.swapaxes(0, 1)) if batch_first else x


def assert_equal(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def results(model, x):
    return run(model, {"x": x}).values()


VARIANTS = [{}, {"batch_first": 1, "reverse_input": 1}, {"reverse_input": 1, "cifg": 1}]


@pytest.mark.parametrize("flags", VARIANTS)
@pytest.mark.parametrize("streamline", [False, True])
def test_a_short_sequence_is_unrolled_and_runs_in_qonnx(flags, streamline):
    after, journal = converted(layer(**flags), streamline=streamline)
    assert ("Sigmoid" in op_counts(after)) == ("Quant" in op_counts(after)) == (not streamline)
    assert journal.warnings == []
    assert_equal(execute(after, {"x": sequence(**flags)}).values(), expected(sequence(**flags), **flags))


@pytest.mark.parametrize("flags", VARIANTS)
@pytest.mark.parametrize("opset", [9, 13])
def test_expanded_it_is_a_loop_for_any_length(flags, opset):
    after, _ = converted(layer("steps", opset=opset, **flags), expand_qonnx=True)
    assert op_counts(after)["Loop"] == 1
    for x in (sequence(1, **flags), sequence(7, **flags)):
        assert_equal(results(after, x), expected(x, **flags))


@pytest.mark.parametrize("flags", VARIANTS)
@pytest.mark.parametrize("steps", [4, "steps"])
def test_to_tflite(flags, steps, tmp_path):
    x = sequence(**flags)
    np.savez(tmp_path / "data.npz", x=x, **{f"y{n}": y for n, y in enumerate(expected(x, **flags))})
    result = graphport.convert(layer(steps, **flags), tmp_path / "m.tflite", data=tmp_path / "data.npz")
    assert "the given answers are met" in result.report.verification.summary()


def test_the_last_states_may_be_left_out():
    for options in ({}, {"expand_qonnx": True}):
        assert graphport.optimize(layer(outputs=1), **options).report.verification.status == "verified"


@pytest.mark.parametrize(
    ("steps", "skip"), [("steps", ()), (MAX_UNROLLED_STEPS + 1, ()), (4, ("unroll_quant_lstm",))]
)
def test_otherwise_it_stays_and_is_verified(steps, skip):
    result = graphport.optimize(layer(steps), skip=skip)
    assert op_counts(result.to_proto())["QuantLSTMCell"] == 1
    assert result.report.verification.status == "verified"
    assert any("--expand-qonnx" in warning for warning in result.report.warnings)


def test_another_batch_size_repeats_the_first_states(tmp_path):
    graphport.convert(layer(), tmp_path / "m.onnx", inputs={"x": (4, 2 * BATCH, FEATURES)}, expand_qonnx=True)
    got = results(onnx.load(tmp_path / "m.onnx"), np.concatenate([sequence(), -sequence()], 1))
    halves = zip(expected(sequence()), expected(-sequence()), strict=True)
    assert_equal(got, [np.concatenate(pair, -2) for pair in halves])


def test_another_length_is_no_batch(tmp_path):
    graphport.convert(layer(), tmp_path / "m.onnx", inputs={"x": (6, BATCH, FEATURES)}, expand_qonnx=True)
    assert_equal(results(onnx.load(tmp_path / "m.onnx"), sequence(6)), expected(sequence(6)))


def attribute(node, name):
    return next(entry for entry in node.attribute if entry.name == name)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda node: node.input.pop(), "has 47 inputs, and needs 48"),
        (lambda node: node.attribute.remove(attribute(node, "cell_acc_signed")), "cell_acc_signed"),
        (lambda node: setattr(attribute(node, "output_rounding_mode"), "s", b"ODD"), "'ODD'"),
        (lambda node: node.input.__setitem__(3, node.input[7]), r"shape \[5, 3\] at input 3"),
        (lambda node: node.input.__setitem__(0, node.input[1]), "a sequence of 3 axes"),
    ],
)
def test_a_malformed_node_is_refused(damage, message):
    model = layer()
    damage(model.graph.node[-1])
    with pytest.raises(graphport.InputError, match=message):
        graphport.optimize(model)
