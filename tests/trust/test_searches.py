"""A short run of each search, and proof that the searches can find something."""

import os
import signal
from dataclasses import replace

import pytest

from graphport.ops import op
from graphport.passes.pipeline import all_steps
from graphport.rewrite.steps import STEPS
from trust import limits, mutants, trials
from trust.graphs import search
from trust.trials import Finding, tally_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_random_graphs_keep_their_results():
    tally = tally_of(search.trial, range(140))
    assert not tally.faults
    assert tally.statuses["right"] > 120
    assert len(tally.covered) > len(all_steps()) / 4


def test_a_planted_fault_is_found_blamed_and_shrunk(monkeypatch):
    wrong = replace(STEPS["drop_identity"], function=lambda node: op("Neg", node.input(0)), priced=False)
    monkeypatch.setitem(STEPS, "drop_identity", replace(wrong, wants_context=False))
    seed = next(s for s in range(200) if search.judge(search.generate(s, "default")).status == "wrong")
    assert search.trial(seed, "default").cause == "onnx after drop_identity"
    case = search.generate(seed, "default")
    assert len(search.shrunk(case).model()[0].graph.node) <= 3


@pytest.mark.parametrize("parser", mutants.SAMPLES)
def test_damaged_files_end_with_status_0_or_2(parser):
    tally = tally_of(mutants.trial, [(parser, seed) for seed in range(60)])
    assert not tally.faults
    assert tally.statuses["refused"] and tally.statuses["converted"]


@pytest.mark.parametrize("name", limits.EXCESSES)
def test_a_file_that_asks_for_too_much_is_dealt_with(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", float("inf"))  # `python -m trust limits` times them
    assert not tally_of(limits.trial, [(name, "onnx")]).faults


def test_a_crash_or_a_hang_costs_one_trial(monkeypatch):
    def trial(case):
        if case == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        while case == "hangs":
            pass
        return Finding({"passes": "right"}[case])

    monkeypatch.setattr(trials, "CPU_SECONDS", 0.2)
    tally = tally_of(trial, ["dies", "passes", "hangs", "raises", "passes"])
    assert tally.statuses == {"right": 2, "killed": 2, "crash": 1}
    assert tally.faults["killed", "(out of time)"] == "hangs"
