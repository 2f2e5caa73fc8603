"""Subgraphs, variables, detection, signals and custom operators."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s
from flatbuffers import flexbuffers

from graphport.api.options import Options
from graphport.errors import InputError
from graphport.formats.wire import header
from graphport.readers.tflite import read
from support import op_counts, run
from support.tflite_files import File, assert_agrees, converted, interpreter, invoke

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def one_operator(file, kind):
    graph = file.subgraph()
    graph.output(graph.add(kind, [graph.input(floats(3))]))
    return graph.index


@pytest.mark.parametrize("taken", [True, False])
def test_if(taken, tmp_path):
    file = File()
    graph = file.main
    options = s.IfOptionsT(one_operator(file, "EXP"), one_operator(file, "NEG"))
    graph.output(graph.add("IF", [graph.input(np.array([taken])), graph.input(floats(3))], options=options))
    assert_agrees(file, tmp_path)


@pytest.mark.parametrize("start", [0, 3])
def test_while_with_a_growing_state(start, tmp_path):
    file = File()
    graph, test, body = file.main, file.subgraph(), file.subgraph()
    (count, _), (step, items), initial = (
        (each.input(np.array(start, np.int32)), each.input(floats(2))) for each in (test, body, graph)
    )
    test.output(test.add("LESS", [count, test.constant(3)], [test.tensor(bool)]))
    body.output(body.add("ADD", [step, body.constant(1)], [body.tensor(np.int32)]))
    body.output(
        body.add("CONCATENATION", [items, body.add("SIN", [items])], options=s.ConcatenationOptionsT())
    )
    results = [graph.tensor(np.int32), graph.tensor()]
    graph.output(*graph.add("WHILE", list(initial), results, s.WhileOptionsT(test.index, body.index)))
    assert_agrees(file, tmp_path)


def test_composite_is_its_decomposition(tmp_path):
    file = File()
    graph = file.main
    options = s.StableHLOCompositeOptionsT("mine.exp", one_operator(file, "EXP"), [0])
    graph.output(
        graph.add(
            "STABLEHLO_COMPOSITE", [graph.input(floats(3), name="x")], [graph.tensor(name="y")], options
        )
    )
    np.testing.assert_allclose(
        run(converted(file.save(tmp_path)), file.feeds)["y"], np.exp(file.feeds["x"]), 1e-6
    )


def test_a_written_variable_becomes_an_input_and_an_output(tmp_path):
    def handle(graph, name):
        return graph.add("VAR_HANDLE", [], [graph.tensor("RESOURCE")], s.VarHandleOptionsT("", name))

    file = File()
    graph, first = file.main, file.subgraph()
    for name in ("total", "gain"):
        first.add("ASSIGN_VARIABLE", [handle(first, name), first.constant(floats(3))], [])
    graph.add("CALL_ONCE", [], [], s.CallOnceOptionsT(first.index))
    total = handle(graph, "total")
    before, gain = (
        graph.add("READ_VARIABLE", [each], [graph.tensor(shape=[3])])
        for each in (total, handle(graph, "gain"))
    )
    graph.add("ASSIGN_VARIABLE", [total, graph.add("ADD", [before, graph.input(floats(3))])], [])
    graph.output(graph.add("MUL", [graph.add("READ_VARIABLE", [total]), gain], [graph.tensor(name="y")]))
    path = file.save(tmp_path)
    assert read(path, Options()).state == {"total": "total/next"}
    proto, lite, carried = converted(path), interpreter(path), {}
    for _ in range(3):
        got = run(proto, file.feeds | carried)
        np.testing.assert_allclose(got["y"], invoke(lite, file.feeds)[0], 1e-6)
        carried = {"total": got["total/next"]}


def test_subgraphs_that_run_themselves_or_unfold_without_end_are_refused(tmp_path):
    for levels, message in ((1, "run themselves"), (22, "unfold")):
        file = File()
        graphs = [file.main, *(file.subgraph() for _ in range(levels))]
        for graph in graphs:
            inner = 1 if levels == 1 else graph.index + 1
            x = graph.input(floats(3))
            runs = inner < len(graphs)
            graph.output(
                graph.add("IF", [graph.constant(True), x], options=s.IfOptionsT(inner, inner)) if runs else x
            )
        with pytest.raises(InputError, match=message):
            read(file.save(tmp_path), Options())


@pytest.mark.parametrize("version", [4, 5])
def test_non_max_suppression(version, tmp_path):
    file = File()
    graph = file.main
    corner = RANDOM.random((12, 2), np.float32)
    inputs = [graph.input(np.hstack([corner, corner + 0.5])), graph.input(floats(12))]
    inputs += map(graph.constant, [10, 0.3, 0.0, 0.0][: version - 1])
    outputs = [
        graph.tensor(dtype) for dtype in (np.int32, np.float32, np.int32) if version == 5 or dtype == np.int32
    ]
    graph.output(*graph.add(f"NON_MAX_SUPPRESSION_V{version}", inputs, outputs))
    assert_agrees(file, tmp_path)


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("threshold", [0.3, 0.97, 2.0])
def test_detection_postprocess(regular, threshold, tmp_path):
    file = File()
    graph = file.main
    anchors = graph.constant(RANDOM.uniform(0.2, 0.8, (40, 4)).astype(np.float32))
    inputs = [graph.input(floats(1, 40, 4)), graph.input(RANDOM.random((1, 40, 4), np.float32)), anchors]
    settings = {
        "max_detections": 8,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "use_regular_nms": regular,
    }
    settings |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.5, "detections_per_class": 4}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = [graph.tensor() for _ in range(4)]
    graph.output(
        *graph.add("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(settings))
    )
    path = file.save(tmp_path)
    *expected, (count,) = invoke(interpreter(path), file.feeds)
    *got, found = run(converted(path), file.feeds).values()
    assert found.tolist() == [count]
    for ours, theirs in zip(
        got, expected, strict=True
    ):  # past the count, LiteRT leaves what was in its memory
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours[:, : int(count)], theirs[:, : int(count)], atol=1e-5)
        assert not ours[:, int(count) :].any()


def test_fourier_transform(tmp_path):
    file = File()
    graph = file.main
    spectrum = graph.add(
        "RFFT2D", [graph.input(floats(3, 1, 12)), graph.constant([1, 16])], [graph.tensor(np.complex64)]
    )
    rows = graph.add("SQUEEZE", [spectrum], [graph.tensor(np.complex64)], s.SqueezeOptionsT([-2]))
    graph.output(*(graph.add(kind, [rows]) for kind in ("COMPLEX_ABS", "REAL", "IMAG")))
    assert_agrees(file, tmp_path)


def test_spectrogram_and_cepstrum(tmp_path):
    file = File()
    graph = file.main
    settings = {"window_size": 200, "stride": 100, "magnitude_squared": True}
    power = graph.add("AudioSpectrogram", [graph.input(floats(600, 1))], custom=flexbuffers.Dumps(settings))
    settings = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20}
    settings |= {"filterbank_channel_count": 20, "dct_coefficient_count": 10}
    graph.output(power, graph.add("Mfcc", [power, graph.constant(16000)], custom=flexbuffers.Dumps(settings)))
    assert_agrees(file, tmp_path, error=1e-4)


def test_mediapipes_transposed_convolution(tmp_path):
    file = File()
    graph = file.main
    inputs = [graph.input(floats(1, 4, 6, 3)), graph.constant(floats(2, 2, 2, 3)), graph.constant(floats(2))]
    result = graph.tensor(shape=(1, 8, 12, 2))
    graph.output(
        graph.add("Convolution2DTransposeBias", inputs, [result], custom=struct.pack("<3i", 1, 2, 2))
    )
    assert_agrees(file, tmp_path, delegated=True)  # only XNNPACK has it


def test_flex_operator_with_an_attribute(tmp_path):
    def field(number, content):
        return header(number, len(content)) + content

    alpha = field(5, field(1, b"alpha") + field(2, b"\x25" + struct.pack("<f", 0.25)))
    node = field(1, b"mine") + field(2, b"LeakyRelu") + alpha
    options = flexbuffers.Dumps(["LeakyRelu", "?" * len(node)]).replace(b"?" * len(node), node)
    file = File()
    graph = file.main
    x = graph.input(np.array([-4, 4], np.float32))
    graph.output(graph.add("FlexLeakyRelu", [x], [graph.tensor(name="y")], custom=options))
    assert run(converted(file.save(tmp_path)), file.feeds)["y"].tolist() == [-1, 4]


def test_random_operators_stay_random(tmp_path):
    file = File()
    graph = file.main
    graph.output(
        *(graph.add(kind, [graph.constant([2000])]) for kind in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"))
    )
    proto = converted(file.save(tmp_path))
    assert op_counts(proto) == {"RandomUniform": 1, "RandomNormal": 1}
    np.testing.assert_allclose([each.std() for each in run(proto, {}).values()], [12**-0.5, 1], rtol=0.1)


@pytest.mark.parametrize("size", [(224, 82), (104, 8)])
def test_nearest_neighbours_of_uint8_are_found_in_fixed_point(size, tmp_path):
    file = File()
    graph = file.main
    x = graph.input(np.arange(104, dtype=np.uint8).reshape(1, 52, 2, 1), (0.5, 3))
    y = graph.tensor(np.uint8, quantized=(0.5, 3))
    graph.output(
        graph.add(
            "RESIZE_NEAREST_NEIGHBOR", [x, graph.constant(size)], [y], s.ResizeNearestNeighborOptionsT()
        )
    )
    assert_agrees(file, tmp_path)
