"""The kinds of generated input. Each shows faults that the others hide."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graphport.verify.subject import Array


@dataclass(frozen=True)
class Kind:
    """A kind of input."""

    name: str
    floats: Callable[[Array], Array]  # from standard normal draws
    integers: tuple[int, int]  # the range where nothing else is known
    second_size: bool = False  # such a run also varies the inputs that have a default
    #: What it takes from an input's `Scaling`.
    evidence: Literal["", "range", "spread", "landmarks", "wide"] = ""
    masks: Literal["random", "left padding", "empty row"] = "random"


def _steady(draws: Array) -> Array:
    """One value along the longest axis, whose sign changes halfway. It drives a state to its bounds and back."""
    if not draws.size or not draws.ndim:
        return draws
    along = np.moveaxis(draws, int(np.argmax(draws.shape)), -1)
    signs = np.where(np.arange(along.shape[-1]) < along.shape[-1] / 2, 1, -1)
    along[...] = (along[..., :1] + np.sign(along[..., :1]) / 2) * signs
    return draws


NORMAL = Kind("normal", lambda draws: draws, (1, 5))
NEGATIVE = Kind(
    "mostly negative", lambda draws: 3 * draws - 3, (-6, 3), second_size=True, masks="left padding"
)
ZEROS = Kind("zero", np.zeros_like, (0, 0))
# What Log, Sqrt and rates accept.
POSITIVE = Kind("positive", lambda draws: 0.1 + np.abs(draws) % 0.9, (1, 1))
ALWAYS = (NORMAL, NEGATIVE, ZEROS)
# For models that are cheap to run, and in place of runs that were dropped.
FURTHER = (
    POSITIVE,
    Kind("large", lambda draws: 64 * draws + 32, (-300, 300), second_size=True),
    Kind("small", lambda draws: draws / 1024, (0, 1)),
    Kind("coarse", lambda draws: np.round(8 * draws) / 4, (0, 2), second_size=True),  # lands on ties
)

# For a model whose first constants tell what it expects.
IN_RANGE = replace(NORMAL, name="in-range", evidence="range")
SCALED = (IN_RANGE, replace(NORMAL, name="scaled", evidence="spread", second_size=True))

# For corners that only some models have.
LANDMARKS = replace(NORMAL, name="special", integers=(-1, 1), evidence="landmarks", second_size=True)
TAILS = (
    Kind("far negative", lambda draws: -12 - 8 * np.abs(draws), (-20, -8)),
    Kind("far positive", lambda draws: 4 + 2 * np.abs(draws), (8, 20)),
)
MASKED = (
    replace(NORMAL, name="left-padded", masks="left padding"),
    replace(NORMAL, name="wholly masked", masks="empty row", second_size=True),
)
WIDE = (
    replace(NORMAL, name="wide", integers=(1 << 18, 1 << 22), evidence="wide"),
    replace(NORMAL, name="very wide", integers=(1 << 38, 1 << 41), evidence="wide"),
)
STEADY = (
    Kind("steady", _steady, (1, 5)),
    Kind("strong steady", lambda draws: 4 * _steady(draws), (1, 5)),
)
