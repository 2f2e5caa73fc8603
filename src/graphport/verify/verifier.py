"""Judge results against the recorded runs of a reference."""

import contextlib
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto

from graphport.runtimes.process import warm_up
from graphport.verify.candidate import Candidate, Mismatch
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.subject import Subject, Tensors, Unverifiable
from graphport.verify.tolerance import DOUBLE
from graphport.verify.trial import Trial
from graphport.verify.verdict import Verification

NARROW_FLOATS = frozenset({TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16})


class Verifier:
    """Starts to run a reference in the background, and then judges any number of results against it."""

    def __init__(self, reference: Subject, *, data: Path | None = None, seed: int = 0) -> None:
        warm_up(reference.format)
        self._blank = Verification("unverified", reference=reference.label, seed=seed)
        self._reference: Reference | None = None
        self._obstacle: Unverifiable | None = None
        self._telling: list[Run] = []
        self._sensitivities: dict[bool, Sensitivity] = {}
        try:
            self._reference = Reference(reference, data, seed)
        except Unverifiable as error:
            self._obstacle = error

    def __enter__(self) -> "Verifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the reference, if it is still running."""
        if self._reference:
            self._reference.close()

    def is_ready(self) -> bool:
        """Whether `obstacle` would answer at once."""
        return self._reference is None or self._reference.is_done()

    def obstacle(self) -> Unverifiable | None:
        """Why the reference cannot serve, if so. Waits for its runs."""
        try:
            if self._reference:
                self._reference.runs()
        except Unverifiable as error:
            return error
        return self._obstacle

    def judge(self, result: Subject, *, lossy: bool = False) -> Verification:
        """Compare a result with the reference. A mismatch is traced to a tensor."""
        if obstacle := self.obstacle():
            return replace(self._blank, reason=f"{obstacle}{obstacle.advice}")
        assert self._reference is not None
        if result.thorough and not self._reference.samples:
            self._borrow_inputs(result)
        trial = Trial(self._reference, self._sensitivity(result), self._blank, self._reference.runs())
        outcome = trial.judge(result, lossy, locate=True)
        self._telling = trial.telling
        return outcome

    def ordinary_feeds(self) -> list[Tensors]:
        """Inputs on which the reference gave a usable answer."""
        if self._reference is None or self.obstacle():
            return []
        return [run.feed for run in self._reference.runs() if not run.extra]

    def fails_too(self, result: Subject, *, lossy: bool = False) -> bool:
        """After a mismatch: whether another result is wrong on the input that showed it."""
        assert self._reference is not None
        trial = Trial(self._reference, self._sensitivity(result), self._blank, self._telling)
        return trial.judge(result, lossy, locate=False).status == "mismatch"

    def _sensitivity(self, result: Subject) -> Sensitivity:
        """float64 keeps its precision only where both models are ONNX, and the reference has no narrower floats."""
        assert self._reference is not None
        file, single = self._reference.file, False
        if any(port.dtype == DOUBLE for port in (*file.inputs.values(), *file.outputs.values())):
            narrower = not isinstance(file, OnnxFile) or not NARROW_FLOATS.isdisjoint(file.types.values())
            single = narrower or result.format != "onnx" or self._reference.subject.format != "onnx"
        elif result.format == "tflite":
            single = True
        if single not in self._sensitivities:
            self._sensitivities[single] = Sensitivity(self._reference, single)
        return self._sensitivities[single]

    def _borrow_inputs(self, result: Subject) -> None:
        """Another tool's model may have a branch or a bound that the reference lacks, and so tells of other inputs."""
        assert self._reference is not None
        with contextlib.suppress(Mismatch, Unverifiable):
            candidate = Candidate(result, self._reference)
            with contextlib.closing(
                Reference(replace(result, overridable=()), None, self._blank.seed + 1)
            ) as other:
                runs = [run for run in other.runs() if run.extra or run is other.runs()[0]]
            feeds = [candidate.in_reference_terms(run.feed) for run in runs]
            self._reference.add(f"an input made for {result.label}", feeds)


def verify(
    reference: Subject, result: Subject, *, data: Path | None = None, seed: int = 0, lossy: bool = False
) -> Verification:
    """Compare two model files."""
    with Verifier(reference, data=data, seed=seed) as verifier:
        return verifier.judge(result, lossy=lossy)
