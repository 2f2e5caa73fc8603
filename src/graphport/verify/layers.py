"""Compare quantized models layer by layer.

Where a value lies on the edge of a quantization step, rounding decides which way it falls, and one such flip
spreads through all later layers. So the result is run with each of its tensors of codes replaced by the
reference's, provided that the two differ by flips alone. Then every layer is judged on equal inputs, and the
outputs must agree as closely as those of a float model.

Tensors are paired by value, not by name: the result may hold them in another layout and with another offset.
"""

import contextlib
from dataclasses import dataclass, field

import numpy as np

from graphport.runtimes.process import Session
from graphport.verify.ends import Candidate
from graphport.verify.matching import Matcher
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import fed_as, shown_as
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import trials
from graphport.verify.subject import Array, Tensors
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.verdict import Parting

MOST_ROUNDS = 8
RARE = 1e-4  # so small a share of flips needs no explanation
EXPLAINED = 0.75  # of more flips, the share that noise must reproduce
LARGEST_CODE = 1 << 24
OFF_GRID = 0.01  # of a step
MEDIAN_SAMPLE = 4096

# LiteRT's integer kernels round twice, break ties their own way and look functions up in tables.
KERNEL_STEPS = {1: 2, 2: 64}  # by bytes in a code
KERNEL_MEAN = 0.3  # the mean difference that they may cause, as a share of that
KERNEL_FEW = 2  # elements that may be off by the most, however small the tensor


@dataclass
class Aligned:
    """A run of the result in which flips did not spread."""

    outputs: Tensors
    # The reference's tensors that have a counterpart. Their flips are judged, so they excuse nothing further.
    held: Tensors = field(default_factory=dict)
    flips: int = 0
    integer_kernels: bool = False
    parting: Parting | None = None  # the first tensor that differs from its counterpart by more than flips


@dataclass(frozen=True)
class _Pair:
    counterpart: str
    order: tuple[int, ...]
    differences: Array  # in steps
    corrected: Array  # the result's tensor without them
    spread: float  # of the counterpart's codes around their median


def aligned(reference: Reference, candidate: Candidate, run: Run) -> Aligned | None:
    """Run the result on the reference's codes. None if one of the models has no codes."""
    theirs, ours = reference.file.codes(), candidate.file.codes()
    if not theirs or not ours:
        return None
    with Session(reference.file.program(reference.streams, theirs)) as session:
        shown = session.run(run.feed)
    known = {name: shown[shown_as(name)] for name in theirs}
    matcher = Matcher({name: coded[0] for name, array in known.items() if (coded := _as_codes(array))})
    judge = _FlipJudge(reference, candidate, run, known)

    fed: dict[str, _Pair] = {}
    for attempt in range(MOST_ROUNDS):
        values = {name: pair.corrected for name, pair in fed.items()}
        with candidate.loaded(ours, values) as result:
            outputs = result(run.feed | {fed_as(name): array for name, array in values.items()})
        pairs = {name: pair for name in ours if (pair := _pair(matcher, name, outputs[shown_as(name)]))}
        similar = {name: p for name, p in pairs.items() if np.abs(p.differences).mean() <= p.spread / 2}
        if attempt == 0:  # flips have spread, so likeness is all that can be asked
            fed = similar | {name: p for name, p in pairs.items() if np.abs(p.differences).max() <= 1}
            continue
        close = {name: pair for name, pair in pairs.items() if judge.only_flips(pair)}
        needed = {name for name, pair in close.items() if name in fed or pair.differences.any()}
        if needed == fed.keys() and all(np.array_equal(close[n].corrected, fed[n].corrected) for n in fed):
            apart = (_parting(candidate, name, pair) for name, pair in similar.items() if name not in close)
            return Aligned(
                outputs,
                {pair.counterpart: known[pair.counterpart] for pair in (similar | close).values()},
                sum(int(np.count_nonzero(pair.differences)) for pair in close.values()),
                any(map(judge.in_integer_kernel, close.values())),
                next(apart, None),
            )
        fed = close
    return None


