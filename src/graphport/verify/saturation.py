"""Look behind an output that a Sigmoid or Tanh has saturated.

On generated inputs a detector or a segmenter may answer 0 everywhere, and so would a broken one. The values
that go into the last function still tell them apart. They are compared in sorted order, since a rewrite may move
a rearrangement across that function.
"""

from dataclasses import replace

import numpy as np

from graphport.runtimes.process import Session
from graphport.verify.ends import Candidate
from graphport.verify.outline import shown_as, squashed
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import trials
from graphport.verify.subject import Array
from graphport.verify.tolerance import Fault, Gap, first_fault, gap, magnitude

NEAR_BOUND = 1e-3
SATURATED = 0.9  # the share of an output that must be near a bound
ALLOWANCE = 1e-5  # as a spread, relative to the largest magnitude


def hidden_fault(reference: Reference, candidate: Candidate, run: Run) -> Fault | None:
    """A difference before the last function of an output that is saturated in `run`."""
    theirs = {
        name: t for name, (t, low) in reference.squashed.items() if _is_saturated(run.outputs[name], low)
    }
    if not theirs or reference.twin is not reference.file or reference.file.codes():
        return None
    found = squashed(candidate.file)
    ours = {name: found[port.name][0] for name, port in candidate.outputs.items() if port.name in found}
    if not (names := [name for name in theirs if name in ours]):
        return None
    probes = {theirs[name] for name in names}
    with Session(reference.file.program(reference.streams, probes)) as session:
        outputs = session.run(run.feed)
    expected = {name: np.sort(outputs[shown_as(theirs[name])], axis=None) for name in names}
    with candidate.loaded({ours[name] for name in names}) as result:
        outputs = result(run.feed)
    got = {name: np.sort(outputs[shown_as(ours[name])], axis=None) for name in names}
    expected = {
        name: a for name, a in expected.items() if (a.shape, a.dtype) == (got[name].shape, got[name].dtype)
    }

    spreads = {name: Gap(*[ALLOWANCE * magnitude(array)] * 2) for name, array in expected.items()}
    if not first_fault(got, expected, spreads):
        return None
    for outputs in trials(reference, run, {}, probes):
        for name, array in expected.items():
            moved = np.sort(outputs[shown_as(theirs[name])], axis=None)
            spreads[name] = (
                spreads[name].widened(gap(moved, array)) if moved.shape == array.shape else spreads[name]
            )
    fault = first_fault(got, expected, spreads)
    return fault and replace(fault, reason=f"is saturated, and what goes into it {fault.reason}")


def _is_saturated(array: Array, low: float) -> bool:
    return bool(array.size and np.mean((array < low + NEAR_BOUND) | (array > 1 - NEAR_BOUND)) >= SATURATED)
