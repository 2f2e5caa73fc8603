"""Judge results against the recorded runs of a reference.

A result whose outputs agree closely passes after one run per input. Only a doubtful run is looked into: layer
by layer if the models are quantized, then against the effect that rounding has on the reference itself.
"""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphport.runtimes.process import RunFailure, Session, warm_up
from graphport.verify import layers
from graphport.verify.ends import Candidate, Mismatch
from graphport.verify.outline import same_name
from graphport.verify.parting import first_parting
from graphport.verify.reference import Reference, Run
from graphport.verify.sensitivity import trials
from graphport.verify.subject import Subject, Tensors, Unverifiable
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.tolerance import FLOOR, Gap, gap, magnitude, within
from graphport.verify.verdict import OutputError, Parting, Verification

# A run proves nothing if noise has to excuse a mean error of this share of an output's largest magnitude.
CHAOTIC = 0.01
LARGEST_LOSS = 0.1  # the relative error up to which a lossy result still counts as verified
LARGEST_NUMBER = 1e308  # stands for infinity, which JSON lacks

# What a runtime says when the fault is its own, not the model's.
RUNTIME_LIMITS = ("NOT_IMPLEMENTED", "Unsupported model IR version", "official released", "alloc", "Killed")


@dataclass(frozen=True)
class _Fault:
    output: str
    reason: str
    relative: float = 1.0
    parting: Parting | None = None


class _Inconclusive(Exception):
    """Rounding alone moves the reference as far as the result is from it."""


class Verifier:
    """Starts to run a reference in the background, and then judges any number of results against it."""

    def __init__(self, reference: Subject, *, data: Path | None = None, seed: int = 0) -> None:
        warm_up(reference.format)
        self._outcome = Verification("unverified", reference=reference.label, seed=seed)
        self._reference: Reference | Unverifiable
        try:
            self._reference = Reference(reference, data, seed)
        except Unverifiable as error:
            self._reference = error

    def __enter__(self) -> "Verifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the reference, if it is still running."""
        if isinstance(self._reference, Reference):
            self._reference.close()

    def is_ready(self) -> bool:
        """Whether `obstacle` would answer at once."""
        return isinstance(self._reference, Unverifiable) or self._reference.is_done()

    def obstacle(self) -> Unverifiable | None:
        """Why the reference cannot serve, if so. Waits for its runs."""
        if isinstance(self._reference, Unverifiable):
            return self._reference
        try:
            self._reference.runs()
        except Unverifiable as error:
            return error
        return None

    def judge(self, result: Subject, *, lossy: bool = False, locate: bool = True) -> Verification:
        """Compare a result with the reference. A mismatch is traced to a tensor if `locate` is set."""
        if (obstacle := self.obstacle()) or isinstance(self._reference, Unverifiable):
            return dataclasses.replace(self._outcome, reason=str(obstacle))
        trial = _Trial(self._reference, dataclasses.replace(self._outcome, dropped=self._reference.dropped))
        try:
            return trial.judge(result, lossy, locate)
        except Mismatch as error:
            return trial.ending("mismatch", str(error))
        except Unverifiable as error:
            return trial.ending("unverified", str(error))
        except RunFailure as failure:
            return trial.ending("unverified", f"the outputs differ, and a closer look failed: {failure}")


def verify(
    reference: Subject, result: Subject, *, data: Path | None = None, seed: int = 0, lossy: bool = False
) -> Verification:
    """Compare two model files."""
    with Verifier(reference, data=data, seed=seed) as verifier:
        return verifier.judge(result, lossy=lossy)


