"""Measure how far rounding can move the reference (see `tolerance.py` for the idea)."""

import contextlib
from collections.abc import Collection, Generator
from dataclasses import dataclass, field, replace

import numpy as np

from graphport.runtimes.process import RunFailure, Session
from graphport.verify.channels import SmallChannels
from graphport.verify.outline import fed_as, same_name, under_names
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.subject import Tensors
from graphport.verify.tolerance import (
    DOUBLE,
    FLOOR,
    MARGIN,
    SINGLE,
    Gap,
    assumed_spread,
    finite_part,
    first_fault,
    gap,
    granted_spread,
    shaken,
)

MOST_TRIALS = 16  # a value on the edge of a step crosses it in about every second one


@dataclass
class Spread:
    """How far noise has moved each output in one run."""

    gaps: dict[str, Gap] = field(default_factory=dict)
    resizes: bool = False  # it changed the shape of one


class Sensitivity:
    """Shakes the reference no more often than needed."""

    def __init__(self, reference: Reference, single: bool) -> None:
        """If `single`, float64 is held to the precision of float32."""
        self._reference, self._single = reference, single
        self._nodes = len(reference.file.steps())
        self._channels = SmallChannels(reference)
        self._complete: dict[Run, Spread] = {}  # a bisection asks about one run again and again

    def allowance(self, run: Run) -> dict[str, Gap]:
        """For each output, the spread that is granted without measuring it."""
        granted = {}
        for name, array in run.outputs.items():
            size = self._reference.magnitude(run, name)
            if self._single and array.dtype == DOUBLE:  # with the floor that its own type does not give it
                spread = Gap.even(
                    granted_spread(SINGLE, size, self._nodes).largest + FLOOR[SINGLE] * size / MARGIN
                )
            else:
                spread = granted_spread(array.dtype, size, self._nodes)
            granted[name] = replace(spread, channels=self._channels.granted(name, array, spread.largest))
        return granted

    def spread(self, run: Run, got: Tensors, held: Tensors) -> Spread:
        """The spread once it covers `got`, or else after all trials. See `trials` for `held`."""
        if not held and run in self._complete:
            return self._complete[run]
        reference = self._reference
        spread = Spread(self.allowance(run))
        if not reference.twin:
            spread.gaps = {
                name: assumed_spread(a).widened(spread.gaps[name]) for name, a in run.outputs.items()
            }
        # A twin's own distance from the reference is no rounding, so it is held against itself.
        base = run.outputs if reference.subject.format == "onnx" else {}
        with contextlib.closing(trials(reference, run, held, single=self._single)) as shaken_outputs:
            for outputs in shaken_outputs:
                moved = {name: outputs[same_name(name, outputs) or name] for name in run.outputs}
                base = base or moved
                for name, array in moved.items():
                    if array.shape == base[name].shape == run.outputs[name].shape:
                        moved_by = gap(finite_part(array, base[name]) if run.partial else array, base[name])
                        spread.gaps[name] = moved_by.widened(spread.gaps[name])
                    else:
                        spread.resizes = True
                if not first_fault(got, run.outputs, spread.gaps):
                    return spread
        if not held:
            self._complete[run] = spread
        return spread


def trials(
    reference: Reference, run: Run, held: Tensors, shown: Collection[str] = (), *, single: bool = False
) -> Generator[Tensors, None, None]:
    """The reference's outputs under fresh noise, again and again.

    Tensors in `held` keep their values for their readers, so that a change in them does not spread. Both they and
    those in `shown` are outputs too.
    """
    generator = np.random.default_rng(0)
    with contextlib.ExitStack() as stack:
        session = None
        if twin := reference.twin:
            program = twin.program(range(len(twin.draws)), [*held, *shown], held, edits=[twin.noise(single)])
            with contextlib.suppress(RunFailure):
                session = stack.enter_context(Session(program, reference.patience()))
        file = twin if twin and session else reference.file
        if session is None:  # noise on the inputs is all that is left
            program = file.program(reference.streams, [*held, *shown], held)
            session = stack.enter_context(Session(program, reference.patience()))
        feed = under_names(run.feed, file.inputs)
        fed = {fed_as(name): array for name, array in held.items()}
        # An input is exact, and so is taking a mean off it. Noise would excuse a result that loses this.
        scalings = under_names(reference.hints.scalings, feed)
        noisy = [name for name in feed if name not in scalings or not scalings[name].is_far_from_zero]
        with contextlib.suppress(RunFailure):
            for _ in range(MOST_TRIALS):
                yield session.run(
                    feed | {name: shaken(feed[name], generator, single) for name in noisy} | fed
                )
