"""Search for inputs that reach what the first runs missed.

The model is a black box with readings (see `probes.py`). The search first scales its inputs up step by step, then
follows each reading that is still short of its bound, and last narrows down the place where a decision changes, so
that a threshold which has moved a little shows too.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphport.verify.coverage import is_exercised, largest_readings, unreached
from graphport.verify.inputs import fitted, in_type
from graphport.verify.probes import Side
from graphport.verify.scaling import Scaling
from graphport.verify.search import Run
from graphport.verify.subject import Array, Tensors

# By how much the inputs are scaled, and the sign that all their elements get, if any.
LADDER = tuple(
    (scale, sign)
    for scale in (16.0, 256.0, 4.0, 4096.0, 2.0**-12, 65536.0, 2.0**20, 2.0**-24)
    for sign in ((0,) if scale < 16 else (0, 1, -1))
)
CLEARLY = 0.25  # a clip that is passed by less than this share of its bound may leave no trace in the outputs
OVERSHOOT = 1.02
CLIMBING_STEPS = 6
HALVINGS = 14
MOST_BORDERS_TRIED = 6
SMALL_OUTPUT = 64  # elements of a discrete output whose changes are narrowed down
TINTED_AXIS = 16  # an axis up to this size is taken for channels


@dataclass(frozen=True)
class Effort:
    """How far a search may go. It counts runs and not seconds, so that a check always ends the same way."""

    tries: int
    kept: int  # runs that reach something new
    borders: int  # places that are narrowed down


class Explorer:
    """Holds the runs so far, and adds to them."""

    def __init__(
        self,
        look: Callable[[Tensors], Run | None],
        sides: Sequence[Side],
        outputs: Sequence[str],
        free: Mapping[str, Scaling],
        seed: int,
    ) -> None:
        """`look` runs the model. The `outputs` should vary, and the `free` inputs may hold any number."""
        self._look, self._sides, self._outputs, self._free = look, sides, outputs, free
        self._generator = np.random.default_rng([seed, len(sides)])
        self._runs: list[Run] = []
        self._seen: list[Run] = []  # with those that reached nothing new
        self._goals: set[Side | str] = {*sides, *outputs}  # what is still to be reached, or to vary
        self._tries = self._room = 0

    def further(self, runs: Sequence[Run], effort: Effort) -> list[Run]:
        """The runs that are worth adding. They all have the sizes of the first of `runs`."""
        if not self._free:
            return []
        # Zeros may take a branch, but tell little of what it computes.
        self._runs = [run for run in runs if any(run.feed[name].any() for name in self._free)] or list(runs)
        self._tries, self._room = effort.tries, effort.kept
        self._seen = [run for run in runs if run.shapes == runs[0].shapes]
        self._goals -= self._met(self._runs)
        for scale, sign in LADDER:
            if self._goals and self._may_try():
                self._try(self._scaled(runs[0].feed, scale, sign))
        for side in unreached(self._sides, self._runs):
            if side.bound is not None and side in self._goals and self._may_try():
                self._climb(side)
        borders = [run for pair in itertools.islice(self._borders(), effort.borders) for run in pair]
        return list(dict.fromkeys(run for run in (*self._runs, *borders) if run not in runs))

    def _met(self, runs: Sequence[Run]) -> set[Side | str]:
        """The goals that these runs reach."""
        readings = largest_readings(runs)
        return {
            goal
            for goal in self._goals
            if (
                is_exercised([run.outputs[goal] for run in runs])
                if isinstance(goal, str)
                else _is_clearly_reached(goal, readings)
            )
        }

    def _may_try(self) -> bool:
        return self._tries > 0 and self._room > 0

    def _try(self, feed: Tensors) -> Run | None:
        if not self._may_try():
            return None
        self._tries -= 1
        if (run := self._look(feed)) is None:
            return None
        self._seen.append(run)
        if met := self._met([*self._runs, run]):
            self._goals -= met
            self._runs.append(run)
            self._room -= 1
        return run

    def _scaled(self, feed: Tensors, scale: float, sign: int) -> Tensors:
        scaled = {}
        for name, scaling in self._free.items():
            shape = feed[name].shape
            draws = self._tinted(shape)
            spread = (
                scale * fitted(np.abs(scaling.deviation), shape) * (sign * np.abs(draws) if sign else draws)
            )
            scaled[name] = in_type(fitted(scaling.mean, shape) + spread, feed[name].dtype)
        return feed | scaled

    def _tinted(self, shape: tuple[int, ...]) -> Array:
        """Noise with a mean for each channel. Plain noise looks the same in every run once it is pooled."""
        channels = [size if size <= TINTED_AXIS else 1 for size in shape]
        return np.asarray(self._generator.standard_normal(shape) + self._generator.standard_normal(channels))

    def _climb(self, side: Side) -> None:
        """Go on along the line through the two best runs, as far as the reading says; or else step aside."""
        straight = True
        for _ in range(CLIMBING_STEPS):
            rated = {m: run for run in self._seen if np.isfinite(m := side.margin(run.readings))}
            if len(rated) < 2 or side not in self._goals:
                return
            (before, second), (margin, best) = sorted(rated.items(), key=lambda item: item[0])[-2:]
            if straight:
                distance = (_aim(side) - margin) / (margin - before) * (1 if side.inclusive else OVERSHOOT)
                run = self._try(self._between(best.feed, second.feed, -distance))
            else:
                run = self._try(self._aside(best.feed))
            straight = not straight or (run is not None and side.margin(run.readings) > margin)

    def _aside(self, feed: Tensors) -> Tensors:
        name = list(self._free)[self._generator.integers(len(self._free))]
        array = feed[name].astype(np.float64)
        with np.errstate(all="ignore"):
            moved = array + (np.abs(array).max(initial=0) or 1) / 2 * self._tinted(array.shape)
        return feed | {name: in_type(moved, feed[name].dtype)}

    def _between(self, start: Tensors, end: Tensors, share: float) -> Tensors:
        with np.errstate(all="ignore"):
            return start | {
                name: in_type(
                    start[name] + share * (end[name].astype(np.float64) - start[name]), start[name].dtype
                )
                for name in self._free
            }

    def _borders(self) -> Iterator[tuple[Run, Run]]:
        """Pairs of runs that lie close together, on both sides of a decision."""
        for test in self._tests():
            inside = [run for run in self._seen if test(run)]
            outside = [run for run in self._seen if not test(run)]
            if not inside or not outside:
                continue
            near, far, moved = inside[0], outside[0], set[bool]()
            for _ in range(HALVINGS):
                if (middle := self._look(self._between(near.feed, far.feed, 0.5))) is None:
                    break
                near, far = (middle, far) if test(middle) else (near, middle)
                moved.add(test(middle))
            if len(moved) == 2:  # else the change is at one of the ends, or another input makes it
                yield near, far

    def _tests(self) -> Iterator[Callable[[Run], bool]]:
        first = self._seen[0]
        for name in self._outputs:
            if first.outputs[name].dtype.kind in "biu" and first.outputs[name].size <= SMALL_OUTPUT:
                yield _has_output(name, first.outputs[name])
        # Of a comparison of scalars, both sides have the same border.
        thresholds = [
            s for s in self._sides if s.decision == "threshold" and s.bound == 0 and not s.inclusive
        ]
        yield from map(_reaches, thresholds[:MOST_BORDERS_TRIED])


def _has_output(name: str, array: Array) -> Callable[[Run], bool]:
    return lambda run: np.array_equal(run.outputs[name], array)


def _reaches(side: Side) -> Callable[[Run], bool]:
    return lambda run: side.is_reached(run.readings)


def _aim(side: Side) -> float:
    return CLEARLY * max(side.bound or 0, 0) if side.decision == "clip" else 0


def _is_clearly_reached(side: Side, readings: Array) -> bool:
    return side.is_reached(readings) and side.margin(readings) >= _aim(side)
