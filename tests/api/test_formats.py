"""Choosing a reader: `--from`, ONNX's text forms, and files that are not what their names say."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphport
from graphport import InputError, readers
from graphport.api.inspecting import inspect
from graphport.api.options import Options
from graphport.plugins import Reader, add_reader, build_model, op, placeholder
from support import parse, run

NET = "g (float[n,3] x, float[3,300] W) => (float[n,300] y) { t = MatMul(x, W) y = Tanh(t) }"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
EXTERNAL = {"save_as_external_data": True, "size_threshold": 0}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for page in ("caffe", "tensorflow"):
        runpy.run_path(str(Path(__file__).parents[1] / "docs" / f"{page}.py"))["prepare"](folder)
    (folder / "graph.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }'
        ' attr { key: "shape" value { shape { dim { size: 2 } } } } } node { name: "y" op: "Relu" input: "x" }'
    )
    for name in ("net.onnx", "net.textproto", "net.json", "net.onnxtxt"):
        onnx.save(parse(NET), folder / name)
    onnx.save(parse(NET), folder / "split.onnx", location="split.data", **EXTERNAL)
    graphport.convert(folder / "net.onnx", folder / "net.tflite", verify=False)
    np.savez(folder / "data.npz", x=np.ones((1, 3), np.float32))
    return folder


@pytest.fixture(autouse=True)
def folder(samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("usual", "odd", "name", "runtime"),
    [
        ("net.onnx", "model.pb", "onnx", "in ONNX Runtime"),
        ("net.textproto", "model.prototxt", "onnx", "in ONNX Runtime"),
        ("net.onnxtxt", "model.txt", "onnx", "in ONNX Runtime"),
        ("net.json", "model", "onnx", "in ONNX Runtime"),
        ("net.tflite", "model.bin", "tflite", "in LiteRT"),
        ("net.tflite", "model.onnx", "tflite", "in LiteRT"),
        ("net.prototxt", "net.prototxt.txt", "caffe", ""),
        ("net.prototxt", "net.pbtxt", "caffe", ""),
        ("frozen.pb", "frozen.graph", "tensorflow", ""),
        ("graph.pbtxt", "graph.prototxt", "tensorflow", ""),
    ],
)
def test_another_suffix_needs_the_flag_that_the_refusal_names(usual, odd, name, runtime):
    shutil.copy(usual, odd)
    with pytest.raises(InputError, match=f"pass --from {name}"):
        graphport.load(odd)
    verdict = graphport.convert(odd, "odd.onnx", from_format=name).report.verification
    assert verdict.status == "verified"
    assert runtime in verdict.reference
    graphport.convert(usual, "usual.onnx", verify=False)
    assert Path("odd.onnx").read_bytes() == Path("usual.onnx").read_bytes()
    assert inspect(Path(odd), Options(from_format=name)).format == name


def test_compare_reads_the_first_model_with_the_flag():
    shutil.copy("net.onnx", "model.pb")
    assert graphport.compare("model.pb", "net.tflite", from_format="onnx").status == "verified"
    with pytest.raises(InputError, match="name this one first"):
        graphport.compare("net.tflite", "model.pb")


def test_no_other_format_is_suggested_for_a_fault_within_the_right_one():
    with pytest.raises(InputError, match="no tensor") as caught:
        graphport.load("net.onnx", outputs=["z"])
    assert "--from" not in str(caught.value)


def test_an_unknown_format_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'caffe'"):
        graphport.load("net.onnx", from_format="cafe")


def test_a_meta_file_beside_a_model_does_not_make_it_a_checkpoint():
    Path("net.onnx.meta").write_text("fileFormatVersion: 2")  # as Unity writes for every asset
    assert graphport.load("net.onnx").output_names == ["y"]


def test_a_text_graph_may_be_named_as_a_binary_one():
    shutil.copy("graph.pbtxt", "graph.pb")
    assert graphport.load("graph.pb").output_names == ["y"]


@pytest.mark.parametrize("name", ["net.textproto", "net.json", "net.onnxtxt"])
def test_text_keeps_every_weight_whatever_editor_saved_it(name):
    Path(name).write_bytes(b"\xef\xbb\xbf\r\n" + Path(name).read_bytes().replace(b"\n", b"\r\n"))
    feed = {"x": np.eye(3, dtype=np.float32)}
    np.testing.assert_allclose(
        run(graphport.load(name).to_proto(), feed)["y"], run(onnx.load("net.onnx"), feed)["y"], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "form"), [("net.textproto", "text format"), ("net.json", "JSON"), ("net.onnxtxt", "text syntax")]
)
def test_text_that_is_cut_short_is_refused_briefly(name, form):
    text = Path(name).read_text()
    Path(name).write_text(text[: len(text) // 2])
    with pytest.raises(InputError, match=f"{name} is not an ONNX model in .*{form}") as caught:
        graphport.load(name)
    assert len(str(caught.value)) < 500


def test_text_with_external_data_runs_in_onnx_runtime():
    onnx.save(parse(NET), "split.textproto", location="text.data", **EXTERNAL)
    verdict = graphport.convert("split.textproto", "out.onnx").report.verification
    assert (verdict.status, verdict.reference) == ("verified", "the source in ONNX Runtime")


@pytest.mark.parametrize(
    ("source", "pointer"),
    [
        *((name, name) for name in "net.onnx net.json net.tflite net.prototxt frozen.pb graph.pbtxt".split()),
        *((name, name) for name in ("model.h5", "model.bin", "snapshot.caffemodel", "model.ckpt.meta")),
        ("net.prototxt", "net.caffemodel"),
        ("split.onnx", "split.data"),
        ("net.onnx", "data.npz"),
        ("model.ckpt", "model.ckpt.meta"),
        ("model.ckpt", "model.ckpt.index"),
        ("model.ckpt", "model.ckpt.data-00000-of-00001"),
        ("saved_model_folder", "saved_model_folder/saved_model.pb"),
        ("saved_model_folder", "saved_model_folder/variables/variables.index"),
        ("saved_model_folder", "saved_model_folder/variables/variables.data-00000-of-00001"),
    ],
)
def test_a_git_lfs_pointer_is_named(source, pointer):
    Path(pointer).write_text(POINTER)
    keywords = {"data.npz": {"data": pointer}}.get(pointer, {"outputs": "logits"} if "ckpt" in source else {})
    with pytest.raises(InputError, match=f"{Path(pointer).name} is a Git LFS pointer.*git lfs pull"):
        graphport.convert(source, "out.onnx", **keywords)


def test_inspect_describes_a_prototxt_without_its_weights():
    whole, bare = (inspect(Path(name), Options()) for name in ("net.prototxt", "deploy.prototxt"))
    assert (bare.outputs, bare.operators) == (whole.outputs, whole.operators)
    assert (bare.parameters, bare.multiply_adds) == (8, 2 * 3 * 16)
    assert all("--weights" in reason for reason in bare.blockers.values())
    with pytest.raises(InputError, match="--weights"):
        graphport.load("deploy.prototxt")


def test_a_reader_of_ones_own_obeys_the_flags(monkeypatch):
    def read(path, options):
        x = placeholder("x", np.dtype("float32"), (2,))
        scaled = op("Mul", x, np.float32(path.read_text())).named("scaled")
        return build_model([x], {"y": op("Neg", scaled)}, options)

    monkeypatch.setattr(readers, "PLUGINS", {})
    add_reader(Reader("factor", (".factor",), read))
    feed = {"x": np.float32([1, 2])}
    for name, keywords, expected in [
        ("a.factor", {}, [-3, -6]),
        ("a.txt", {"from_format": "factor", "outputs": "scaled"}, [3, 6]),
    ]:
        Path(name).write_text("3")
        assert run(graphport.load(name, **keywords).to_proto(), feed).popitem()[1].tolist() == expected
