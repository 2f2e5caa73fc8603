"""A short run of the searches with bad files, and of what keeps their trials apart."""

import os
import signal

import pytest

from trust import limits, mutants, trials
from trust.trials import Finding, tally_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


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


def test_several_jobs_answer_each_case_once():
    def trial(case):
        if case == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return Finding("right", str(case))

    answers = sorted((case, finding.cause) for case, finding in trials.isolated(trial, range(9), jobs=2))
    assert answers == [(case, "(exit -9)" if case == 3 else str(case)) for case in range(9)]