class _Trial:
    """The judging of one result."""

    def __init__(self, reference: Reference, outcome: Verification) -> None:
        self._reference, self._outcome = reference, outcome
        self._runs = reference.runs()
        self._notes: list[str] = []
        self._layers = self._flips = self._inconclusive = 0

    def ending(self, status: Any, reason: str = "", parting: Parting | None = None) -> Verification:
        notes = [*self._notes]
        if self._layers:
            notes.append(
                f"{self._layers} quantized tensors compared layer by layer, with {self._flips} rounding flips"
            )
        empty = [
            name for name in self._runs[0].outputs if not any(run.outputs[name].size for run in self._runs)
        ]
        notes += [f"output {name!r} was empty in every run" for name in empty]
        return dataclasses.replace(
            self._outcome,
            status=status,
            reason=reason,
            parting=parting,
            notes=tuple(notes),
            runs=len(self._runs) - self._inconclusive,
            dropped=self._outcome.dropped + self._inconclusive,
        )

    def judge(self, result: Subject, lossy: bool, locate: bool) -> Verification:
        candidate = Candidate(result, self._reference)
        answers = self._answers(candidate)
        errors = _errors(self._runs, answers)
        self._outcome = dataclasses.replace(self._outcome, errors=errors)
        doubtful = [(run, got) for run, got in zip(self._runs, answers, strict=True) if _fault(run, got, {})]
        if doubtful and lossy and not any(_misfit(run, got) for run, got in doubtful):
            worst = max(errors, key=lambda error: error.relative)
            if worst.relative > LARGEST_LOSS:
                raise Unverifiable(
                    f"the lossy result is off by {worst.relative:.2g} of the range of {worst.name!r}"
                )
            self._notes.append("the conversion is lossy, so this error is reported and not judged")
            return self.ending("verified")
        for run, got in self._in_float(candidate, doubtful) if doubtful else ():
            try:
                fault = self._look_into(candidate, run, got)
            except _Inconclusive:
                self._inconclusive += 1
                continue
            if fault:
                parting = fault.parting
                if locate and not parting:
                    with contextlib.suppress(RunFailure, Unverifiable):
                        parting = first_parting(self._reference, candidate, run, fault.output, fault.relative)
                return self.ending(
                    "mismatch", f"on {run.label}, output {fault.output!r} {fault.reason}", parting
                )
        if 2 * self._inconclusive > len(self._runs):
            raise Unverifiable(
                "the outputs differ, but rounding alone moves the reference as far; try --data"
            )
        return self.ending("verified")

    def _answers(self, candidate: Candidate) -> list[Tensors]:
        label, stage = candidate.subject.label, "does not load"
        try:
            with candidate.loaded() as result:
                answers = []
                for run in self._runs:
                    stage = f"fails on {run.label}"
                    answers.append(result(run.feed))
                return answers
        except RunFailure as failure:
            limit = any(phrase in str(failure) for phrase in RUNTIME_LIMITS)
            raise (Unverifiable if limit else Mismatch)(f"{label} {stage}: {failure}") from failure

    def _in_float(
        self, candidate: Candidate, doubtful: list[tuple[Run, Tensors]]
    ) -> list[tuple[Run, Tensors]]:
        """The doubtful runs again with dynamic-range operators in float: their error would hide a fault."""
        files = [side.file for side in (self._reference, candidate) if isinstance(side.file, TfliteFile)]
        if not any([file.widen_hybrid_weights() for file in files]):  # noqa: C419 (both must be called)
            return doubtful
        self._notes.append("judged with dynamic-range operators run in float, on the same weights")
        with Session(self._reference.file.program(self._reference.streams)) as session:
            runs = [dataclasses.replace(run, outputs=session.run(run.feed)) for run, _ in doubtful]
        with candidate.loaded() as result:
            return [(run, result(run.feed)) for run in runs]

    def _look_into(self, candidate: Candidate, run: Run, got: Tensors) -> _Fault | None:
        """What is wrong in a run, if rounding does not explain it."""
        if not _fault(run, got, {}):
            return None
        aligned = layers.aligned(self._reference, candidate, run) or layers.Aligned(got)
        self._layers, self._flips = max(self._layers, len(aligned.held)), self._flips + aligned.flips
        if fault := _fault(run, aligned.outputs, {}):
            fault = self._beyond_noise(run, aligned)
        return fault and dataclasses.replace(fault, parting=aligned.parting)

    def _beyond_noise(self, run: Run, aligned: layers.Aligned) -> _Fault | None:
        got, own_twin = aligned.outputs, self._reference.twin is self._reference.file
        if aligned.integer_kernels and not own_twin:  # the twin cannot be held to these codes
            return _fault(run, got, {name: _least_spread(array) for name, array in run.outputs.items()})
        spreads = {
            name: Gap() if self._reference.twin else _least_spread(a) for name, a in run.outputs.items()
        }
        base = run.outputs if self._reference.subject.format == "onnx" else None
        with contextlib.closing(
            trials(self._reference, run, held=aligned.held if own_twin else None)
        ) as shaken:
            for outputs in shaken:
                moved = (
                    {name: outputs[same_name(name, outputs) or name] for name in spreads} if outputs else {}
                )
                base = base or moved  # a twin's own distance from the reference is no rounding
                if any(name not in moved or moved[name].shape != base[name].shape for name in spreads):
                    if _misfit(run, got):  # a size that rounding decides
                        raise _Inconclusive
                    continue
                spreads = {
                    name: spread.widened(gap(moved[name], base[name])) for name, spread in spreads.items()
                }
                if not _fault(run, got, spreads):
                    if any(_is_gross(got[name], expected) for name, expected in run.outputs.items()):
                        raise _Inconclusive
                    return None
        return _fault(run, got, spreads)


def _least_spread(expected: Any) -> Gap:
    """What rounding is taken to cause where it cannot be measured."""
    spread = FLOOR.get(expected.dtype, 0) * max(magnitude(expected), 0.1)
    return Gap(spread, spread)


def _is_gross(got: Any, expected: Any) -> bool:
    return gap(got, expected).mean > CHAOTIC * magnitude(expected)


def _misfit(run: Run, got: Tensors) -> _Fault | None:
    for name, expected in run.outputs.items():
        if got[name].shape != expected.shape:
            return _Fault(name, f"has the shape {list(got[name].shape)} instead of {list(expected.shape)}")
        if got[name].dtype != expected.dtype and not {got[name].dtype.kind, expected.dtype.kind} <= set(
            "OSU"
        ):
            return _Fault(name, f"has the type {got[name].dtype} instead of {expected.dtype}")
    return None


def _fault(run: Run, got: Tensors, spreads: dict[str, Gap]) -> _Fault | None:
    if misfit := _misfit(run, got):
        return misfit
    for name, expected in run.outputs.items():
        found = gap(got[name], expected)
        if not within(found, expected, spreads.get(name, Gap())):
            size = magnitude(expected)
            reason = f"is off by up to {found.largest:.3g} where its values reach {size:.3g}"
            if within(dataclasses.replace(found, logarithmic=0), expected, spreads.get(name, Gap())):
                reason = f"has small probabilities whose logarithms are off by up to {found.logarithmic:.3g}"
            return _Fault(name, reason, max(found.largest / (size or 1), found.logarithmic / 100))
    return None


def _errors(runs: list[Run], answers: list[Tensors]) -> tuple[OutputError, ...]:
    errors = []
    for name in runs[0].outputs:
        pairs = [(got[name], run.outputs[name]) for run, got in zip(runs, answers, strict=True)]
        gaps = [(gap(a, b).largest, magnitude(b) or 1) for a, b in pairs if a.shape == b.shape] or [(0, 1)]
        largest = min(max(size for size, _ in gaps), LARGEST_NUMBER)
        errors.append(
            OutputError(name, largest, min(max(size / scale for size, scale in gaps), LARGEST_NUMBER))
        )
    return tuple(errors)
