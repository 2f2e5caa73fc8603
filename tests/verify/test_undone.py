"""With each safeguard of the converter undone, the verifier alone catches the fault."""

import pytest

from benchmarks.undone import UNDONE
from graphport import targets


@pytest.mark.parametrize("undone", UNDONE, ids=lambda undone: undone.name)
def test_the_fault_is_caught_and_the_sound_conversion_is_not(undone, tmp_path, monkeypatch):
    if undone.target == "tflite" or undone.from_tflite:
        pytest.importorskip("ai_edge_litert")
    if not undone.shows():
        pytest.skip("this processor does not have the fault")
    monkeypatch.setitem(vars(targets.named("tflite")), "delegation", lambda _: "")
    sound, outcome = undone.outcomes(tmp_path)
    assert sound in ("verified", "refused")
    assert outcome.status == "mismatch"
