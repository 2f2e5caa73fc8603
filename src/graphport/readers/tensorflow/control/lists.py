"""A TensorArray or TensorList as one plain tensor, with its items along axis 0.

Every target can hold that, unlike an ONNX sequence. The catch is a list that is made before the shape of
its items is known. It starts with 0 for each unknown size, and its first write widens it. Items that then
differ in shape fail at run time, as stacking them does in TensorFlow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphport.errors import InputError
from graphport.graph import DType, Facts, Size, Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import (
    filled,
    flat,
    joined,
    length,
    lengths,
    unsqueezed,
)
from graphport.ops.matching import scalar_of


class Write(NamedTuple):
    before: TensorList
    #: `None` for an append.
    place: Value | None
    item: Value
    grows: bool


@dataclass(eq=False)
class TensorList:
    """A write gives a new list, so a list's contents never change."""

    dtype: DType
    #: The number of items, as an int64 vector of one element.
    count: Value
    #: `None` while not even the rank of an item is known.
    items: Value | None = None
    #: Whether a write past the end lengthens it.
    grows: bool = False
    #: Whether nothing was written yet, so that all items are zeros.
    is_blank: bool = False
    #: How it came about, if by a single write; and how often it was used. A loop asks both.
    write: Write | None = None
    uses: int = 0
    #: Builds the items joined along their first axis, if a loop fills the list: they may differ in length.
    join: Callable[[], Value] | None = None

    def tensor(self) -> Value:
        self.uses += 1
        if self.items is None:
            raise InputError(
                "a list is read before anything was written to it, and its items have no known rank. "
                "Give the TensorArray an element_shape"
            )
        return self.items

    def size(self) -> Value:
        self.uses += 1
        return self.count

    def holding(self, items: Value) -> TensorList:
        """A list of this kind with other contents."""
        return TensorList(self.dtype, length(items, 0), items, self.grows)

    def shaped(self, item_shape: Value | Sequence[Size | None] | None) -> TensorList:
        """If it is blank, the list with items of this shape, in which a negative number is unknown too."""
        if not self.is_blank or item_shape is None:
            return self
        if isinstance(item_shape, Value):
            if item_shape.facts.shape is None or item_shape.rank != 1:  # the scalar -1: an unknown rank
                return self
            shape = op("Max", flat(item_shape), 0)
        else:
            shape = constant([max(n, 0) if isinstance(n, int) else 0 for n in item_shape], np.int64)
        if self.items is not None:
            shape = op("Max", shape, lengths(self.items, 1))
        self.uses += 1
        items = filled(joined(self.count, shape), constant(0, self.dtype))
        return TensorList(self.dtype, self.count, items, self.grows, is_blank=True)

    def with_item(self, place: Value | None, item: Value, *, grows: bool = False) -> TensorList:
        """The list with `item` at the scalar index `place`, or else after its end."""
        self.uses += 1
        row = unsqueezed(item, 0)
        if place is None:
            items = op("Concat", self._fit_for(row), row, axis=0)
        elif self.count.constant is not None and self.count.ints == (1,) and not (grows or self.grows):
            items = row
        else:
            items = self._scattered(flat(place), row, grows=grows)
        result = self.holding(items)
        result.write = Write(self, place, item, grows or place is None)
        return result

    def with_rows(self, places: Value, rows: Value, *, grows: bool = False) -> TensorList:
        """The list with each of `rows` at its index in `places`."""
        self.uses += 1
        if self.is_blank and counts_up(places):
            return self.starting_with(rows, grows=grows)
        return self.holding(self._scattered(flat(places), rows, grows=grows))

    def starting_with(self, rows: Value, *, grows: bool = False) -> TensorList:
        """This blank list with `rows` as its first items."""
        if self.count.constant is not None and self.count.ints == (0,):
            return self.holding(rows)
        missing = op("Sub", self.count, length(rows, 0))
        return self.holding(_lengthened(rows, op("Max", missing, 0) if grows or self.grows else missing))

    def resized(self, count: Value) -> TensorList:
        self.uses += 1
        if self.is_blank:
            blank = TensorList(self.dtype, count, grows=self.grows, is_blank=True)
            return blank.shaped(self.items and lengths(self.items, 1))
        return self.holding(_lengthened(self.tensor(), op("Sub", count, self.count)))

    def _scattered(self, places: Value, rows: Value, *, grows: bool) -> Value:
        items = self._fit_for(rows)
        if grows or self.grows:
            needed = op("Add", op("ReduceMax", op("Concat", places, [-1], axis=0)), 1)
            items = _lengthened(items, op("Max", op("Sub", needed, self.count), 0))
        return op("ScatterND", items, unsqueezed(places, 1), rows)

    def _fit_for(self, rows: Value) -> Value:
        """The items, widened to the shape of `rows` if none was written so far."""
        if self.is_blank or self.items is None:
            return filled(joined(self.count, lengths(rows, 1)), constant(0, self.dtype))
        shape = self.items.facts.shape
        if shape is not None and rows.facts.shape is not None and shape[1:] == rows.shape[1:]:
            return self.items
        is_empty = cast(op("Equal", op("Size", self.items), 0), np.int64)
        widening = op("Mul", op("Sub", lengths(rows, 1), lengths(self.items, 1)), is_empty)
        nothing = op("Mul", lengths(rows), 0)
        items = op("Pad", self.items, joined(nothing, 0, widening))
        if shape is not None and rows.facts.shape is not None:  # or else the write fails
            items.facts = Facts(self.dtype, (shape[0], *rows.shape[1:]))
        return items


def counts_up(indices: Value) -> bool:
    """Whether it holds 0, 1, 2 and so on."""
    if indices.constant is not None:
        return indices.ints == tuple(range(indices.constant.size))
    steps = indices.made_by("Range")
    return steps is not None and (scalar_of(steps.input(0)), scalar_of(steps.input(2))) == (0, 1)


def _lengthened(rows: Value, more: Value) -> Value:
    """With `more` rows of zeros at the end, or with fewer rows if that is negative."""
    if more.constant is not None and more.ints == (0,):
        return rows
    if rows.facts.shape is None:
        nothing = op("Mul", lengths(rows, 1), 0)
        return op("Pad", rows, joined(0, nothing, more, nothing))
    others = [0] * (rows.rank - 1)
    return op("Pad", rows, joined(0, *others, more, *others))
