"""Find inputs that the reference accepts, by trying them."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphport.runtimes.process import Rejected, RunFailure, Session, TimedOut
from graphport.verify.inputs import ZEROS, InputMaker, Recipe
from graphport.verify.sizes import Shapes
from graphport.verify.subject import Array, Tensors

SLOWDOWN = 100  # a run that takes this many times as long as an earlier one counts as endless
SHORTEST_WAIT = 0.25  # the share of the first run's time that a later one gets at least
MOST_BREAKDOWNS = 2  # crashes and time-outs
MOST_REJECTIONS = 150
MOST_BYTES = 1 << 30  # no further run is made once those that are kept take this much
MOST_EMPTY = 6  # sizes that are tried in vain because every output is empty


@dataclass(frozen=True, eq=False)
class Run:
    """One input with the reference's answer."""

    label: str
    feed: Tensors
    outputs: Tensors
    seconds: float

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
        self._breakdowns = self._rejections = self._empty = 0

    @property
    def broke_down(self) -> bool:
        """Whether the runtime crashed or had to be stopped."""
        return self._breakdowns > 0

    def given(self, feeds: Sequence[Tensors]) -> list[Run]:
        """The runs on the user's inputs."""
        labels = [f"row {row} of the given data" for row in range(len(feeds))]
        if len(feeds) == 1:
            labels = ["the given data"]
        runs = [run for run in map(self._try, labels, feeds) if run]
        self.dropped = len(feeds) - len(runs)
        return runs

    def generated(self, maker: InputMaker, recipes: Iterable[Recipe], wanted: int) -> list[Run]:
        """Up to `wanted` runs. Zeros alone prove nothing, so then there are none."""
        clean: dict[Run, Recipe] = {}
        flawed = []
        for recipe in recipes:
            run = self._at_some_size(maker, recipe)
            if run is None:
                self.dropped += 1
            elif flaw := _flaw(run.outputs):
                self.dropped += 1
                self.problem = self.problem or flaw
                if any(_finite(array).any() for array in run.outputs.values()):
                    flawed.append(run)
            else:
                clean[run] = recipe
            if len(clean) == wanted or sum(run.nbytes for run in (*clean, *flawed)) > MOST_BYTES:
                break
        if any(recipe.kind is not ZEROS for recipe in clean.values()):
            return list(clean)
        self.dropped -= len(flawed)  # no output was ever finite throughout, so that is how it is meant
        return [*clean, *flawed] if flawed else []

    def _at_some_size(self, maker: InputMaker, recipe: Recipe) -> Run | None:
        """A size that serves moves to the front, for the next recipe."""
        guesses: list[Shapes] = maker.guesses[recipe.kind.second_size]
        breakdowns, run = self._breakdowns, None
        for place, shapes in enumerate(guesses):
            run = self._try(f"{recipe.kind.name} input", maker.feed(recipe, shapes))
            if run and (self._empty >= MOST_EMPTY or any(array.size for array in run.outputs.values())):
                guesses.insert(0, guesses.pop(place))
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
        return Run(label, feed, outputs, seconds)


def _finite(array: Array) -> Array:
    return np.isfinite(array) if array.dtype.kind in "fc" else np.ones(array.shape, bool)


def _flaw(outputs: Tensors) -> str:
    """Why a run proves little. Runtimes do not agree on what Max, Relu or a cast make of a NaN."""
    if not any(array.size for array in outputs.values()):
        return "every output is empty"
    return next((f"output {name!r} is not finite" for name, a in outputs.items() if not _finite(a).all()), "")
