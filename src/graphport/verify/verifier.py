"""Judge results against the recorded runs of a reference."""

from dataclasses import replace
from pathlib import Path

from graphport.runtimes.process import warm_up
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.subject import Subject, Unverifiable
from graphport.verify.trial import Trial
from graphport.verify.verdict import Verification


class Verifier:
    """Starts to run a reference in the background, and then judges any number of results against it."""

    def __init__(self, reference: Subject, *, data: Path | None = None, seed: int = 0) -> None:
        warm_up(reference.format)
        self._blank = Verification("unverified", reference=reference.label, seed=seed)
        self._reference: Reference | None = None
        self._obstacle: Unverifiable | None = None
        self._telling: list[Run] = []
        try:
            self._reference = Reference(reference, data, seed)
            self._sensitivity = Sensitivity(self._reference)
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
        trial = Trial(self._reference, self._sensitivity, self._blank, self._reference.runs())
        outcome = trial.judge(result, lossy, locate=True)
        self._telling = trial.telling
        return outcome

    def fails_too(self, result: Subject, *, lossy: bool = False) -> bool:
        """After a mismatch: whether another result is wrong on the input that showed it."""
        assert self._reference is not None
        trial = Trial(self._reference, self._sensitivity, self._blank, self._telling)
        return trial.judge(result, lossy, locate=False).status == "mismatch"


def verify(
    reference: Subject, result: Subject, *, data: Path | None = None, seed: int = 0, lossy: bool = False
) -> Verification:
    """Compare two model files."""
    with Verifier(reference, data=data, seed=seed) as verifier:
        return verifier.judge(result, lossy=lossy)
