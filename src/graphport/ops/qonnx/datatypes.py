"""FINN's integer datatypes, as the sets of values that they stand for."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Value

#: Keys of a tensor's annotations.
DATATYPE = "finn_datatype"
LAYOUT = "tensor_layout"

WIDEST_BITS = 64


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

    @property
    def datatype(self) -> str | None:
        """The name of the narrowest integer type, if there is one."""
        if not (self.integer and self.bounded) or self.bits > WIDEST_BITS:
            return None
        if self.bipolar:
            return "BIPOLAR"
        if self.low < 0:
            return f"INT{self.bits}"
        return "BINARY" if self.bits == 1 else f"UINT{self.bits}"

    def union(self, other: Range) -> Range:
        integer, bipolar = self.integer and other.integer, self.bipolar and other.bipolar
        return Range(min(self.low, other.low), max(self.high, other.high), integer, bipolar)

    def holds(self, other: Range) -> bool:
        """Whether every tensor within `other` is within this range."""
        return self.union(other) == self

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Random elements of a bounded integer range, as float64."""
        if self.bipolar:
            return rng.choice([-1.0, 1.0], shape)
        return np.floor(rng.uniform(self.low, self.high + 1, shape))


BIPOLAR = Range(-1, 1, integer=True, bipolar=True)
_NAMED = {"BINARY": Range(0, 1, integer=True), "BIPOLAR": BIPOLAR, "TERNARY": Range(-1, 1, integer=True)}


def integers(bits: int, signed: bool, narrow: bool = False) -> Range:
    """The integers of that many bits. A narrow range gives up the one of largest magnitude."""
    if signed:
        return Range(-(2.0 ** (bits - 1)) + narrow, 2.0 ** (bits - 1) - 1, integer=True)
    return Range(0, 2.0**bits - 1 - narrow, integer=True)


def named(datatype: str) -> Range | None:
    """The values of an integer datatype; `None` for any other."""
    if match := re.fullmatch(r"(U?)INT([1-9]\d?)", datatype):
        return integers(int(match[2]), signed=not match[1])
    return _NAMED.get(datatype)


def promised(value: Value) -> Range | None:
    """The integers that a tensor's annotation allows; `None` if it is not annotated as integer."""
    return named(value.notes.get(DATATYPE, ""))
