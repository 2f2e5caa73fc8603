"""Where a rising function crosses each threshold, to the last bit.

Solving `a * x + b >= t` for `x` rounds, and then a value that lies on the boundary may change sides.
So nothing is solved here: the function is evaluated in float32, as the source does it, and a bisection
over the float32 numbers finds the first one that passes. That needs no case for ties, for a rounding
mode, or for a factor of zero.
"""

from collections.abc import Callable

import numpy as np

from graphport.graph import Array

LARGEST = float(np.finfo(np.float32).max)
#: Bit patterns. Floats of one sign are ordered in magnitude as their patterns are.
_SIGN, _LARGEST_BITS = np.uint32(0x80000000), np.uint32(0x7F7FFFFF)
_MAGNITUDE_BITS = [np.uint32(1 << place) for place in reversed(range(31))]


def first_reaching(rising: Callable[[Array], Array], targets: Array) -> Array:
    """For each target, the least finite float32 `x` with `rising(x) >= target`; the largest if none does.

    `rising` works elementwise on arrays of the shape of `targets`, and never falls as `x` grows.
    """
    with np.errstate(all="ignore"):
        is_negative = rising(np.zeros(targets.shape, np.float32)) >= targets
        bits = np.where(is_negative, _SIGN, np.uint32(0))
        farthest = bits | _LARGEST_BITS
        for bit in _MAGNITUDE_BITS:  # go as far from zero as the answer stays what it is at zero
            trial = np.minimum(bits | bit, farthest)
            bits = np.where((rising(trial.view(np.float32)) >= targets) == is_negative, trial, bits)
    found: Array = np.minimum(bits + ~is_negative, farthest).view(np.float32)
    return found + np.float32(0)  # no -0.0
