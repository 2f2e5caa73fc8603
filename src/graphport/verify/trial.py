"""The judging of one result.

A result whose outputs agree closely passes after one run per input; only a doubtful run is looked into. It must then
also be right at its runtime's default settings, and each output must have been exercised.
"""

import contextlib
from dataclasses import replace

from graphport.runtimes.process import RunFailure
from graphport.verify.ahead import Ahead, differ_when_forced, look_ahead
from graphport.verify.answers import first_wrong_answer
from graphport.verify.candidate import Candidate, Mismatch
from graphport.verify.doubts import Doubts, Finding, counted
from graphport.verify.halving import excess_loss
from graphport.verify.locating import first_difference
from graphport.verify.reference import Reference
from graphport.verify.saturation import hidden_fault
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.settings import at_defaults, source_at_defaults
from graphport.verify.subject import Subject, Tensors, Unverifiable
from graphport.verify.tolerance import GROSS, gap
from graphport.verify.verdict import Culprit, FirstDifference, OutputError, Status, Verification

LARGEST_LOSS = 0.1  # the relative error up to which a lossy result still counts as verified
LARGEST_NUMBER = 1e308  # stands for infinity, which JSON lacks
GIVEN = "the given answers"
DROWNED = "the outputs differ, but rounding alone moves the reference as far"


