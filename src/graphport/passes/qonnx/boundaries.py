"""Where a rising function crosses each threshold, to the last bit.

Solving `a * x + b >= t` for `x` rounds, and then a value that lies on the boundary may change sides.
So nothing is solved here: the function is evaluated in float32, as the source does it, and a bisection
over the float32 numbers finds the first one that passes. That needs no case for ties, for a rounding
mode, or for a factor of zero.
"""

from collections.abc import Callable

import numpy as np

from graphport.graph import Array

#: The bit pattern of the largest finite float32. Positive floats are ordered as their patterns are.
_LARGEST = 0x7F7FFFFF


def first_reaching(rising: Callable[[Array], Array], targets: Array) -> Array:
    """For each target, the least finite float32 `x` with `rising(x) >= target`; the largest if none does.

    `rising` works elementwise on arrays of the shape of `targets`, and never falls as `x` grows.
    """
    place = np.full(targets.shape, -_LARGEST, np.int64)
    with np.errstate(all="ignore"):
        for bit in reversed(range(32)):
            step = 1 << bit
            falls_short = ~(rising(_float_at(place + (step - 1))) >= targets)
            place += falls_short * step
    return _float_at(place)


def _float_at(place: Array) -> Array:
    """The float32 that stands this many numbers above zero, or the largest."""
    magnitude = np.minimum(np.abs(place), _LARGEST).astype(np.int32).view(np.float32)
    return np.where(place < 0, -magnitude, magnitude)
