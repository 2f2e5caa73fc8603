"""The judging of one result.

A result whose outputs agree closely passes after one run per input. Only a doubtful run is looked into: layer
by layer if the models are quantized, then against the effect that rounding has on the reference itself.
"""

import contextlib
from dataclasses import replace

from graphport.runtimes.process import RunFailure
from graphport.verify import layers
from graphport.verify.ends import Candidate, Mismatch
from graphport.verify.parting import first_parting
from graphport.verify.reference import Reference
from graphport.verify.saturation import hidden_fault
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.subject import Subject, Tensors, Unverifiable
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.tolerance import Fault, assumed_spread, first_fault, gap, is_gross
from graphport.verify.verdict import OutputError, Parting, Status, Verification

LARGEST_LOSS = 0.1  # the relative error up to which a lossy result still counts as verified
LARGEST_NUMBER = 1e308  # stands for infinity, which JSON lacks

# What a runtime says when the fault is its own, not the model's.
RUNTIME_LIMITS = (
    "Unsupported model IR version",
    "official released",
    "bad_alloc",
    "allocate memory",
    "Killed",
)
MISSING_KERNEL = "NOT_IMPLEMENTED"


class Trial:
    """Holds one result against runs of a reference."""

    def __init__(
        self, reference: Reference, sensitivity: Sensitivity, blank: Verification, runs: list[Run]
    ) -> None:
        self._reference, self._sensitivity, self._blank, self._runs = reference, sensitivity, blank, runs
        #: The runs that it takes to show a mismatch.
        self.telling = runs
        self._answers: dict[Run, Tensors] = {}
        self._inconclusive = 0
        self._notes: list[str] = []
        self._layers = self._flips = 0

    def judge(self, result: Subject, lossy: bool, locate: bool) -> Verification:
        """A mismatch is traced to a tensor if `locate` is set."""
        try:
            candidate = Candidate(result, self._reference)
            self._run(candidate)
            return self._compare(candidate, lossy, locate)
        except Mismatch as error:
            return self._ending("mismatch", str(error))
        except Unverifiable as error:
            return self._ending("unverified", str(error))
        except RunFailure as failure:
            return self._ending("unverified", f"the outputs differ, and a closer look failed: {failure}")

    def _run(self, candidate: Candidate) -> None:
        stage = "does not load"
        try:
            with candidate.loaded() as result:
                for run in self._runs:
                    stage = f"fails on {run.label}"
                    self._answers[run] = result(run.feed)
        except RunFailure as failure:
            # At the reference's own opset, a missing kernel means that we made a model which no longer runs.
            limits = RUNTIME_LIMITS + (() if candidate.has_the_same_runtime() else (MISSING_KERNEL,))
            kind = Unverifiable if any(phrase in str(failure) for phrase in limits) else Mismatch
            raise kind(f"{candidate.subject.label} {stage}: {failure}") from failure

    def _compare(self, candidate: Candidate, lossy: bool, locate: bool) -> Verification:
        faults = {run: fault for run, got in self._answers.items() if (fault := self._fault(run, got))}
        if faults and lossy and not any(fault.misfit for fault in faults.values()):
            return self._report_the_loss()
        widened = bool(faults) and self._widen_hybrids(candidate)
        for doubtful in faults:
            run, got = self._rerun(candidate, doubtful) if widened else (doubtful, self._answers[doubtful])
            try:
                fault, parting = self._look_into(candidate, run, got)
            except _Inconclusive:
                self._inconclusive += 1
                del self._answers[doubtful]
                continue
            if fault and locate and not parting:
                with contextlib.suppress(RunFailure, Unverifiable):
                    parting = first_parting(self._reference, candidate, run, fault)
            if fault:
                return self._mismatch(doubtful, fault, parting)
        if self._inconclusive > len(self._answers):
            raise Unverifiable(
                "the outputs differ, but rounding alone moves the reference as far; try --data, or --exact"
            )
        first = next(iter(self._answers))
        with contextlib.suppress(RunFailure):  # a further check, which the verdict does not need
            if not lossy and (fault := hidden_fault(self._reference, candidate, first)):
                return self._mismatch(first, fault, None)
        return self._ending("verified")

    def _report_the_loss(self) -> Verification:
        worst = max(self._errors(), key=lambda error: error.relative)
        if worst.relative > LARGEST_LOSS:
            raise Unverifiable(
                f"the lossy result is off by {worst.relative:.2g} of the range of {worst.name!r}"
            )
        self._notes.append("the conversion is lossy, so this error is reported and not judged")
        return self._ending("verified")

    def _fault(self, run: Run, got: Tensors) -> Fault | None:
        return first_fault(got, run.outputs, self._reference.allowance(run))

    def _mismatch(self, run: Run, fault: Fault, parting: Parting | None) -> Verification:
        self.telling = [run]
        return self._ending("mismatch", f"on {run.label}, output {fault.output!r} {fault.reason}", parting)

    def _widen_hybrids(self, candidate: Candidate) -> bool:
        """The error of dynamic-range operators would hide a fault, so both models go on without it."""
        files = [side.file for side in (self._reference, candidate) if isinstance(side.file, TfliteFile)]
        if found := sum(file.widen_hybrid_weights() for file in files):
            self._notes.append("judged with dynamic-range operators run in float, on the same weights")
        return bool(found)

    def _rerun(self, candidate: Candidate, run: Run) -> tuple[Run, Tensors]:
        return replace(run, outputs=self._reference.show(run.feed, ())), candidate.show(run.feed, ())

    def _look_into(self, candidate: Candidate, run: Run, got: Tensors) -> tuple[Fault | None, Parting | None]:
        """What is wrong in a run, if rounding does not explain it; and where, if that shows on the way."""
        if not (fault := self._fault(run, got)):
            return None, None
        aligned = layers.aligned(self._reference, candidate, run) or layers.Aligned(got)
        if aligned.stray:
            return fault, aligned.stray
        self._layers, self._flips = max(self._layers, len(aligned.held)), self._flips + aligned.flips
        got, can_be_held = aligned.outputs, self._reference.twin is self._reference.file
        if not self._fault(run, got):
            return None, None
        if aligned.integer_kernels and not can_be_held:  # flips would spread in the twin, and excuse anything
            gaps = {name: assumed_spread(array) for name, array in run.outputs.items()}
            return first_fault(got, run.outputs, gaps), aligned.parting
        spread = self._sensitivity.spread(run, got, aligned.held if can_be_held else {})
        fault = first_fault(got, run.outputs, spread.gaps)
        if fault is None:
            inconclusive = any(is_gross(got[name], expected) for name, expected in run.outputs.items())
        elif fault.misfit == "shape" and spread.resizes:
            inconclusive = True
        else:
            two_runtimes = self._reference.subject.format != candidate.subject.format
            inconclusive = two_runtimes and self._sensitivity.hides_nan(run)
        if inconclusive:
            raise _Inconclusive
        return fault, aligned.parting

    def _errors(self) -> tuple[OutputError, ...]:
        return tuple(map(self._error, self._reference.file.outputs)) if self._answers else ()

    def _error(self, output: str) -> OutputError:
        absolute = relative = 0.0
        for run, got in self._answers.items():
            if got[output].shape == run.outputs[output].shape:
                size = gap(got[output], run.outputs[output]).largest
                absolute = max(absolute, size)
                relative = max(relative, size / (self._reference.magnitude(run, output) or 1))
        return OutputError(output, min(absolute, LARGEST_NUMBER), min(relative, LARGEST_NUMBER))

    def _ending(self, status: Status, reason: str = "", parting: Parting | None = None) -> Verification:
        notes, runs = [*self._notes], self._runs
        if self._layers:
            notes.append(
                f"{self._layers} quantized tensors compared layer by layer, {self._flips} rounding flips"
            )
        empty = [name for name in runs[0].outputs if not any(run.outputs[name].size for run in runs)]
        return replace(
            self._blank,
            status=status,
            reason=reason,
            runs=len(self._answers),
            dropped=self._reference.dropped + self._inconclusive,
            errors=self._errors(),
            notes=(*notes, *(f"output {name!r} was empty in every run" for name in empty)),
            parting=parting,
        )


class _Inconclusive(Exception):
    """The outputs of a run differ, but nothing can be concluded from that."""