class Trial:
    """Holds one result against runs of a reference."""

    def __init__(
        self, reference: Reference, sensitivity: Sensitivity, blank: Verification, runs: list[Run]
    ) -> None:
        self._reference, self._sensitivity, self._blank, self._runs = reference, sensitivity, blank, runs
        #: The runs that it takes to show a mismatch.
        self.telling = runs
        self._answers: dict[Run, Tensors] = {}
        self._inconclusive: list[Run] = []
        self._notes: list[str] = []

    def judge(self, result: Subject, lossy: bool, locate: bool) -> Verification:
        """A mismatch is traced to a tensor if `locate` is set."""
        try:
            return self._judge(result, lossy, locate)
        except Mismatch as error:
            return self._ending("mismatch", str(error))
        except Unverifiable as error:
            return self._ending("unverified", str(error))
        except RunFailure as failure:
            return self._ending("unverified", f"the outputs differ, and a closer look failed: {failure}")

    def _judge(self, result: Subject, lossy: bool, locate: bool) -> Verification:
        reference = self._reference
        candidate = Candidate(result, reference)
        if lossy:  # the loss was accepted for ordinary inputs, and in a corner it has no bound
            self._runs = [run for run in self._runs if not run.extra] or self._runs
        if wrong := first_wrong_answer(reference, self._sensitivity, self._runs):
            outcome = self._mismatch(Finding(*wrong))
            culprit = Culprit("reading" if reference.subject.is_import else "answers")
            return replace(outcome, reference=GIVEN, culprit=culprit)
        if not self._passes_at_defaults(candidate):
            finding = self._with_exact_kernels(candidate, lossy)
            if finding and finding.fault and locate and not finding.difference:
                with contextlib.suppress(RunFailure, Unverifiable):
                    difference = first_difference(reference, candidate, finding.run, finding.fault)
                    finding = replace(finding, difference=difference)
            if finding := finding or self._with_defaults(candidate, lossy):
                return self._mismatch(finding)
        if finding := self._behind_the_outputs(candidate, lossy):
            return self._mismatch(finding)
        return self._ending("verified")

    def _passes_at_defaults(self, candidate: Candidate) -> bool:
        """Loading a large model twice is slow, and ONNX Runtime's optimizer does not mend a wrong one."""
        subject = candidate.subject
        if self._reference.in_full or subject.format != "onnx" or candidate.file.quantized:
            return False
        try:
            answers = candidate.as_users_run().answers(self._runs)
        except (Mismatch, Unverifiable):
            return False
        doubts = Doubts(self._reference, self._sensitivity, candidate)
        doubtful = [run for run, got in answers.items() if doubts.fault(run, counted(run, got))]
        # The optimizer rounds in its own way, so like is held against like before the slower checks are made.
        if 0 < 2 * len(doubtful) <= len(answers) and subject.format == self._reference.subject.format:
            for run, outputs in zip(
                doubtful, source_at_defaults(self._reference, doubtful) or (), strict=False
            ):
                if not doubts.fault(alike := replace(run, outputs=outputs), counted(alike, answers[run])):
                    answers[alike] = answers.pop(run)
        self._answers = {run: counted(run, got) for run, got in answers.items()}
        return not any(run in answers for run in doubtful)

    def _with_exact_kernels(self, candidate: Candidate, lossy: bool) -> Finding | None:
        self._answers = {}  # for the outcome, if the result does not run
        self._answers = {run: counted(run, got) for run, got in candidate.answers(self._runs).items()}
        doubts = Doubts(self._reference, self._sensitivity, candidate)
        faults = {run: fault for run, got in self._answers.items() if (fault := doubts.fault(run, got))}
        if faults and lossy and not any(fault.misfit for fault in faults.values()):
            with contextlib.suppress(RunFailure):
                if candidate.subject.half_weights and (excess := excess_loss(self._reference, self._answers)):
                    return Finding(*excess)
            self._report_the_loss()
            return None
        for run in faults:
            finding = doubts.look_into(run, self._answers[run])
            if finding.fault:
                self.telling = [run]
                return finding
            if finding.inconclusive:
                self._inconclusive.append(run)
                del self._answers[run]
        if sum(not run.extra for run in self._inconclusive) > sum(not run.extra for run in self._answers):
            raise Unverifiable(DROWNED + self._advice("inputs that are like the real ones"))
        self._note_allowances(doubts)
        return None

    def _with_defaults(self, candidate: Candidate, lossy: bool) -> Finding | None:
        found = at_defaults(
            self._reference, self._sensitivity, candidate.as_users_run(), self._answers, lossy
        )
        self._notes += filter(None, [found.note])
        if found.finding:
            self.telling = [found.finding.run]
        return found.finding

    def _behind_the_outputs(self, candidate: Candidate, lossy: bool) -> Finding | None:
        """Outputs that agree may still say nothing. Raises `Unverifiable` if that cannot be made up for."""
        reference, runs = self._reference, list(self._answers)
        if not runs:
            raise Unverifiable(DROWNED)
        idle = reference.idle_outputs(runs)
        ahead, forced = Ahead(), ""
        with contextlib.suppress(RunFailure):  # further checks, which the verdict can do without
            if not lossy and (fault := hidden_fault(reference, candidate, runs[0])):
                return Finding(runs[0], fault)
        with contextlib.suppress(RunFailure):
            ahead = look_ahead(reference, candidate, runs, idle)
        if ahead.fault and not lossy:
            return Finding(*ahead.fault)
        if reference.samples and all(sample.is_blank for sample in reference.samples):
            raise Unverifiable("the given data holds nothing but zeros and NaNs; pass real inputs, or none")
        for name in idle:
            state = "the same" if any(run.outputs[name].size for run in runs) else "empty"
            if name not in ahead.agreed:
                raise Unverifiable(
                    f"output {name!r} was {state} on every input" + self._advice("inputs that change it")
                )
            self._notes.append(f"output {name!r} never varied, so what decides it was compared instead")
        with contextlib.suppress(RunFailure):
            forced = "" if lossy or reference.samples else differ_when_forced(reference, candidate, runs[0])
        if forced:
            raise Unverifiable(
                f"no input took the other way at {forced}, and the models differ when both are made to take it"
                + self._advice("an input that takes it")
            )
        return None

    def _advice(self, wanted: str) -> str:
        return f"; add {wanted} to the data" if self._reference.samples else f"; pass --data with {wanted}"

    def _report_the_loss(self) -> None:
        worst = max(self._errors(), key=lambda error: error.relative)
        if worst.relative > LARGEST_LOSS:
            raise Unverifiable(
                f"the lossy result is off by {worst.relative:.2g} of the range of {worst.name!r}"
            )
        self._notes.append("the conversion is lossy, so this error is reported and not judged")

    def _note_allowances(self, doubts: Doubts) -> None:
        worst = max((error.relative for error in self._errors()), default=0)
        if doubts.widened:
            self._notes.append("judged with dynamic-range operators run in float, on the same weights")
        if doubts.layers:
            self._notes.append(
                f"{doubts.layers} quantized tensors compared layer by layer, "
                f"{doubts.rounding_differences} rounding differences"
            )
        if (doubts.widened or doubts.rounding_differences) and worst >= GROSS:
            self._notes.append(
                f"every layer is right, yet an output can differ by {worst:.0%} of its range, because a value halfway "
                "between two steps may round either way and later layers amplify that, as they do when the source "
                "itself runs on other hardware"
            )

    def _mismatch(self, finding: Finding) -> Verification:
        run, fault = finding.run, finding.fault
        assert fault is not None
        open_sizes = [
            f"{name} {list(run.feed[name].shape)}" for name in self._open_inputs() if name in run.feed
        ]
        at = f" ({', '.join(open_sizes[:2])})" if open_sizes and run.extra else ""
        return self._ending(
            "mismatch", f"on {run.label}{at}, output {fault.output!r} {fault.reason}", finding.difference
        )

    def _open_inputs(self) -> list[str]:
        return [
            name for name, port in self._reference.ports.items() if not port.is_static and not port.optional
        ]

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

    def _ending(
        self, status: Status, reason: str = "", parting: FirstDifference | None = None
    ) -> Verification:
        reference, runs = self._reference, list(self._answers)
        answered = {name for run in runs for name in run.answers}
        all_answered = answered == reference.file.outputs.keys() or reference.only_answers
        if reference.unwatched and status == "verified":
            self._notes.append(
                "its branches and clips could not be watched, so some may not have been reached"
            )
        if answered and status != "mismatch":
            which = (
                "the given answers"
                if all_answered
                else f"the answers given for {', '.join(sorted(answered))}"
            )
            self._notes.append(f"{which} are met")
        return replace(
            self._blank,
            status=status,
            reason=reason,
            reference=GIVEN if reference.only_answers else self._blank.reference,
            runs=len(runs),
            dropped=reference.dropped + len(self._inconclusive),
            errors=self._errors(),
            notes=tuple(self._notes),
            parting=parting,
            reader_checked=status == "verified" and (all_answered or not reference.subject.is_import),
            sizes={
                name: tuple(dict.fromkeys(run.feed[name].shape for run in runs))
                for name in self._open_inputs()
            },
            unreached=tuple(side.text for side in reference.unreached),
        )
