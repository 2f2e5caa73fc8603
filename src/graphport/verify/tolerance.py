"""Tell rounding from error.

Outputs that agree to a few dozen units in the last place need no second look. Otherwise the reference is
asked how far rounding can move it: it is run again with a little noise on its inputs and on the result of
every float operation, and a difference counts as rounding if that noise causes one of the same order. Values
with a short mantissa get no noise. They come from exact arithmetic, so a tie that falls the other way stays
an error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphport.verify.subject import Array

# By type: the difference, relative to an output's largest magnitude, that passes at once.
FLOOR: dict[np.dtype[Any], float] = {
    np.dtype("f2"): 2.0**-10,
    np.dtype("f4"): 2.0**-18,
    np.dtype("f8"): 2.0**-40,
}
# By type: the largest relative noise on one value.
NOISE: dict[np.dtype[Any], float] = {
    np.dtype("f2"): 2.0**-10,
    np.dtype("f4"): 2.0**-19,
    np.dtype("f8"): 2.0**-44,
}
MARGIN = 4  # how many times the effect of the noise still counts as rounding
SPLITTER = 2**8 + 1  # Veltkamp's splitting by this factor leaves the leading 16 bits of a float32

SMALLEST_PROBABILITY = 1e-30
LOG_FLOOR = 1e-3


@dataclass(frozen=True)
class Gap:
    """How far one tensor is from another."""

    largest: float = 0.0
    mean: float = 0.0  # a few flipped elements must not excuse an error in all of them
    logarithmic: float = 0.0  # between probabilities, since a saturated Softmax hides all but one of them

    def widened(self, other: "Gap") -> "Gap":
        """The larger of two gaps in each measure."""
        return Gap(*map(max, vars(self).values(), vars(other).values()))


def magnitude(array: Array) -> float:
    """The largest finite magnitude in a tensor of numbers."""
    if array.dtype.kind in "OSU":
        return 1.0
    sizes = np.abs(array if array.dtype.kind in "fc" else array.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def gap(got: Array, expected: Array) -> Gap:
    """The gap between tensors of one shape. Where `expected` is not finite, `got` must not be either."""
    if got.dtype.kind in "OSU" or expected.dtype.kind in "OSU":
        differences = (got.astype(str) != expected.astype(str)).astype(np.float64)
    elif expected.dtype.kind not in "fc":  # large integers may be equal as floats
        differences = np.maximum(np.abs(got.astype(np.float64) - expected), got != expected)
    else:
        with np.errstate(all="ignore"):
            differences = np.abs(got.astype(np.result_type(expected, np.float32)) - expected)
        if not np.isfinite(differences).all():
            alike = (got == expected) | (np.isnan(got) & np.isnan(expected))
            differences = np.where(alike, 0, np.where(np.isfinite(differences), differences, np.inf))
    if not differences.any():
        return Gap()
    logarithmic = 0.0
    if _is_distribution(expected):
        logs = [np.log(np.maximum(array, SMALLEST_PROBABILITY)) for array in (got, expected)]
        logarithmic = float(np.abs(logs[0] - logs[1]).max())
    return Gap(float(differences.max()), float(differences.mean(dtype=np.float64)), logarithmic)


def within(found: Gap, expected: Array, spread: Gap) -> bool:
    """Whether a gap is rounding, given the `spread` that noise causes in the reference."""
    floor = FLOOR.get(expected.real.dtype, 0) * magnitude(expected) if found.largest else 0
    return (
        found.largest <= floor + MARGIN * spread.largest
        and found.mean <= floor + MARGIN * spread.mean
        and found.logarithmic <= LOG_FLOOR + MARGIN * spread.logarithmic
    )


def shaken(array: Array, generator: np.random.Generator) -> Array:
    """An input with noise on it."""
    if array.dtype not in NOISE:
        return array
    noise = generator.uniform(-1, 1, array.shape) * NOISE[array.dtype]
    if array.dtype == np.float32:
        with np.errstate(all="ignore"):
            scaled = array * np.float32(SPLITTER)
            noise *= array != scaled - (scaled - array)
    return np.asarray(array * (1 + noise), array.dtype)


def _is_distribution(array: Array) -> bool:
    if array.dtype != np.float32 or array.ndim == 0 or not 0 <= array.min() <= array.max() <= 1:
        return False
    return any(array.shape[axis] > 1 and np.allclose(array.sum(axis), 1) for axis in range(array.ndim))
