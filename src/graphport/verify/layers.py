"""Compare quantized models layer by layer.

Where a value lies on the edge of a quantization step, rounding decides which way it falls, and one such
difference spreads through all later layers. So the result is run with each of its tensors of codes replaced by the
reference's, provided that the two differ by rounding alone. Then every layer is judged on equal inputs, and the
outputs must agree as closely as those of a float model.
"""

import contextlib
from dataclasses import dataclass, field

import numpy as np

from graphport.verify import integer_kernels
from graphport.verify.candidate import Candidate
from graphport.verify.codes import CodeMatcher, Pair
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import shown_as
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import trials
from graphport.verify.subject import Array, Tensors
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.verdict import FirstDifference

MOST_ROUNDS = 8
RARE = 1e-4  # so small a share of differences needs no explanation
EXPLAINED = 0.75  # of more differences, the share that noise must reproduce


@dataclass
class Aligned:
    """A run of the result in which rounding differences did not spread."""

    outputs: Tensors
    # The reference's tensors that have a counterpart. Their differences are judged, so they excuse nothing further.
    held: Tensors = field(default_factory=dict)
    rounding_differences: int = 0
    integer_kernels: bool = False
    difference: FirstDifference | None = (
        None  # the first tensor that differs from its counterpart by more than rounding
    )
    stray: FirstDifference | None = (
        None  # the first that was corrected, although rounding cannot have changed it
    )


def aligned(reference: Reference, candidate: Candidate, run: Run) -> Aligned | None:
    """Run the result on the reference's codes. None if one of the models has no codes."""
    theirs, ours = reference.file.codes(), candidate.file.codes()
    if not theirs or not ours:
        return None
    shown = reference.show(run.feed, theirs)
    known = {name: shown[shown_as(name)] for name in theirs}
    if isinstance(file := candidate.file, TfliteFile) and all(a.itemsize == 1 for a in known.values()):
        ours = [name for name in ours if file.type_of(name) != "INT16"]  # the inner tensors of an operator
    matcher, judge = CodeMatcher(known), _RoundingJudge(reference, candidate, run, known)

    def run_with(fed: dict[str, Pair]) -> tuple[Tensors, dict[str, Pair]]:
        outputs = candidate.show(run.feed, ours, {name: pair.corrected for name, pair in fed.items()})
        return outputs, {name: pair for name in ours if (pair := matcher.pair(name, outputs[shown_as(name)]))}

    # Earlier rounding differences have spread, so match by similarity.
    fed = {name: pair for name, pair in run_with({})[1].items() if pair.is_similar or pair.largest <= 1}
    for _ in range(MOST_ROUNDS):
        outputs, pairs = run_with(fed)
        close = {name: pair for name, pair in pairs.items() if judge.is_rounding(pair)}
        if _is_settled(fed, close):
            break
        fed = close
    else:
        return None
    apart = {name: pair for name, pair in pairs.items() if name not in close and pair.is_similar}
    # Only the builtin kernels are known to be exact until they round.
    stray = (
        None
        if candidate.defaults
        else integer_kernels.first_stray(reference, candidate, run.feed, known, close)
    )
    return Aligned(
        outputs,
        held={pair.counterpart: known[pair.counterpart] for pair in (apart | close).values()},
        rounding_differences=sum(int(np.count_nonzero(pair.differences)) for pair in close.values()),
        integer_kernels=any(map(judge.in_integer_kernel, close.values())),
        difference=next((_difference_at(candidate, name, pair) for name, pair in apart.items()), None),
        stray=None if stray is None else _difference_at(candidate, stray, close[stray]),
    )


def _is_settled(fed: dict[str, Pair], close: dict[str, Pair]) -> bool:
    """Whether a run was fed just the corrections that it turned out to need."""
    needed = {name for name, pair in close.items() if name in fed or pair.largest}
    return needed == fed.keys() and all(np.array_equal(close[n].corrected, fed[n].corrected) for n in fed)


class _RoundingJudge:
    """Tells whether rounding explains the differences in a pair."""

    def __init__(self, reference: Reference, candidate: Candidate, run: Run, known: Tensors) -> None:
        self._reference, self._run, self._known = reference, run, known
        # ONNX Runtime's optimizer turns quantize/dequantize pairs into integer kernels too.
        self._kernels = candidate.defaults or any(
            isinstance(s.file, TfliteFile) for s in (reference, candidate)
        )
        self._fragile: dict[str, Array] = {name: np.zeros(array.shape, bool) for name, array in known.items()}
        self._exhausted = False

    def in_integer_kernel(self, pair: Pair) -> bool:
        return self._kernels and integer_kernels.has_kernel_type(pair)

    def is_rounding(self, pair: Pair) -> bool:
        if self.in_integer_kernel(pair):
            return integer_kernels.is_within_bounds(pair)
        if pair.largest > 1:
            return False
        rounding_differences = int(np.count_nonzero(pair.differences))
        if rounding_differences <= RARE * pair.differences.size:
            return True
        if not isinstance(self._reference.file, OnnxFile):  # only ONNX can be run with noise
            # In a float model it is left to the noise on the twin, since one element may be the whole answer.
            return rounding_differences == 1 and (
                self._reference.file.quantized or self._reference.twin is None
            )
        return self._are_fragile(pair.counterpart, pair.in_counterpart(pair.differences != 0))

    def _are_fragile(self, name: str, places: Array) -> bool:
        """Whether noise changes these elements of a tensor of the reference too."""

        def explained() -> bool:
            return bool(self._fragile[name].ravel()[places].mean() >= EXPLAINED)

        if not explained() and not self._exhausted:
            with contextlib.closing(trials(self._reference, self._run, self._known)) as shaken:
                for outputs in shaken:
                    for other, array in self._known.items():
                        if (moved := outputs[shown_as(other)]).shape == array.shape:
                            self._fragile[other] |= moved != array
                    if explained():
                        return True
            self._exhausted = True
        return explained()


def _difference_at(candidate: Candidate, name: str, pair: Pair) -> FirstDifference:
    maker = next(step for step in candidate.file.steps() if name in step.outputs)
    return FirstDifference(
        name, maker.operator, maker.name, pair.counterpart, pair.largest / max(pair.span, 1)
    )
