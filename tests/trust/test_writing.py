"""However a conversion ends, the output is the old model or the new one, whole and with its external data."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys

import pytest

import graphport
from graphport.api import staging
from graphport.writers.onnx import file as writer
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
    child.join()
    return child.exitcode


def convert_until(output, count, number):
    """Send ourselves a signal at the `count`th line that the writer or the staging runs."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == count:
            os.kill(os.getpid(), number)
        return trace if frame.f_code.co_filename in (writer.__file__, staging.__file__) else None

    sys.settrace(trace)
    try:
        graphport.convert(NEW, output, verify=False)
    except KeyboardInterrupt:
        os._exit(130)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_at_any_line_leaves_a_whole_model(output, number):
    old = output.read_bytes()
    for count in itertools.count():
        code = exit_code(lambda count=count: convert_until(output, count, number))
        is_new = output.read_bytes() != old
        assert_same(NEW if is_new else OLD, output)
        if code == 0:
            break
        assert code == (130 if number == signal.SIGINT else -number)
        assert number == signal.SIGKILL or all(file.is_file() for file in output.parent.iterdir())
        if is_new:
            graphport.convert(OLD, output, verify=False)
    assert is_new and count > 50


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
