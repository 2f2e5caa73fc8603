"""No result is written that does not load, and none harms the files of its source."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphport
from graphport import targets
from graphport.cli import main
from graphport.errors import InputError, VerificationError
from graphport.targets.onnx.writer import file
from graphport.targets.tflite.lowering import int8_operands
from graphport.targets.tflite.writer import delegation
from support import assert_same, parse
from support.lite import Lite
from support.lite_examples import from_shorthand

NET = "g (float[1,64] x, float[64,64] W) => (float[1,64] y) { m = MatMul(x, W) y = Relu(m) }"
#: No made-up input can run it, so it cannot be verified.
HUGE = "g (float[65536,65536] x) => (float[65536,65536] y) { y = Relu(x) }"
HIGH_GAIN = """g (float[%s,2] x) { q = QuantizeLinear(x, #1., #int8:0); a = DequantizeLinear(q, #1., #int8:0)
    w = DequantizeLinear(#int8:[[1],[2]], #1.); t = MatMul(a, w); y = QuantizeLinear(t, #0.001, #int8:0) }"""


@pytest.fixture
def faulty_writer(monkeypatch):
    """Every result names an operator that does not exist."""
    write = targets.write

    def spoiled(model, path):
        write(model, path)
        path.write_bytes(path.read_bytes().replace(b"Relu", b"Rulu"))

    monkeypatch.setattr(targets, "write", spoiled)


def saved(text, path, data=None):
    onnx.save(parse(text), path, save_as_external_data=bool(data), location=data)
    return path


def test_an_unverified_result_is_written_if_it_loads(tmp_path):
    report = graphport.convert(saved(HUGE, tmp_path / "in.onnx"), tmp_path / "out.onnx").report
    assert report.verification.status == "unverified"


def test_an_unverified_result_must_load(faulty_writer, tmp_path):
    with pytest.raises(VerificationError, match="the result does not load"):
        graphport.convert(saved(HUGE, tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("write", [graphport.save, lambda a, b: graphport.convert(a, b, verify=False)])
def test_without_verification_the_source_is_replaced_only_by_what_loads(write, faulty_writer, tmp_path):
    before = saved(NET, path := tmp_path / "in.onnx").read_bytes()
    with pytest.raises(VerificationError, match="does not load"):
        write(path, path)
    assert path.read_bytes() == before


def test_a_source_that_needs_a_plug_in_to_load_excuses_its_result(tmp_path):
    path = saved("g (float[2] x) => (float[2] y) { y = my.Layer(x) }", tmp_path / "in.onnx")
    assert graphport.convert(path, path).report.verification.status == "unverified"


def test_a_source_that_the_runtime_calls_invalid_does_not(tmp_path):
    path = saved("g (bool[2] x) => (bool[2] y) { y = Sin(x) }", tmp_path / "in.onnx")
    with pytest.raises(InputError, match=r"invalid.*Sin"):
        graphport.convert(path, tmp_path / "out.onnx")


@pytest.mark.parametrize("batch", ["1", "n"])
def test_a_file_that_xnnpack_cannot_load_is_neither_praised_nor_written(batch, monkeypatch, tmp_path):
    monkeypatch.setattr(int8_operands, "LARGEST_GAIN", np.inf)
    source, path = from_shorthand(HIGH_GAIN % batch), tmp_path / "in.tflite"
    path.write_bytes(before := Lite(source).content)
    assert delegation(path).startswith("LiteRT cannot load this file with XNNPACK")
    with pytest.raises(VerificationError, match="does not load"):
        graphport.convert(path, path, verify=False, rebuild=True)
    with pytest.raises(InputError, match="does not load in its own runtime"):
        graphport.convert(path, path, verify=False)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ("w.onnx", "-o w.onnx"),
        ("w.html", "-o out.onnx --report w.html"),
        ("w.bin", "-o link.onnx"),
        ("in.tflite", "--out-dir . --to tflite"),
    ],
)
def test_nothing_is_written_over_external_data(data, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    saved(NET, Path("in.onnx"), data)
    if "link" in flags:
        try:
            Path("link.onnx").symlink_to(data)
        except OSError:
            pytest.skip("this account may make no links")
    assert main(["convert", "in.onnx", *flags.split()]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert_same(parse(NET), Path("in.onnx"))


def test_nor_over_that_of_another_source_of_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(NET, Path("a.onnx"))
    saved(NET, Path("b.onnx"), "a.tflite")
    assert main("convert a.onnx b.onnx --out-dir . --to tflite --no-verify".split()) == 2
    assert_same(parse(NET), Path("b.onnx"))
    assert Path("b.tflite").exists()


def test_the_data_of_a_replaced_output_stays_if_the_source_shares_it(tmp_path, monkeypatch):
    output, copy = tmp_path / "out.onnx", tmp_path / "copy.onnx"
    with monkeypatch.context() as patch:
        patch.setattr(file, "MAX_SINGLE_FILE_BYTES", 0)
        graphport.save(parse(NET), output)
    shutil.copy(output, copy)
    graphport.convert(copy, output, verify=False)
    assert_same(parse(NET), copy)
