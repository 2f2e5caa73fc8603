"""Whatever a model does to its runtime, the caller gets an answer."""

import os
import re
import signal
import threading

import numpy as np
import pytest

from graphport.cli import main
from graphport.runtimes import process
from graphport.verify import Verifier, reference, verify

VECTOR = "(float[2] x) => (float[2] y)"
ENDLESS = """y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
    d = Identity(c) w = Neg(v) }>"""
YES = {"yes": np.array(True)}


@pytest.fixture
def warning_of_convert(write, tmp_path, capsys):
    """Converts the endless loop with the command, which must write the file all the same."""

    def convert():
        source, out = write(f"g {VECTOR} {{ {ENDLESS} }}", YES).path, tmp_path / "out.onnx"
        assert main(["convert", str(source), "-o", str(out), "-q"]) == 0
        assert out.exists()
        return " ".join(capsys.readouterr().err.split())

    return convert


def test_an_endless_loop_is_not_verified(warning_of_convert, monkeypatch):
    monkeypatch.setattr(reference, "LOOP_SECONDS", 0.3)
    assert re.search("Could not verify, because .* did not finish", warning_of_convert())


def test_a_result_that_never_ends_where_the_source_did_is_a_mismatch(check, monkeypatch):
    monkeypatch.setattr(reference.Reference, "patience", lambda _: 0.3)
    outcome = check(VECTOR, "y = Neg(x)", ENDLESS, YES)
    assert outcome.status == "mismatch"
    assert "did not finish" in outcome.reason


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_crash_is_not_verified_and_the_next_check_works(warning_of_convert, check, monkeypatch):
    ask = process._Child.ask

    def crash_in_run(child, kind, *arguments):
        if kind == "run":
            threading.Timer(0.05, child.process.send_signal, [signal.SIGSEGV]).start()
        return ask(child, kind, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(process._Child, "ask", crash_in_run)
        assert re.search("Could not verify, because .*the runtime crashed", warning_of_convert())
    assert check(VECTOR, "y = Neg(x)", "y = Neg(x)").status == "verified"


def test_a_child_leaves_in_the_middle_of_a_run_when_its_parent_is_gone(write):
    child = process._Child()
    path = str(write(f"g {VECTOR} {{ {ENDLESS} }}", YES).path)
    child.ask("onnx", {"path": path, "content": None, "outputs": ["y"]}, 60)
    threading.Timer(0.2, child.process.stdin.close).start()
    with pytest.raises(process.Crashed, match=r"\(0\)"):
        child.ask("run", {"x": np.zeros(2, np.float32)}, 60)


def test_closing_stops_a_reference_that_is_still_running(write):
    with Verifier(write(f"g {VECTOR} {{ {ENDLESS} }}", YES)) as verifier:
        pass
    assert not verifier.obstacle().final  # it did not wait for the time limit


def test_a_source_that_the_runtime_cannot_load_is_not_verified(write):
    source = write(f"g {VECTOR} {{ y = Mystery(x) }}")
    outcome = verify(source, source)
    assert outcome.status == "unverified"
    assert "Mystery" in outcome.reason