class _FlipJudge:
    """Tells whether rounding explains the differences in a pair."""

    def __init__(self, reference: Reference, candidate: Candidate, run: Run, known: Tensors) -> None:
        self._reference, self._run, self._known = reference, run, known
        self._lite = any(isinstance(side.file, TfliteFile) for side in (reference, candidate))
        self._fragile: dict[str, Array] = {name: np.zeros(array.shape, bool) for name, array in known.items()}
        self._exhausted = False

    def in_integer_kernel(self, pair: _Pair) -> bool:
        dtype = pair.corrected.dtype
        return self._lite and dtype.kind in "iu" and dtype.itemsize in KERNEL_STEPS

    def only_flips(self, pair: _Pair) -> bool:
        steps = np.abs(pair.differences)
        if self.in_integer_kernel(pair):
            most = KERNEL_STEPS[pair.corrected.dtype.itemsize]
            return bool(
                steps.max() <= most and steps.sum() <= most * max(KERNEL_MEAN * steps.size, KERNEL_FEW)
            )
        flips = np.count_nonzero(steps)
        if steps.max() > 1 or flips <= RARE * steps.size:
            return bool(steps.max() <= 1)
        if not isinstance(self._reference.file, OnnxFile):
            return bool(flips == 1)
        return self._are_fragile(pair.counterpart, np.flatnonzero(steps.squeeze().transpose(pair.order)))

    def _are_fragile(self, name: str, places: Array) -> bool:
        """Whether noise flips these elements of a tensor of the reference too."""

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


def _as_codes(array: Array) -> tuple[Array, float] | None:
    """A tensor as whole numbers, and the size of one step; None if its values lie on no grid."""
    if array.dtype.kind in "biu":
        return array.astype(np.int32), 1.0
    sizes = np.abs(array)
    if not array.size or not sizes.max() < LARGEST_CODE:
        return None
    if array.min() < 0 < array.max() == sizes.min() == sizes.max():  # bipolar
        return (array > 0).astype(np.int32), 2 * float(array.max())
    if np.array_equal(codes := array.astype(np.int32), array):
        return codes, 1.0
    levels = np.union1d(array, [0.0])
    step = float(np.diff(levels).min())
    if sizes.max() > step * LARGEST_CODE or np.abs(levels / step - np.round(levels / step)).max() > OFF_GRID:
        return None
    return np.round(array / step).astype(np.int32), step


def _median(rows: Array) -> Array:
    """Of each row, from a sample of it."""
    stride = rows.shape[1] // MEDIAN_SAMPLE | 1
    return np.asarray(np.round(np.median(rows[:, ::stride], axis=1, keepdims=True)), np.int32)


def _pair(matcher: Matcher, name: str, array: Array) -> _Pair | None:
    if not (coded := _as_codes(array)):
        return None
    codes, step = coded

    def centred(differences: Array) -> Array:
        offsets = _median(differences)
        if array.dtype.kind != "f":  # the only offset is that between signed and unsigned bytes
            offsets = (offsets + 64) // 128 * 128
        return np.asarray(differences - offsets)

    if not (match := matcher.nearest(name, codes, lambda rows: np.abs(centred(rows)).mean(axis=1))):
        return None
    differences = centred((codes - match.values).reshape(1, -1)).reshape(array.shape)
    corrected = array
    if differences.any():
        corrected = array - differences * np.float64(step)
        if array.dtype.kind in "iu":
            corrected = np.clip(corrected, np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    row = match.values.reshape(1, -1)
    return _Pair(
        match.name,
        match.order,
        differences,
        np.asarray(corrected, array.dtype),
        np.abs(row - _median(row)).mean(),
    )


def _parting(candidate: Candidate, name: str, pair: _Pair) -> Parting:
    maker = next(step for step in candidate.file.steps() if name in step.outputs)
    span = max(float(np.ptp(coded[0])) if (coded := _as_codes(pair.corrected)) else 0, 1)
    return Parting(
        name, maker.operator, maker.name, pair.counterpart, float(np.abs(pair.differences).max()) / span
    )
