"""Find inputs that the reference accepts, by trying them."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphport.runtimes.process import Rejected, RunFailure, Session, TimedOut
from graphport.verify.data import Sample
from graphport.verify.inputs import InputMaker, Recipe
from graphport.verify.kinds import ZEROS
from graphport.verify.probes import READINGS
from graphport.verify.sizes import AxisSizes, Shapes
from graphport.verify.solving import Sizer
from graphport.verify.subject import Array, Tensors

SLOWDOWN = 100  # a run that takes this many times as long as an earlier one counts as endless
SHORTEST_WAIT = 0.25  # the share of the first run's time that a later one gets at least
MOST_BREAKDOWNS = 2  # crashes and time-outs
MOST_REJECTIONS = 150
MOST_BYTES = 1 << 30  # no further run is made once those that are kept take this much
MOST_EMPTY = 6  # sizes that are tried in vain because every output is empty
NO_KERNEL = (
    "NOT_IMPLEMENTED",
    "unresolved custom op",
    "Select TensorFlow op",
    "not supported",
    "unsupported",
)
MOST_PLANS = 3  # that are tried for one further run


@dataclass(frozen=True, eq=False)
class Run:
    """One input with the reference's answer."""

    label: str
    feed: Tensors
    outputs: Tensors
    seconds: float
    readings: Array = field(default_factory=lambda: np.zeros(0))  # see `probes.py`
    answers: Tensors = field(default_factory=dict)  # the outputs that the user expects
    #: Whether it goes after a corner. It may show a fault, but is not missed if it proves nothing.
    extra: bool = False
    #: Whether only its finite outputs count. Runtimes do not agree on what becomes of a NaN or an overflow.
    partial: bool = False

    @property
    def shapes(self) -> Shapes:
        """Of its inputs."""
        return {name: array.shape for name, array in self.feed.items()}

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(array.nbytes for array in (*self.feed.values(), *self.outputs.values()))


class Search:
    """Makes runs in a session, and keeps count of those that fail."""

    def __init__(self, session: Session, pinned: Tensors, open_ended: bool) -> None:
        self.dropped = 0
        self.problem = ""  # why the first run was dropped
        self.endless = False
        self._session, self._pinned, self._open_ended = session, pinned, open_ended
        self._shortest_wait = SHORTEST_WAIT * session.seconds
        self._breakdowns = self._rejections = self._empty = self._bytes = 0

    @property
    def broke_down(self) -> bool:
        """Whether the runtime crashed or had to be stopped."""
        return self._breakdowns > 0

    @property
    def lacks_kernel(self) -> bool:
        """Whether the runtime cannot run the model on any input."""
        return any(phrase in self.problem for phrase in NO_KERNEL)

    def given(self, samples: Sequence[Sample]) -> list[Run]:
        """The runs on the user's inputs."""
        runs = [replace(run, answers=s.answers) for s in samples if (run := self._try(s.label, s.feed))]
        self.dropped = len(samples) - len(runs)
        return runs

    def generated(self, maker: InputMaker, sizer: Sizer, recipes: Iterable[Recipe], wanted: int) -> list[Run]:
        """Up to `wanted` runs with finite outputs, and the others on the way. Zeros alone prove nothing."""
        clean: dict[Run, Recipe] = {}
        flawed = []
        for recipe in recipes:
            run = self._at_some_size(maker, sizer, recipe)
            if run is None:
                self.dropped += 1
            elif flaw := _flaw(run.outputs):
                self.problem = self.problem or flaw
                if _is_partly_finite(run):
                    flawed.append(run)
                else:
                    self.dropped += 1
            else:
                clean[run] = recipe
            self._bytes += run.nbytes if run else 0
            if len(clean) == wanted or self._bytes > MOST_BYTES:
                break
        if any(recipe.kind is not ZEROS for recipe in clean.values()):
            return [*clean, *(replace(run, extra=True, partial=True) for run in flawed)]
        return (
            [*flawed, *clean] if flawed else []
        )  # no output was ever finite throughout, so that is how it is meant

    def corner(
        self, maker: InputMaker, sizer: Sizer, recipe: Recipe, plans: Iterable[AxisSizes]
    ) -> Run | None:
        """A further run, at the first of these sizes that the model accepts."""
        for plan in itertools.islice(plans, MOST_PLANS):
            if run := self.extra(f"{recipe.kind.name} input", maker.feed(recipe, sizer.axes.shapes(plan))):
                self._bytes += run.nbytes
                return run
        return None

    def extra(self, label: str, feed: Tensors) -> Run | None:
        """A further run, unless it tells nothing."""
        run = self._try(label, feed) if self._bytes <= MOST_BYTES else None
        if run is None or not _is_partly_finite(run):
            return None
        return replace(run, extra=True, partial=bool(_flaw(run.outputs)))

    def _at_some_size(self, maker: InputMaker, sizer: Sizer, recipe: Recipe) -> Run | None:
        """A size that serves is tried first for the next recipe."""
        breakdowns, run, second = self._breakdowns, None, recipe.kind.second_size
        for plan in sizer.candidates(second):
            run = self._try(f"{recipe.kind.name} input", maker.feed(recipe, sizer.axes.shapes(plan)))
            if run and (self._empty >= MOST_EMPTY or any(array.size for array in run.outputs.values())):
                sizer.served(plan, second)
                break
            self._empty += run is not None
            if self._breakdowns > breakdowns or self._rejections > MOST_REJECTIONS:
                break
        return run

    def _try(self, label: str, feed: Tensors) -> Run | None:
        if self._breakdowns >= MOST_BREAKDOWNS:
            return None
        start, feed = time.monotonic(), feed | self._pinned
        try:
            outputs = self._session.run(feed)
        except Rejected as failure:
            self._rejections += 1
            self.problem = self.problem or str(failure)
            return None
        except RunFailure as failure:
            self._breakdowns += 1
            self.problem = self.problem if self.endless else str(failure)
            if isinstance(failure, TimedOut):
                self.endless, self._session.seconds = True, self._shortest_wait
            return None
        seconds = time.monotonic() - start
        if self._open_ended:
            self._session.seconds = max(self._shortest_wait, SLOWDOWN * seconds)
        readings = outputs.pop(READINGS, np.zeros(0)).ravel()
        return Run(label, feed, outputs, seconds, readings)


def _finite(array: Array) -> Array:
    return np.isfinite(array) if array.dtype.kind in "fc" else np.ones(array.shape, bool)


def _is_partly_finite(run: Run) -> bool:
    return any(_finite(array).any() for array in run.outputs.values())


def _flaw(outputs: Tensors) -> str:
    """Why a run proves little. Runtimes do not agree on what Max, Relu or a cast make of a NaN."""
    if not any(array.size for array in outputs.values()):
        return "every output is empty"
    return next((f"output {name!r} is not finite" for name, a in outputs.items() if not _finite(a).all()), "")
