"""Pair a tensor of quantized values with its counterpart in another model.

Tensors are paired by value, not by name: the result may hold them in another layout and with another offset.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphport.verify.matching import Matcher
from graphport.verify.subject import Array, Tensors

LARGEST_CODE = 1 << 24
OFF_GRID = 0.01  # of a step
MEDIAN_SAMPLE = 4096
UNSIGNED_OFFSET = 128  # between the codes of a value in int8 and in uint8


class Codes(NamedTuple):
    """A tensor as whole numbers."""

    numbers: Array
    step: float = 1.0


@dataclass(frozen=True)
class Pair:
    """A tensor of the result, held against the reference's that is most like it."""

    counterpart: str
    order: tuple[int, ...]  # see `Match`
    differences: Array  # in steps
    corrected: Array  # the result's tensor without them
    span: int  # of the counterpart's codes
    spread: float  # their mean distance from their median

    @property
    def largest(self) -> int:
        """The most steps by which an element differs."""
        return int(np.abs(self.differences).max())

    @property
    def is_similar(self) -> bool:
        """Whether the two are nearer than unrelated tensors would be."""
        return bool(np.abs(self.differences).mean() <= self.spread / 2)

    def in_counterpart(self, chosen: Array) -> Array:
        """The flat places in the counterpart of the elements that a mask chooses."""
        return np.flatnonzero(chosen.squeeze().transpose(self.order))


class CodeMatcher:
    """The reference's tensors of codes in one run."""

    def __init__(self, known: Tensors) -> None:
        self._matcher = Matcher({name: codes.numbers for name, a in known.items() if (codes := _as_codes(a))})
        self._bytes = {name for name, array in known.items() if array.dtype in (np.int8, np.uint8)}

    def pair(self, name: str, array: Array) -> Pair | None:
        """None if a tensor holds no codes, or if none of the reference's has its size."""
        if not (codes := _as_codes(array)):
            return None

        def centred(rows: Array) -> Array:
            offsets = _median(rows)
            if array.dtype.kind != "f":  # the only offset is that between signed and unsigned bytes
                offsets = (offsets + UNSIGNED_OFFSET // 2) // UNSIGNED_OFFSET * UNSIGNED_OFFSET
            return np.asarray(rows - offsets)

        match = self._matcher.nearest(name, codes.numbers, lambda rows: np.abs(centred(rows)).mean(axis=1))
        # An inner tensor of 16 bits may have small codes, and look like a tensor of 8 that it does not stand for.
        if match is None or (array.dtype == np.int16 and match.name in self._bytes):
            return None
        differences = centred((codes.numbers - match.values).reshape(1, -1)).reshape(array.shape)
        corrected = array
        if differences.any():
            corrected = array - differences * np.float64(codes.step)
            if array.dtype.kind in "iu":
                corrected = np.clip(corrected, np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
        row = match.values.reshape(1, -1)
        span, spread = int(np.ptp(row)), float(np.abs(row - _median(row)).mean())
        return Pair(match.name, match.order, differences, np.asarray(corrected, array.dtype), span, spread)


def _as_codes(array: Array) -> Codes | None:
    """None if a tensor's values lie on no grid."""
    if array.dtype.kind in "biu":
        return Codes(array.astype(np.int32))
    sizes = np.abs(array)
    if not array.size or not sizes.max() < LARGEST_CODE:
        return None
    if array.min() < 0 < array.max() == sizes.min() == sizes.max():  # bipolar
        return Codes((array > 0).astype(np.int32), 2 * float(array.max()))
    if np.array_equal(numbers := array.astype(np.int32), array):
        return Codes(numbers)
    levels = np.union1d(array, [0.0])
    step = float(np.diff(levels).min())
    if sizes.max() > step * LARGEST_CODE or np.abs(levels / step - np.round(levels / step)).max() > OFF_GRID:
        return None
    return Codes(np.round(array / step).astype(np.int32), step)


def _median(rows: Array) -> Array:
    """Of each row, from a sample of it. An odd stride does not fall into step with the channels."""
    stride = rows.shape[1] // MEDIAN_SAMPLE | 1
    return np.asarray(np.round(np.median(rows[:, ::stride], axis=1, keepdims=True)), np.int32)
