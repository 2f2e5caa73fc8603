"""Measure how far rounding can move the reference (see `tolerance.py` for the idea)."""

import contextlib
from collections.abc import Collection, Generator
from dataclasses import dataclass, field

import numpy as np

from graphport.runtimes.process import RunFailure, Session
from graphport.verify.outline import fed_as, same_name, shown_as, under_names
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.subject import Tensors
from graphport.verify.tolerance import Gap, assumed_spread, first_fault, gap, shaken

MOST_TRIALS = 16  # a value on the edge of a step flips in about every second one

# What these make of a NaN differs from one runtime to the next.
SWALLOW_NAN = frozenset(
    """ArgMax ArgMin Cast Clip GlobalMaxPool HardSigmoid Max MaxPool Min QuantizeLinear ReduceMax ReduceMin
    Relu Sigmoid Sign Tanh TopK""".split()
)


@dataclass
class Spread:
    """How far noise has moved each output in one run."""

    gaps: dict[str, Gap] = field(default_factory=dict)
    resizes: bool = False  # it changed the shape of one


class Sensitivity:
    """Shakes the reference no more often than needed."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._complete: dict[Run, Spread] = {}  # a bisection asks about one run again and again

    def spread(self, run: Run, got: Tensors, held: Tensors) -> Spread:
        """The spread once it covers `got`, or else after all trials. See `trials` for `held`."""
        if not held and run in self._complete:
            return self._complete[run]
        reference = self._reference
        spread = Spread(reference.allowance(run))
        if not reference.twin:
            spread.gaps = {
                name: assumed_spread(a).widened(spread.gaps[name]) for name, a in run.outputs.items()
            }
        # A twin's own distance from the reference is no rounding, so it is held against itself.
        base = run.outputs if reference.subject.format == "onnx" else {}
        with contextlib.closing(trials(reference, run, held)) as shaken_outputs:
            for outputs in shaken_outputs:
                moved = {name: outputs[same_name(name, outputs) or name] for name in run.outputs}
                base = base or moved
                for name, array in moved.items():
                    if array.shape == base[name].shape:
                        spread.gaps[name] = gap(array, base[name]).widened(spread.gaps[name])
                    else:
                        spread.resizes = True
                if not first_fault(got, run.outputs, spread.gaps):
                    return spread
        if not held:
            self._complete[run] = spread
        return spread

    def hides_nan(self, run: Run) -> bool:
        """Whether a NaN arises inside the reference and goes into an operator that may drop it."""
        if not (twin := self._reference.twin):
            return False
        read = {name for step in twin.steps() if step.operator in SWALLOW_NAN for name in step.inputs}
        watched = [name for name in twin.tensors() if name in read]
        with Session(twin.program(range(len(twin.draws)), watched), self._reference.patience()) as session:
            outputs = session.run(under_names(run.feed, twin.inputs))
        arrays = (outputs[shown_as(name)] for name in watched)
        return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def trials(
    reference: Reference, run: Run, held: Tensors, shown: Collection[str] = ()
) -> Generator[Tensors, None, None]:
    """The reference's outputs under fresh noise, again and again.

    Tensors in `held` keep their values for their readers, so that a flip in them does not spread. Both they and
    those in `shown` are outputs too.
    """
    generator = np.random.default_rng(0)
    with contextlib.ExitStack() as stack:
        session = None
        if twin := reference.twin:
            program = twin.program(range(len(twin.draws)), [*held, *shown], held, shaken=True)
            with contextlib.suppress(RunFailure):
                session = stack.enter_context(Session(program, reference.patience()))
        file = twin if twin and session else reference.file
        if session is None:  # noise on the inputs is all that is left
            program = file.program(reference.streams, [*held, *shown], held)
            session = stack.enter_context(Session(program, reference.patience()))
        feed = under_names(run.feed, file.inputs)
        fed = {fed_as(name): array for name, array in held.items()}
        with contextlib.suppress(RunFailure):
            for _ in range(MOST_TRIALS):
                yield session.run({name: shaken(array, generator) for name, array in feed.items()} | fed)
