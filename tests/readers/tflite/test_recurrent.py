"""LSTM and RNN layers, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from support import op_counts, run
from support.tflite_files import File, assert_agrees, converted, interpreter, invoke

RANDOM = np.random.default_rng(0)
BATCH, STEPS, FEATURES, CELLS = 2, 12, 3, 4
TANH = s.ActivationFunctionType.TANH


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def state(graph, width, **fields):
    return graph.tensor(shape=(BATCH, width), isVariable=True, **fields)


def cell(graph, *, coupled=False, peepholes=False, projection=0, norms=False, bias=0):
    """The 17 weights, the two states, and the four weights of the normalizations."""

    def gates(*shape, count=4, present=True, offset=0):
        absent = [not present or (coupled and gate == 0) for gate in range(count)]
        return [-1 if left_out else graph.constant(floats(*shape) + offset) for left_out in absent]

    width = projection or CELLS
    weights = [*gates(CELLS, FEATURES), *gates(CELLS, width), *gates(CELLS, count=3, present=peepholes)]
    weights += gates(CELLS, offset=bias)
    weights += (
        [graph.constant(floats(width, CELLS)), graph.constant(floats(width))] if projection else [-1, -1]
    )
    return (
        weights,
        [state(graph, width, name="h"), state(graph, CELLS, name="c")],
        gates(CELLS, present=norms),
    )


def sequence_lstm(options, **features):
    file = File()
    graph = file.main
    x = graph.input(
        floats(STEPS, BATCH, FEATURES) if options.timeMajor else floats(BATCH, STEPS, FEATURES), name="x"
    )
    weights, states, norms = cell(graph, **features)
    graph.output(
        graph.add(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *weights, *states, *norms], [graph.tensor(name="y")], options
        )
    )
    return file


@pytest.mark.parametrize(
    ("settings", "features", "kind"),
    [
        ({}, {}, "LSTM"),
        ({"timeMajor": True}, {"peepholes": True}, "LSTM"),
        ({"cellClip": 0.5}, {}, "Loop"),
        ({}, {"coupled": True, "peepholes": True}, "Loop"),
        ({"projClip": 0.7}, {"projection": 2}, "Loop"),
        ({}, {"norms": True}, "Loop"),
    ],
)
def test_sequence_lstm(settings, features, kind, tmp_path):
    file = sequence_lstm(s.UnidirectionalSequenceLSTMOptionsT(TANH, **settings), **features)
    assert kind in op_counts(assert_agrees(file, tmp_path, error=1e-4))


@pytest.mark.parametrize("bias", [0, 9])  # with 9 the cell only grows
@pytest.mark.parametrize("carries", [False, True])
def test_the_converters_cell_clip_is_kept_beside_the_operator(bias, carries, tmp_path):
    file = sequence_lstm(s.UnidirectionalSequenceLSTMOptionsT(TANH, cellClip=10), bias=bias)
    assert {"LSTM", "If"} <= op_counts(assert_agrees(file, tmp_path, error=1e-4)).keys()
    states = dict.fromkeys("hc") if carries else {}
    interface = {"inputs": states, "outputs": ("y", "c")}
    feeds = file.feeds | {name: np.full((BATCH, CELLS), 0.5, np.float32) for name in states}
    fused, looped = (
        run(converted(file.save(tmp_path), **interface, exact=way), feeds) for way in (False, True)
    )
    for name, array in looped.items():
        np.testing.assert_allclose(fused[name], array, atol=1e-4)
    assert (max(array.max() for array in fused.values()) == 10) == bool(bias)


def test_state_can_be_carried_between_calls(tmp_path):
    file = sequence_lstm(s.UnidirectionalSequenceLSTMOptionsT(TANH))
    path = file.save(tmp_path)
    lite = interpreter(path)
    proto = converted(path, inputs={"h": None, "c": None}, outputs=("y", "h", "c"))
    carried = dict.fromkeys("hc", np.zeros((BATCH, CELLS), np.float32))
    for _ in range(2):
        got = run(proto, file.feeds | carried)
        np.testing.assert_allclose(got["y"], invoke(lite, file.feeds)[0], atol=1e-5)
        carried = {name: got[f"{name}/next"] for name in carried}


def test_one_step_of_an_lstm(tmp_path):
    file = File()
    graph = file.main
    weights, states, norms = cell(graph, peepholes=True)
    inputs = [graph.input(floats(BATCH, FEATURES)), *weights, *states, *norms]
    graph.output(graph.add("LSTM", inputs, options=s.LSTMOptionsT(TANH)))
    assert_agrees(file, tmp_path)


@pytest.mark.parametrize(("merged", "coupled"), [(True, False), (False, True)])
def test_bidirectional_lstm(merged, coupled, tmp_path):
    file = File()
    graph = file.main
    (forward, first, _), (backward, second, _) = cell(graph, coupled=coupled), cell(graph, coupled=coupled)
    # Batch-major with merged outputs, LiteRT looks for each item's state past the end of its tensor.
    x = floats(STEPS, BATCH, FEATURES) if merged else floats(BATCH, STEPS, FEATURES)
    inputs = [graph.input(x), *forward, *backward, *first, *second, *[-1] * 9]
    outputs = [graph.tensor() for _ in range(1 if merged else 2)]
    options = s.BidirectionalSequenceLSTMOptionsT(TANH, mergeOutputs=merged, timeMajor=merged)
    graph.add("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, options)
    graph.output(*outputs)
    assert_agrees(file, tmp_path, error=1e-4)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("RNN", (BATCH, FEATURES), s.RNNOptionsT(s.ActivationFunctionType.RELU)),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", (BATCH, STEPS, FEATURES), s.SequenceRNNOptionsT(False, TANH)),
    ],
)
def test_rnn(kind, shape, options, tmp_path):
    file = File()
    graph = file.main
    weights = [graph.constant(floats(CELLS, *rest)) for rest in ([FEATURES], [CELLS], [])]
    graph.output(
        graph.add(kind, [graph.input(floats(*shape)), *weights, state(graph, CELLS)], options=options)
    )
    assert_agrees(file, tmp_path, error=1e-4)


@pytest.mark.parametrize("integers", [False, True])
def test_svdf_carries_its_state(integers, tmp_path):
    rng, file = np.random.default_rng(0), File()
    graph = file.main

    def drawn(dtype, shape, most, step):
        codes = rng.integers(-most, most, shape)
        return (codes.astype(dtype), (step, 0)) if integers else ((codes * step).astype(np.float32), None)

    x = graph.input(*drawn(np.int8, (2, 6), 127, 0.01), name="x")
    features = graph.constant(*drawn(np.int8, (4, 6), 127, 0.01))
    times = graph.constant(*drawn(np.int16, (4, 3), 1000, 0.001))
    bias = graph.constant(*drawn(np.int32, (2,), 100000, 1e-6))
    zeros, grid = drawn(np.int16, (2, 12), 1, 0.001)
    state = graph.tensor(zeros.dtype, zeros.shape, grid, isVariable=True, name="state")
    y = graph.tensor(np.int8, (2, 2), (0.03, 5), name="y") if integers else graph.tensor(name="y")
    graph.output(graph.add("SVDF", [x, features, times, bias, state], [y], s.SVDFOptionsT(2, 1)))
    path = file.save(tmp_path)
    lite, carried = interpreter(path), np.zeros_like(zeros)
    proto = converted(path, inputs={"state": None, "x": None}, outputs=("y", "state"))
    for _ in range(4):
        feed = {"x": drawn(np.int8, (2, 6), 127, 0.01)[0]}
        got, carried = run(proto, {**feed, "state": carried}).values()
        np.testing.assert_allclose(got.astype(float), invoke(lite, feed)[0], atol=1 if integers else 1e-5)


def test_a_transform_over_rows_and_columns(tmp_path):
    file = File()
    x = file.main.input(np.random.default_rng(0).standard_normal((2, 5, 9), np.float32))
    spectrum = file.main.add("RFFT2D", [x, file.main.constant([4, 8])], [file.main.tensor(np.complex64)])
    file.main.output(file.main.add("COMPLEX_ABS", [spectrum]))
    assert_agrees(file, tmp_path)
