"""However a conversion ends, the output is the old model or the new one, whole and with its external data."""

import multiprocessing
import os
import resource
import signal
import sys

import pytest

import graphport
from graphport.api import staging
from graphport.targets.onnx.writer import file as writer
from support import assert_same, parse

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

OLD = parse("g (float[2,40] x, float[40,40] A) => (float[2,40] y) { y = MatMul(x, A) }")
NEW = parse("g (float[2,40] x, float[40,40] B) => (float[2,40] y) { y = MatMul(x, B) }")


@pytest.fixture
def output(tmp_path, monkeypatch):
    """An earlier result, with its weights in a file beside it."""
    monkeypatch.setattr(writer, "MAX_SINGLE_FILE_BYTES", 100)
    graphport.convert(OLD, tmp_path / "out.onnx", verify=False)
    assert len(files(tmp_path)) == 2
    return tmp_path / "out.onnx"


def files(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


def exit_code(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(timeout=120)
    child.kill()
    return child.exitcode


def test_the_output_is_whole_between_any_two_lines(output, tmp_path_factory):
    """A kill leaves what is on the disk at that moment, so every state of the folder must hold a model."""
    states = []

    def trace(frame, *_):
        if frame.f_code.co_filename not in (writer.__file__, staging.__file__):
            return None
        if (state := {name: data for name, data in files(output.parent).items() if data}) not in states:
            states.append(state)
        return trace

    old, tracer = output.read_bytes(), sys.gettrace()
    sys.settrace(trace)
    try:
        graphport.convert(NEW, output, verify=False)
    finally:
        sys.settrace(tracer)
    assert len(states) == 4  # the old pair; with the new data; with the new model; without the old data
    for state in states:
        folder = tmp_path_factory.mktemp("state")
        for name, data in state.items():
            (folder / name).write_bytes(data)
        assert_same(OLD if state[output.name] == old else NEW, folder / output.name)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_writing_leaves_the_old_files(output, number):
    def convert():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        writer._chunks = lambda _: signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt):
            graphport.convert(NEW, output, verify=False)

    before = files(output.parent)
    assert exit_code(convert) == (0 if number == signal.SIGINT else -number)
    left = files(output.parent)
    assert before.items() <= left.items()
    assert len(left) == len(before) + (number == signal.SIGKILL)  # the hidden folder of the draft


@pytest.mark.parametrize("name", ["out.onnx", "out.tflite"])
def test_a_full_disk_leaves_the_old_files(output, name):
    def convert():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        with pytest.raises(graphport.InputError, match=f"Cannot write .*{name}"):
            graphport.convert(NEW, output.with_name(name), verify=False)

    graphport.convert(OLD, output.with_name(name), verify=False)
    before = files(output.parent)
    assert exit_code(convert) == 0
    assert files(output.parent) == before


def test_writing_over_the_source(output):
    output.chmod(0o640)
    assert graphport.convert(output, output, opset=13).report.verification.status == "verified"
    assert_same(OLD, output)
    assert len(files(output.parent)) == 2
    assert output.stat().st_mode & 0o777 == 0o640


def test_the_replaced_models_data_is_deleted(output):
    graphport.convert(NEW, output, verify=False)
    assert len(files(output.parent)) == 2


def test_a_renamed_result_keeps_its_data(output):
    kept = output.rename(output.with_name("kept.onnx"))
    graphport.convert(NEW, output, verify=False)
    assert_same(OLD, kept)


def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "out.onnx").symlink_to("pipe")
    with pytest.raises(graphport.InputError, match="not a file"):
        graphport.convert(NEW, tmp_path / "out.onnx", verify=False)
    assert (tmp_path / "pipe").is_fifo()
