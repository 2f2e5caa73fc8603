"""Arithmetic on classes of floats, such as "negative" or "NaN".

An operator is run on a few samples of each class that its operands may hold. Each class of the result carries the
plainest reason for which it may occur.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from graphport.graph import Array
from graphport.ops import traits


class Reason(IntEnum):
    """Why a number may occur, from the plainest reason to the most far-fetched."""

    STATED = 0  #: It follows from constants and from inputs of moderate size.
    POLE = 1  #: Something is divided by zero, or the logarithm of zero is taken.
    SPREAD = 2  #: An infinity went through a layer, or an operator made a NaN.
    FED = 3  #: An input is infinite, NaN or nearly the largest float.
    OVERFLOW = 4  #: Arithmetic overflows or underflows.
    NEVER = 5


#: The classes. "Huge" is within a factor of 4 of the largest float, as masks often are.
LOW, HUGE_NEGATIVE, NEGATIVE, ZERO, POSITIVE, HUGE_POSITIVE, HIGH, NAN = range(8)
MODERATE, HUGE, INFINITE = (NEGATIVE, ZERO, POSITIVE), (HUGE_NEGATIVE, HUGE_POSITIVE), (LOW, HIGH)
LARGEST = float(np.finfo(np.float32).max)
SAMPLES: list[list[float]] = [
    [-np.inf],
    [-LARGEST],
    [-2, -1, -0.25],
    [0, -0.0],
    [0.25, 1, 2],
    [LARGEST],
    [np.inf],
    [np.nan],
]
#: Weights of more elements are not searched for zeros.
_SEARCHED = 1 << 16

#: A reason for each class. For booleans, `ZERO` is false and `POSITIVE` is true.
Holds: TypeAlias = tuple[Reason, ...]

COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{kind: getattr(np, kind.lower()) for kind in "Abs Add Ceil Exp Floor Log Sign Sqrt Tanh".split()},
    "And": np.logical_and,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sub": np.subtract,
    "tflite.ATAN2": np.arctan2,
    "tflite.DIV": np.divide,
    "tflite.POW": np.power,
}
_GROWING = traits.kinds("Add Div Exp Mul Pow Sub")


def holding(classes: Iterable[int], reason: Reason = Reason.STATED) -> Holds:
    chosen = set(classes)
    return tuple(reason if each in chosen else Reason.NEVER for each in range(len(SAMPLES)))


def either(*parts: Holds) -> Holds:
    return tuple(map(min, zip(NOTHING, *parts, strict=True)))


def no_plainer(holds: Holds, reason: Reason, classes: Iterable[int] = range(len(SAMPLES))) -> Holds:
    chosen = set(classes)
    return tuple(max(own, reason) if each in chosen else own for each, own in enumerate(holds))


NOTHING, ORDINARY, TRUTH = holding(()), holding(MODERATE), holding((ZERO, POSITIVE))


def _classes(numbers: Array) -> set[int]:
    size = np.abs(numbers)
    steps = (size > 0).astype(int) + (size >= LARGEST / 4) + (size == np.inf)
    return set(np.where(np.isnan(numbers), NAN, ZERO + np.where(numbers < 0, -steps, steps)).ravel().tolist())


def of_constant(array: Array) -> Holds:
    if array.size > _SEARCHED and float(array.min()) > -LARGEST / 4 and float(array.max()) < LARGEST / 4:
        return ORDINARY
    return holding(_classes(np.unique(array).astype(np.float64)))


def evaluated(function: Callable[..., Any], *operands: Sequence[float]) -> Array:
    """For every combination of these numbers, in float32."""
    with np.errstate(all="ignore"):
        return np.asarray(function(*np.meshgrid(*(np.array(each, np.float32) for each in operands))), float)


@cache
def _results(kind: str, classes: tuple[int, ...], exponent: float | None) -> dict[int, Reason]:
    """The classes that operands of these classes give, and what must happen for that."""
    operands = [SAMPLES[each] for each in classes] + ([] if exponent is None else [[exponent]])
    found = dict.fromkeys(_classes(evaluated((FUNCTIONS | COMPARISONS)[kind], *operands)), Reason.STATED)
    if NAN in found and NAN not in classes:
        found[NAN] = Reason.SPREAD
    for infinite in found.keys() & INFINITE if set(classes).isdisjoint(INFINITE) else ():
        if kind not in ("Add", "Sub"):  # as of two masks
            found[infinite] = Reason.POLE if ZERO in classes else Reason.OVERFLOW
    return found


@cache
def applied(kind: str, *operands: Holds, exponent: float | None = None) -> Holds:
    reasons = list(NOTHING)
    for combination in itertools.product(*map(enumerate, operands)):
        classes, needed = zip(*combination, strict=True)
        for result, reason in _results(kind, classes, exponent).items():
            reasons[result] = min(reasons[result], max(reason, *needed))
    for sign, beyond in ((NEGATIVE, (LOW, HUGE_NEGATIVE)), (POSITIVE, (HUGE_POSITIVE, HIGH))):
        for each in (*beyond, ZERO) if kind in _GROWING and reasons[sign] < Reason.NEVER else ():
            reasons[each] = min(reasons[each], Reason.OVERFLOW)
    return tuple(reasons)
