"""Whatever a model does to its runtime, the caller gets an answer."""

import os
import signal
import threading

import numpy as np
import pytest

from graphport.runtimes import process
from graphport.verify import Verifier, reference, verify

VECTOR = "(float[2] x) => (float[2] y)"
ENDLESS = """y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
    d = Identity(c) w = Neg(v) }>"""
YES = {"yes": np.array(True)}


def test_an_endless_loop_is_not_verified(check, monkeypatch):
    monkeypatch.setattr(reference, "LOOP_SECONDS", 0.3)
    outcome = check(VECTOR, ENDLESS, ENDLESS, YES)
    assert outcome.summary().startswith("Could not verify, because")
    assert "did not finish" in outcome.reason


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_crash_is_not_verified_and_the_next_check_works(check, monkeypatch):
    ask = process._Child.ask

    def crash_in_run(child, kind, *arguments):
        if kind == "run":
            threading.Timer(0.05, child.process.send_signal, [signal.SIGSEGV]).start()
        return ask(child, kind, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(process._Child, "ask", crash_in_run)
        outcome = check(VECTOR, ENDLESS, ENDLESS, YES)
    assert outcome.status == "unverified"
    assert "the runtime crashed" in outcome.reason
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
