"""Look behind an output that a Sigmoid or Tanh has saturated.

On generated inputs a detector or a segmenter may answer 0 everywhere, and so would a broken one. The values
that go into the last function still tell them apart. They are compared in sorted order, since a rewrite may move
a rearrangement across that function.
"""

from dataclasses import replace

import numpy as np

from graphport.verify.candidate import Candidate
from graphport.verify.outline import shown_as, squashed
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import trials
from graphport.verify.subject import Array, Tensors
from graphport.verify.tolerance import Fault, Gap, first_fault, gap, magnitude

NEAR_BOUND = 1e-3
SATURATED = 0.9  # the share of an output that must be near a bound
ALLOWANCE = 1e-5  # as a spread, relative to the largest magnitude


def hidden_fault(reference: Reference, candidate: Candidate, run: Run) -> Fault | None:
    """A difference before the last function of an output that is saturated in `run`."""
    if reference.twin is not reference.file or not (theirs := _saturated_outputs(reference, run)):
        return None
    found = squashed(candidate.file)
    ours = {name: found[port].argument for name in theirs if (port := candidate.outputs[name].name) in found}
    if not ours or reference.file.codes():
        return None
    theirs = {name: theirs[name] for name in ours}
    probes = set(theirs.values())
    got = _sorted(candidate.show(run.feed, set(ours.values())), ours)
    expected = {
        name: array
        for name, array in _sorted(reference.show(run.feed, probes), theirs).items()
        if (array.shape, array.dtype) == (got[name].shape, got[name].dtype)
    }
    spreads = {name: Gap.even(ALLOWANCE * magnitude(array)) for name, array in expected.items()}
    if not first_fault(got, expected, spreads):
        return None
    for outputs in trials(reference, run, {}, probes):
        for name, moved in _sorted(outputs, theirs).items():
            if name in expected and moved.shape == expected[name].shape:
                spreads[name] = replace(spreads[name].widened(gap(moved, expected[name])), channels=())
    fault = first_fault(got, expected, spreads)
    return fault and replace(fault, reason=f"is saturated, and what goes into it {fault.reason}")


def _saturated_outputs(reference: Reference, run: Run) -> dict[str, str]:
    """Each with the tensor that goes into its last function."""
    return {
        name: squash.argument
        for name, squash in reference.squashed.items()
        if _is_saturated(run.outputs[name], squash.lower_bound)
    }


def _sorted(outputs: Tensors, arguments: dict[str, str]) -> Tensors:
    return {name: np.sort(outputs[shown_as(argument)], axis=None) for name, argument in arguments.items()}


def _is_saturated(array: Array, low: float) -> bool:
    return bool(array.size and np.mean((array < low + NEAR_BOUND) | (array > 1 - NEAR_BOUND)) >= SATURATED)
