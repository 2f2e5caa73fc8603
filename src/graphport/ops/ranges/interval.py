"""Intervals, and arithmetic on them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, DType

#: Up to here float32 holds every integer. Beyond, sums round, and may end a little outside exact bounds.
EXACT_INTEGERS = 2.0**24
ROUNDING_MARGIN = 1e-4


class Range(NamedTuple):
    """Bounds on the elements of a tensor, both included."""

    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    #: Every element is -1 or +1.
    bipolar: bool = False

    @staticmethod
    def of(array: Array) -> Range:
        if array.size == 0 or array.dtype.kind not in "biuf":
            return Range()
        low, high = float(array.min()), float(array.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            return Range()
        integer = low.is_integer() and (array.dtype.kind != "f" or bool((np.rint(array) == array).all()))
        return Range(low, high, integer, integer and -1 <= low <= high <= 1 and low < 0 and bool(array.all()))

    @staticmethod
    def of_type(dtype: DType | None) -> Range:
        if dtype is None or dtype.kind not in "biu":
            return Range()
        return integers(1 if dtype.kind == "b" else 8 * dtype.itemsize, signed=dtype.kind == "i")

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def bits(self) -> int:
        """The width of the narrowest integer type that holds this bounded range."""
        low, high = math.floor(self.low), math.ceil(self.high)
        if self.bipolar:
            return 1
        if low >= 0:
            return max(high.bit_length(), 1)
        return max(-low - 1, high, 1).bit_length() + 1

    def union(self, other: Range) -> Range:
        integer, bipolar = self.integer and other.integer, self.bipolar and other.bipolar
        return Range(min(self.low, other.low), max(self.high, other.high), integer, bipolar)

    def within(self, other: Range) -> Range:
        """What two ranges of one tensor prove together."""
        integer, bipolar = self.integer or other.integer, self.bipolar or other.bipolar
        return Range(max(self.low, other.low), min(self.high, other.high), integer, bipolar)

    def holds(self, other: Range) -> bool:
        """Whether every tensor within `other` is within this range."""
        return self.union(other) == self

    def negated(self) -> Range:
        return self._replace(low=-self.high, high=-self.low)

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high, self.integer and other.integer)

    def times(self, other: Range) -> Range:
        corners = [x * y if x and y else 0.0 for x in self[:2] for y in other[:2]]
        are_signs = all(factor.bipolar or factor.low == factor.high == 1 for factor in (self, other))
        integer = self.integer and other.integer
        return Range(min(corners), max(corners), integer, are_signs and min(corners) < 0)

    def maximum(self, other: Range) -> Range:
        return self.union(other)._replace(low=max(self.low, other.low))

    def minimum(self, other: Range) -> Range:
        return self.union(other)._replace(high=min(self.high, other.high))

    def widened(self) -> Range:
        """A bounded range with room for the rounding of float32 arithmetic."""
        margin = ROUNDING_MARGIN * self.magnitude
        low = 0 if self.low == 0 else self.low - margin
        if self.integer:
            return Range(float(math.floor(low)), float(math.ceil(self.high + margin)), integer=True)
        return Range(low, self.high + margin)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Random elements of a bounded integer range, as float64."""
        if self.bipolar:
            return rng.choice([-1.0, 1.0], shape)
        return np.floor(rng.uniform(self.low, self.high + 1, shape))


ZERO = Range(0, 0, integer=True)


def integers(bits: int, signed: bool, narrow: bool = False) -> Range:
    """The integers of that many bits. A narrow range gives up the one of largest magnitude."""
    if signed:
        return Range(-(2.0 ** (bits - 1)) + narrow, 2.0 ** (bits - 1) - 1, integer=True)
    return Range(0, 2.0**bits - 1 - narrow, integer=True)
