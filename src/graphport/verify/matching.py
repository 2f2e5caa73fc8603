"""Find a tensor's counterpart in another model by its values, in whatever order its axes are."""

import collections
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graphport.verify.subject import Array

SAMPLE = 512  # elements by which candidates are ranked
MOST_ORDERS = 120
MOST_TIES = 8


@dataclass(frozen=True)
class Match:
    """The nearest counterpart of a tensor."""

    name: str
    values: Array  # arranged like the tensor
    order: tuple[int, ...] = ()  # of the tensor's axes that are longer than 1, in the counterpart


class Matcher:
    """The tensors of one model, indexed by their number of elements."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._tensors = tensors
        self._names: dict[int, list[str]] = collections.defaultdict(list)
        for name, array in tensors.items():
            if array.size:
                self._names[array.size].append(name)
        self._places = {size: _places(size) for size in self._names}
        self._samples = {
            size: np.array([tensors[name].flat[self._places[size]] for name in names], np.float64)
            for size, names in self._names.items()
        }

    def nearest(self, name: str, array: Array, distances: Callable[[Array], Array]) -> Match | None:
        """The best match. `distances` rates each row of differences; a tie goes to the same name."""
        if array.size not in self._samples:
            return None
        names, squeezed = self._names[array.size], array.squeeze()
        orders = list(itertools.islice(itertools.permutations(range(squeezed.ndim)), MOST_ORDERS))
        samples = [squeezed.transpose(order).flat[self._places[array.size]] for order in orders]
        with np.errstate(all="ignore"):
            ratings = np.array([distances(sample - self._samples[array.size]) for sample in samples])
        ratings[np.isnan(ratings)] = np.inf
        ties = [(orders[row], names[column]) for row, column in np.argwhere(ratings == ratings.min())]

        def arranged(order: tuple[int, ...], other: str) -> Array:
            values = self._tensors[other].reshape([squeezed.shape[axis] for axis in order])
            return values.transpose(tuple(np.argsort(order))).reshape(array.shape)

        ties.sort(key=lambda tie: tie[1] != name)
        matches = [Match(other, arranged(order, other), order) for order, other in ties[:MOST_TIES]]
        if len(matches) == 1 or array.size <= SAMPLE:
            return matches[0]
        with np.errstate(all="ignore"):  # the sample of a sparse tensor fits many
            return min(
                matches, key=lambda m: distances((array.astype(np.float32) - m.values).reshape(1, -1))[0]
            )


def _places(size: int) -> Array:
    return np.arange(size) if size <= SAMPLE else np.random.default_rng(size).integers(size, size=SAMPLE)
