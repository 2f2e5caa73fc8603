"""Solve symbolic sizes from the constraints of the graph, within a budget.

A dry run shows the first two sizes that must be equal and are not, such as a mask's and that of the cache and the
new tokens together. Another one with a symbol moved shows how their difference depends on that symbol, and so which
value closes it. The same step finds the size at which an axis meets a constant of the graph.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import attrgetter
from typing import TypeAlias

from graphport.verify.dry_run import DryRunner, Forecast, Place
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import same_name
from graphport.verify.sizes import Axes, Axis, AxisSizes

Pairs: TypeAlias = Callable[[Forecast], Mapping[Place, tuple[int, int]]]

MOST_BYTES = 48 << 20  # in one tensor; a run holds a few such at a time
MOST_WORK = 2e11  # multiplications in a run that is needed
MOST_NODE_VISITS = 200_000  # in all dry runs together
LARGEST_UNFORESEEN = 1 << 17  # elements in an input, where the cost is not known for all nodes
LARGEST_UNSOLVED = 256
MOST_MEETINGS = 4


class Sizer:
    """Chooses the sizes of a model's runs."""

    def __init__(self, axes: Axes, twin: OnnxFile | None) -> None:
        self.axes, self._twin = axes, twin
        self._runner = DryRunner(twin) if twin and axes.free else None
        self._guesses = [axes.guesses(second) for second in (False, True)]
        self._forecasts: dict[tuple[int, ...], Forecast] = {}
        self._visits_left = MOST_NODE_VISITS
        self._constrained = False  # whether the first guess had a conflict
        #: How many sizes were not tried, because a run would take too much memory or time.
        self.too_large = 0

    @property
    def smallest(self) -> AxisSizes:
        """The first guess, or the sizes that served in its place."""
        return self._guesses[0][0]

    def candidates(self, second: bool) -> Iterator[AxisSizes]:
        """Sizes to try until the model accepts one. The first is small, and needs no forecast."""
        first, *others = self._guesses[second]
        yield (self._constrained and self.solved(first)) or first
        tried = [first]
        if not second and not self._constrained:
            self._constrained = bool(self._forecast(first).conflicts)
        for guess in (first, *others):
            # The runtime is quicker to reject small sizes than a forecast is.
            foresee = self._constrained or max(guess.values(), default=0) > LARGEST_UNSOLVED
            plan = (foresee and self.solved(guess)) or guess
            forecast = self._forecast(plan) if foresee else Forecast()
            if forecast.largest > MOST_BYTES or forecast.work > MOST_WORK:
                self.too_large += 1
            elif plan not in tried:
                tried.append(plan)
                yield plan

    def served(self, plan: AxisSizes, second: bool) -> None:
        """Sizes that the model accepts are tried first from now on."""
        self._guesses[second] = [plan, *(other for other in self._guesses[second] if other != plan)]

    def large(self, most_work: float, huge: bool) -> Iterator[AxisSizes]:
        """Realistic sizes within the budget, the largest first. `huge` ones are for sums of wide integers."""
        huge = huge and bool(self.axes.long) and self._forecast(self.smallest).sums_wide_integers
        for guess in self.axes.enlarged(self.smallest, huge):
            if self._affords(guess, most_work):
                plan = self.solved(guess, [axis for axis in guess if guess[axis] != self.smallest[axis]])
                if (
                    (plan := plan or self.solved(guess))
                    and plan != self.smallest
                    and self._affords(plan, most_work)
                ):
                    yield plan

    def large_batch(self, most_work: float, as_time: bool = False) -> list[AxisSizes]:
        """A batch of many, if the budget allows."""
        plan = self.solved(self.axes.with_large_batch(self.smallest, as_time))
        return [plan] if plan and plan != self.smallest and self._affords(plan, most_work) else []

    def assorted(self, most_work: float, resamples: bool) -> list[AxisSizes]:
        """Sizes whose ratio to another is likely to be rounded, if the model `resamples` or rounds sizes itself."""
        if not resamples and not (self.axes.long and self._forecast(self.smallest).rounds_sizes):
            return []
        plans = filter(None, map(self.solved, self.axes.assorted(self.smallest)))
        return [plan for plan in plans if self._affords(plan, most_work)]

    def corners(self, most_work: float) -> Iterator[AxisSizes]:
        """Sizes at and beside the constants that a size is held against, and those at which a loop has no step."""
        base, seen = self.smallest, [self.smallest]
        for pairs, gaps, least in ((attrgetter("meets"), (1, 0, -1), 1), (attrgetter("steps"), (0,), 0)):
            distinct = {pair: place for place, pair in pairs(self._forecast(base)).items()}
            met = 0
            # A large constant is the least likely to have been passed already.
            for pair in sorted(distinct, key=max, reverse=True):
                before = len(seen)
                for gap in gaps if met < MOST_MEETINGS else ():
                    for axis, moved in self._closing(base, pairs, distinct[pair], gap, (), least):
                        if least and axis not in self.axes.long:
                            moved = self.axes.with_batch(moved, moved[axis])
                        plan = self.solved(moved, [axis]) if self._affords(moved, most_work) else None
                        if plan and plan not in seen and self._affords(plan, most_work):
                            seen.append(plan)
                            yield plan
                            break
                met += len(seen) > before

    def solved(self, plan: AxisSizes, fixed: Collection[Axis] = ()) -> AxisSizes | None:
        """A plan like this one without conflicts, in which the `fixed` axes keep their sizes."""
        while conflicts := self._forecast(plan).conflicts:
            place = next(iter(conflicts.values()))
            moves = [moved for _, moved in self._closing(plan, attrgetter("needs"), place, 0, fixed, 1)]
            better = [moved for moved in moves if self._progress(moved, place) > self._progress(plan, place)]
            if not better:
                return None
            plan = max(better, key=lambda moved: (self._progress(moved, place), sum(moved.values())))
        return plan

    def _progress(self, plan: AxisSizes, place: Place) -> int:
        """How many needs are met before the first that is not."""
        needs = self._forecast(plan).needs
        if place not in needs:  # a size of 1 broadcasts, which is not what the axis is for
            return -1
        return next((count for count, (a, b) in enumerate(needs.values()) if a != b), len(needs))

    def _closing(
        self, plan: AxisSizes, pairs: Pairs, place: Place, gap: int, fixed: Collection[Axis], least: int
    ) -> Iterator[tuple[Axis, AxisSizes]]:
        """The changes of one axis that make the two sizes at a place differ by `gap`."""
        a, b = pairs(self._forecast(plan))[place]
        for axis in (axis for axis in self.axes.free if axis not in fixed):
            c, d = pairs(self._forecast(plan | {axis: plan[axis] + self.axes.step})).get(place, (a, b))
            if slope := ((c - d) - (a - b)) / self.axes.step:
                size = plan[axis] + round((gap - (a - b)) / slope)
                if least <= size <= MOST_BYTES:
                    yield axis, plan | {axis: size}

    def _affords(self, plan: AxisSizes, most_work: float) -> bool:
        forecast = self._forecast(plan, most_work)
        elements = max(map(math.prod, self.axes.shapes(plan).values()), default=0)
        foreseen = forecast.complete or elements <= LARGEST_UNFORESEEN
        return foreseen and forecast.largest <= MOST_BYTES and forecast.work <= most_work

    def _forecast(self, plan: AxisSizes, most_work: float = math.inf) -> Forecast:
        key = tuple(plan[axis] for axis in self.axes.free)
        if key in self._forecasts:
            return self._forecasts[key]
        if self._runner is None or self._twin is None:
            return Forecast(complete=False)
        if self._visits_left < 0:  # taken to cost too much, unless the inputs are small
            elements = max(map(math.prod, self.axes.shapes(plan).values()))
            return Forecast(complete=False, largest=0 if elements <= LARGEST_UNFORESEEN else MOST_BYTES + 1)
        self._visits_left -= len(self._twin.model.graph.node)
        shapes = {same_name(n, self._twin.inputs) or n: shape for n, shape in self.axes.shapes(plan).items()}
        forecast = self._runner.forecast(shapes, most_work)
        if forecast.work <= most_work:
            self._forecasts[key] = forecast
        return forecast
