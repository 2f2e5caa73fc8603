"""What a set of runs has exercised, and what it has not."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from graphport.verify.outline import ModelFile, varying
from graphport.verify.probes import Side
from graphport.verify.search import Run
from graphport.verify.subject import Array

# The order in which what was not reached is searched for and named.
IMPORTANCE = ("branch", "selection", "threshold", "clip")
# These take only the shape of their input.
SHAPED_LIKE = frozenset({"EyeLike", "RandomNormalLike", "RandomUniformLike", "ZEROS_LIKE"})


def largest_readings(runs: Iterable[Run]) -> Array:
    """Each reading at its largest."""
    return np.asarray(np.fmax.reduce([run.readings for run in runs]))


def unreached(sides: Sequence[Side], runs: Sequence[Run]) -> list[Side]:
    """The sides that no run reached, the weightiest first."""
    readings = largest_readings(runs) if sides else np.zeros(0)
    missed = (side for side in sides if not side.is_reached(readings))
    return sorted(missed, key=lambda side: IMPORTANCE.index(side.decision))


def live_outputs(file: ModelFile, inputs: Iterable[str]) -> list[str]:
    """The outputs that are computed from the values of these inputs."""
    live = varying((step for step in file.steps() if step.operator not in SHAPED_LIKE), inputs)
    return [name for name in file.outputs if name in live]


def is_exercised(arrays: Sequence[Array]) -> bool:
    """Whether the values of an output in several runs could tell a right model from one that gives a constant."""
    by_shape = collections.defaultdict(list)
    for array in arrays:
        if array.size:
            by_shape[array.shape].append(np.nan_to_num(array) if array.dtype.kind in "fc" else array)
    if any(not np.array_equal(alike[0], other) for alike in by_shape.values() for other in alike[1:]):
        return True
    if any(len(alike) > 1 for alike in by_shape.values()):
        return False
    # No two runs can be compared, as with one sample of the user's, so the values must speak for themselves.
    return any(map(_is_expressive, (alike[0] for alike in by_shape.values())))


def _is_expressive(array: Array) -> bool:
    if array.dtype.kind in "fc" and (array != np.round(array)).any():
        return True
    return bool((array != array.flat[0]).any()) or (array.dtype.kind in "iuf" and abs(array.flat[0]) > 1)
