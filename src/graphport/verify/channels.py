"""Hold the small channels of an output to their own size, so that a large one cannot hide an error in them.

A channel is one index of any axis, such as the scores that a detector gives beside its boxes. It is small if it is so
in every run: a value that is small by chance has the rounding error of its larger neighbours.
"""

import numpy as np

from graphport.verify.reference import Reference
from graphport.verify.subject import Array
from graphport.verify.tolerance import MARGIN, is_distribution, peaks

SMALL = 1 / 16  # of the output's largest magnitude
OWN_SHARE = 3e-4  # of a channel's magnitude in one run, which is granted too
FEWEST_ELEMENTS = 8  # in a channel of a large model, where a closer look at a chance is costly
SMALLEST_JUDGED = 1e-30
# These leave a rounding error where the exact result is 0, which is a small channel that means nothing.
LEAVE_RESIDUE = frozenset({"Cos", "DFT", "Sin", "STFT"})
RESIDUE = 1e-5


class SmallChannels:
    """Knows each channel's share of its output's magnitude."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._shares: dict[str, dict[tuple[int, int], Array]] = {}  # by output, axis and its size
        twin = reference.twin
        self._least = 0 if twin and twin.operators.isdisjoint(LEAVE_RESIDUE) else RESIDUE

    def granted(self, name: str, array: Array, spread: float) -> tuple[Array, ...]:
        """For `Gap.channels`, given the `spread` of the whole output. Other channels have no bound of their own."""
        if array.dtype.kind != "f" or not array.size:
            return tuple(np.full(size, np.inf) for size in array.shape)
        # Probabilities are judged by their logarithms, and a Sigmoid by its argument.
        judged = name not in self._reference.squashed and not is_distribution(array)
        granted = []
        for axis, own in enumerate(peaks(_sizes(array))):
            share = self._shares_of(name).get((axis, len(own)), np.ones(len(own)))
            small = judged & (share < SMALL) & (share > self._least) & (own > SMALLEST_JUDGED)
            small &= self._reference.in_full or array.size >= FEWEST_ELEMENTS * len(own)
            # The floor of the whole is at most twice its spread.
            bound = np.maximum(3 * spread * share, OWN_SHARE / MARGIN * own)
            granted.append(np.where(small, bound, np.inf))
        return tuple(granted)

    def _shares_of(self, name: str) -> dict[tuple[int, int], Array]:
        if name not in self._shares:
            shares = self._shares[name] = {}
            for run in self._reference.runs():
                sizes = _sizes(run.outputs[name])
                for axis, own in enumerate(peaks(sizes)):
                    key = axis, len(own)
                    shares[key] = np.maximum(shares.get(key, 0), own / (sizes.max(initial=0) or 1))
        return self._shares[name]


def _sizes(array: Array) -> Array:
    sizes = np.abs(array.astype(np.result_type(array, np.float32)))
    return np.where(np.isfinite(sizes), sizes, 0)
