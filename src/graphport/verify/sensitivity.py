"""Measure how far rounding can move the reference (see `tolerance.py` for the idea)."""

import contextlib
from collections.abc import Generator

import numpy as np

from graphport.runtimes.process import RunFailure, Session
from graphport.verify.outline import fed_as, same_name
from graphport.verify.reference import LOOP_SECONDS, SLOWDOWN, Reference, Run
from graphport.verify.subject import Tensors
from graphport.verify.tolerance import shaken

MOST_TRIALS = 16  # a value on the edge of a step flips in about every second one


def trials(
    reference: Reference, run: Run, held: Tensors | None = None
) -> Generator[Tensors | None, None, None]:
    """The reference's outputs under fresh noise, again and again; None where noise makes it fail.

    Tensors in `held` keep their values for their readers, so that a flip in them does not spread.
    """
    file, held = reference.twin or reference.file, held or {}
    generator = np.random.default_rng(0)
    names = {name: same_name(name, file.inputs) for name in run.feed}
    with contextlib.ExitStack() as stack:
        seconds = max(LOOP_SECONDS, SLOWDOWN * run.seconds)
        try:
            program = reference.twin and reference.twin.program(
                range(len(file.draws)), held, held, shaken=True
            )
            session = stack.enter_context(Session(program or file.program(reference.streams), seconds))
        except RunFailure:  # noise on the inputs is all that is left
            file, names = reference.file, {name: name for name in run.feed}
            session = stack.enter_context(Session(file.program(reference.streams, held, held), seconds))
        for _ in range(MOST_TRIALS):
            feed = {own: shaken(run.feed[name], generator) for name, own in names.items() if own}
            try:
                yield session.run(feed | {fed_as(name): array for name, array in held.items()})
            except RunFailure:
                yield None
                return
