"""Find the first tensor at which two models differ.

Both run once with every tensor shown. From the output that differs, the search walks back through tensors
that equal none of the reference's, and stops at those that do. A difference that heals, such as a scale that
was moved downstream, is therefore never blamed. A tensor that lacks its activation does equal one of the
reference's, so it is told by the activation that the reference applies next.
"""

import collections
from collections.abc import Callable

import numpy as np

from graphport.verify.candidate import Candidate
from graphport.verify.matching import Match, Matcher
from graphport.verify.outline import NodeOutline, shown_as
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.subject import Array, Tensors
from graphport.verify.tolerance import Fault, gap, magnitude
from graphport.verify.verdict import FirstDifference

AGREEING = 1e-4  # at most; relative to a tensor's largest magnitude
FAULT_SHARE = 0.25  # of the fault in the output; a tensor that differs by more does not agree either
SIMILAR = 0.25  # the mean difference, relative to the mean magnitude, up to which a tensor is a counterpart
REAL_KINDS = "biuf"
ACTIVATIONS = frozenset(
    """Clip Elu Gelu HardSigmoid HardSwish LeakyRelu PRelu Relu Selu Sigmoid Tanh
    ELU GELU HARD_SWISH LEAKY_RELU LOGISTIC PRELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH""".split()
)


def first_difference(
    reference: Reference, candidate: Candidate, run: Run, fault: Fault
) -> FirstDifference | None:
    """Where a fault begins."""
    theirs, ours = reference.file.tensors(), candidate.file.tensors()
    known = {name: array for name, array in run.feed.items() if array.dtype.kind in REAL_KINDS}
    known |= _numbers(reference.show(run.feed, theirs), theirs)
    found = _numbers(candidate.show(run.feed, ours), ours)
    matcher, equals = Matcher(known), dict[str, str]()
    nearest: dict[str, tuple[str, float]] = {}

    def differs(name: str) -> bool:
        array = found[name]
        match = matcher.nearest(name, array, lambda rows: np.abs(np.nan_to_num(rows)).mean(axis=1))
        if match is None:
            return bool(array.size)
        namesake = name in known and known[name].shape == array.shape
        if namesake and match.name == name:  # in another order, it would be a wrong Transpose
            match = Match(name, known[name])
        if _relative(array, match.values) <= min(AGREEING, FAULT_SHARE * fault.relative):
            equals[name] = match.name
            return False
        with np.errstate(all="ignore"):
            if gap(array, match.values).mean <= SIMILAR * np.abs(match.values.astype(np.float32)).mean():
                nearest[name] = (match.name, _relative(array, match.values))
        if namesake:
            nearest[name] = (name, _relative(array, known[name]))
        return True

    steps, their_steps = candidate.file.steps(), reference.file.steps()
    suspects = _upstream(
        steps, candidate.outputs[fault.output].name, lambda name: name in found and differs(name)
    )
    agreed = set(equals.values())
    lost = _upstream(their_steps, fault.output, lambda name: name not in agreed)
    makers = {name: step for step in steps for name in step.outputs}

    def located(name: str, counterpart: str | None = None, relative: float | None = None) -> FirstDifference:
        return FirstDifference(name, makers[name].operator, makers[name].name, counterpart, relative)

    # An activation that the result still has, right or wrong, makes a tensor much like the reference's.
    missing = (lost & known.keys()) - {counterpart for counterpart, _ in nearest.values()}
    ours_activated, theirs_activated = _activations(steps), _activations(their_steps)
    for name in (name for name in makers if name in equals and name not in ours_activated):
        after = theirs_activated.get(equals[name], "")
        if after in missing and (relative := _relative(known[equals[name]], known[after])) > AGREEING:
            return located(name, after, relative)

    ordered = [name for name in makers if name in suspects]
    # Tensors without a counterpart may be the inner steps of an operator that was spelled out.
    for name in ordered:
        if name in nearest and nearest[name][0] in lost:
            return located(name, *nearest[name])
    return located(ordered[0]) if ordered else None


def _activations(steps: list[NodeOutline]) -> dict[str, str]:
    """For each tensor that only an activation reads, what that makes of it."""
    reads = collections.Counter(name for step in steps for name in step.inputs)
    return {
        step.inputs[0]: step.outputs[0]
        for step in steps
        if step.operator in ACTIVATIONS and reads[step.inputs[0]] == 1
    }


def _numbers(outputs: Tensors, names: list[str]) -> Tensors:
    return {name: array for name in names if (array := outputs[shown_as(name)]).dtype.kind in REAL_KINDS}


def _relative(got: Array, expected: Array) -> float:
    return gap(got, expected).largest / (magnitude(expected) or 1)


def _upstream(steps: list[NodeOutline], start: str, passes: Callable[[str], bool]) -> set[str]:
    """The tensors from which `start` is reached through tensors that pass."""
    wanted, found = {start}, set()
    for step in reversed(steps):
        if passed := [name for name in step.outputs if name in wanted and passes(name)]:
            found.update(passed)
            wanted.update(step.inputs)
    return found
