"""A result also runs at its runtime's default settings, and the reference never saturates."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from graphport.runtimes.process import Rejected, Session
from graphport.verify import schedule, verify

VECTOR = "(float[4,8] x) => (float[4,8] y)"


@pytest.fixture
def spoil_defaults(monkeypatch):
    """Stands in for an optimizer that changes the outputs of some files."""

    def spoil_defaults(subjects, change):
        run, paths = Session.run, {str(subject.path) for subject in subjects}

        def spoiled(session, feed):
            arguments, outputs = session.program.arguments, run(session, feed)
            return change(outputs) if arguments["defaults"] and arguments["path"] in paths else outputs

        monkeypatch.setattr(Session, "run", spoiled)

    return spoil_defaults


def doubled(outputs):
    return {name: 2 * array for name, array in outputs.items()}


def refused(_):
    raise Rejected("no kernel")


@pytest.mark.parametrize("cheap_bytes", [0, schedule.CHEAP_BYTES], ids=["large", "small"])
@pytest.mark.parametrize("change", [doubled, refused])
def test_a_fault_at_default_settings_counts_unless_the_source_has_it_too(
    write, spoil_defaults, monkeypatch, change, cheap_bytes
):
    monkeypatch.setattr(schedule, "CHEAP_BYTES", cheap_bytes)
    source, result = (write(f"g {VECTOR} {{ y = Neg(x) }}") for _ in range(2))
    spoil_defaults([result], change)
    outcome = verify(source, result)
    assert (outcome.status, "optimizer on" in outcome.reason) == ("mismatch", True)
    spoil_defaults([source], change)
    outcome = verify(source, result)
    assert (outcome.status, "default settings" in outcome.summary()) == ("verified", True)


WEIGHTS = {"w": np.full((64, 8), 120, np.int8), "wide": np.full((64, 8), 120, np.int32)}
PRODUCT = "(uint8[4,64] x) => (int32[4,8] y)"
INTEGER, EXACT = "y = MatMulInteger(x, w)", "t = Cast<to=6>(x) y = MatMul(t, wide)"


def test_the_reference_does_not_saturate(check):
    assert check(PRODUCT, INTEGER, EXACT, WEIGHTS).status == "verified"


def test_a_result_that_saturates_on_this_processor_is_a_mismatch(write):
    source, result = (write(f"g {PRODUCT} {{ {body} }}", WEIGHTS) for body in (EXACT, INTEGER))
    session = onnxruntime.InferenceSession(result.path)
    saturates = session.run(None, {"x": np.full((4, 64), 255, np.uint8)})[0][0, 0] != 255 * 120 * 64
    assert verify(source, replace(result, label="the result")).status == (
        "mismatch" if saturates else "verified"
    )
