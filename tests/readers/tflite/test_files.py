"""A model's inputs, outputs and signatures, and files that are not what they should be."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from graphport.api.options import Options
from graphport.cli import main
from graphport.errors import InputError
from graphport.readers.tflite import read
from support import op_counts, run
from support.tflite_files import File, assert_agrees, converted

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def network(**fields):
    file = File()
    graph = file.main
    inputs = [
        graph.input(floats(1, 8, 8, 2), name="image", **fields),
        graph.constant(floats(3, 3, 3, 2), name="kernel"),
    ]
    features = graph.tensor(shape=(1, 4, 4, 3), name="features")
    graph.add(
        "CONV_2D", [*inputs, graph.constant(floats(3))], [features], s.Conv2DOptionsT(s.Padding.SAME, 2, 2)
    )
    graph.output(
        graph.add("MUL", [features, graph.input(floats(3), name="gain")], [graph.tensor(name="größe")])
    )
    return file


def io_names(proto):
    return [[end.name for end in side] for side in (proto.graph.input, proto.graph.output)]


@pytest.mark.parametrize("size", [(2, 7, 10, 2), (1, 8, 5, 2)])
def test_open_sizes_stay_open(size, tmp_path):
    file = network(shapeSignature=[-1, -1, -1, 2])
    assert_agrees(file, tmp_path, feeds=file.feeds | {"image": floats(*size)})


def test_another_input_size_changes_the_padding(tmp_path):
    file = network()
    assert_agrees(
        file, tmp_path, feeds=file.feeds | {"image": floats(1, 7, 9, 2)}, inputs={"image": (1, 7, 9, 2)}
    )


def test_cutting_and_pinning(tmp_path):
    path = network().save(tmp_path)
    assert io_names(converted(path)) == [["image", "gain"], ["größe"]]
    assert io_names(converted(path, outputs=("features",))) == [["image"], ["features"]]
    tail = converted(path, inputs={"features": None}, consts={"gain": 2})
    assert (io_names(tail), op_counts(tail)) == ([["features"], ["größe"]], {"Mul": 1})
    with pytest.raises(InputError, match="Did you mean 'features'"):
        converted(path, outputs=("feature",))
    with pytest.raises(InputError, match="4 axes, but 2"):
        converted(path, inputs={"image": (8, 8)})


def test_signatures_name_the_inputs_and_outputs_and_pick_the_subgraph(tmp_path):
    file = File()
    for graph, key, kind in ((file.main, "negate", "NEG"), (file.subgraph(), "serving_default", "ABS")):
        x = graph.input(floats(3))
        graph.output(y := graph.add(kind, [x]))
        file.signature(key, graph, {"x": x}, {"x" if key == "negate" else "y": y})
    path = file.save(tmp_path)
    assert "--signature picks another: 'negate'" in read(path, Options()).warnings[0]
    feeds = {"x": np.array([1, -2, 3], np.float32)}
    assert run(converted(path), feeds)["y"].tolist() == [1, 2, 3]
    assert run(converted(path, signature="negate"), feeds)["x_1"].tolist() == [-1, 2, -3]
    with pytest.raises(InputError, match="Did you mean 'negate'"):
        read(path, Options(signature="negated"))


def test_unsupported_operators_are_listed_at_once_and_can_be_cut_off(tmp_path):
    file = network()
    graph = file.main
    hashed = graph.add("LSH_PROJECTION", graph.graph.outputs[:], [graph.tensor(name="hashed")])
    graph.graph.outputs = [graph.add("edgetpu-custom-op", [hashed], [graph.tensor(name="last")])]
    path = file.save(tmp_path)
    with pytest.raises(
        InputError, match=r"LSH_PROJECTION: 'hashed'\n  edgetpu-custom-op: 'last'\n.*--output"
    ):
        read(path, Options())
    assert io_names(converted(path, outputs=("größe",)))[1] == ["größe"]


def test_weights_behind_the_flatbuffer(tmp_path):
    file = network()
    expected = run(converted(file.save(tmp_path, "inline.tflite")), file.feeds)
    buffer, offset = file.model.buffers[1], 4096
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, offset, len(buffer.data)
    path = file.save(tmp_path)
    with pytest.raises(InputError, match="outside the file"):
        read(path, Options())
    path.write_bytes(path.read_bytes().ljust(offset, b"\0") + data)
    np.testing.assert_equal(run(converted(path), file.feeds), expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: setattr(model.subgraphs[0].tensors[1], "shape", [3, 3, 3, 9]), "'kernel' has shape"),
        (lambda model: setattr(model.subgraphs[0].tensors[1], "buffer", 77), "buffer 77"),
        (lambda model: setattr(model.subgraphs[0].tensors[1], "buffer", 0), "nothing makes or stores"),
        (lambda model: setattr(model.subgraphs[0].tensors[0], "type", s.TensorType.STRING), "type STRING"),
        (lambda model: setattr(model.subgraphs[0].operators[0], "inputs", [0, 99]), "tensor 99"),
        (lambda model: setattr(model.subgraphs[0].operators[0].builtinOptions, "strideH", 0), "not positive"),
        (
            lambda model: model.subgraphs[0].operators.reverse(),
            "nothing makes or stores the tensor 'features'",
        ),
        (lambda model: setattr(model, "version", 2), "schema version 2"),
    ],
)
def test_inconsistent_files_are_refused(damage, message, tmp_path):
    file = network()
    damage(file.model)
    with pytest.raises(InputError, match=message):
        read(file.save(tmp_path), Options())


@pytest.mark.parametrize("kept", [0, 6, 0.1, 0.5, 0.9, None])
def test_truncated_and_foreign_files_exit_with_2(kept, tmp_path, capsys):
    path = network().save(tmp_path)
    content = path.read_bytes()
    path.write_bytes(
        b"PK\3\4 an archive" if kept is None else content[: int(kept * len(content) if kept < 1 else kept)]
    )
    assert main(["convert", str(path), "-o", str(tmp_path / "out.onnx")]) == 2
    assert "model.tflite" in capsys.readouterr().err.replace("\n", "")
    assert not (tmp_path / "out.onnx").exists()


def test_a_changed_byte_is_refused_or_read(tmp_path):
    content = network().save(tmp_path).read_bytes()
    refused = 0
    for place in range(len(content)):
        path = tmp_path / f"{place}.tflite"
        path.write_bytes(
            content[:place] + bytes([content[place] ^ (1 << place % 7 + 1)]) + content[place + 1 :]
        )
        try:
            read(path, Options())
        except InputError:
            refused += 1
    assert 0 < refused < len(content)


def test_a_convolution_over_an_added_axis_has_one_axis(tmp_path):
    file = File()
    graph = file.main
    row = graph.add("EXPAND_DIMS", [graph.input(floats(2, 7, 3)), graph.constant(-3)])
    weights = [graph.constant(floats(4, 1, 3, 3)), graph.constant(floats(4))]
    y = graph.add("CONV_2D", [row, *weights], options=s.Conv2DOptionsT(s.Padding.SAME, 2, 1))
    graph.output(graph.add("RESHAPE", [y, graph.constant([2, 4, 4])]))
    assert op_counts(assert_agrees(file, tmp_path)) == {"Transpose": 2, "Conv": 1}


def test_a_size_that_a_fixed_reshape_cannot_take_is_refused(tmp_path):
    file = File()
    graph = file.main
    graph.output(graph.add("RESHAPE", [graph.input(floats(1, 6), name="x"), graph.constant([2, 3])]))
    with pytest.raises(InputError, match=r"RESHAPE 't2'.*24 elements do not fill"):
        read(file.save(tmp_path), Options(inputs={"x": (4, 6)}))
