"""Operators described as an Einsum is: by a label for each axis of each operand and result.

Labels are the numbers from 0, rising along each port. A new layout at one port is a new order of its labels,
and that order decides the layout at every other port. What is left to the operator is to adapt its own
parameters for the order, or to refuse it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Shape, Value
from graphport.ops.layout.followers import Follower, LayoutPlan, Spelling, Tie
from graphport.ops.layout.layouts import UNIT, Layout, plain

_MOST_ATTEMPTS = 8


class _Dropped(Exception):
    """The order lacks a label that the operator needs."""


class Order(tuple[int, ...]):
    """Labels in their new order. With `any_rank`, some of size 1 may be missing, and `UNIT` is a new axis."""

    __slots__ = ()

    def place(self, label: int) -> int:
        """The new axis of a label. Asking for one that is missing refuses the order."""
        if label not in self:
            raise _Dropped
        return self.index(label)

    def places(self, labels: Iterable[int]) -> Array:
        return np.array([self.place(label) for label in labels], dtype=np.int64)

    def among(self, labels: Collection[int]) -> Order:
        """The order at a port that has only these labels."""
        return Order(label for label in self if label == UNIT or label in labels)


_UNCHANGED = Spelling()


class Axes(NamedTuple):
    #: Labels per input. `None`, or no entry, is a parameter that is passed as it is.
    inputs: Sequence[Sequence[int] | None]
    outputs: Sequence[Sequence[int] | None]
    adapt: Callable[[Order], Spelling | None] = lambda order: _UNCHANGED
    #: Labels along which the operator treats every index alike.
    carried: Collection[int] = ()
    ties: Sequence[Tie] = ()
    #: Whether axes of size 1 may come and go.
    any_rank: bool = False
    #: Whether an input that has only the last few labels is aligned to the right, as NumPy does.
    broadcasts: bool = False
    #: Whether it broadcasts and computes each element by itself.
    pointwise: bool = False
    #: Labels that are summed over, and so may be split and merged among themselves.
    reduced: Sequence[int] = ()
    #: The description for movement that splits and merges axes, where that is not this one.
    regrouped: Axes | None = None

    def change_for(self, order: Order) -> Spelling | None:
        try:
            return self.adapt(order)
        except _Dropped:
            return None


class _Port(NamedTuple):
    #: For each label, the axis that has it, or UNIT if its size is 1.
    axes: tuple[tuple[int, int], ...]
    #: How many of the first labels are only there by broadcasting.
    padding: int


class _Signature(NamedTuple):
    """All that layouts depend on, so that equal nodes share the work."""

    ports: tuple[_Port | None, ...]
    any_rank: bool
    pointwise: bool


class Labelled(Follower):
    def __init__(self, axes: Axes, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> None:
        self._axes = axes
        self._input_count = len(inputs)
        rank = len(axes.outputs[0] or ()) if axes.broadcasts or axes.pointwise else 0

        def describe(
            values: Sequence[Value | None], labels: Iterable[Sequence[int] | None]
        ) -> list[_Port | None]:
            pairs = zip(values, itertools.chain(labels, itertools.repeat(None)), strict=False)
            return [
                None if v is None or own is None else _port(v.shape, tuple(own), rank) for v, own in pairs
            ]

        operands, results = describe(inputs, axes.inputs), describe(outputs, axes.outputs)
        self._signature = _Signature((*operands, *reversed(results)), axes.any_rank, axes.pointwise)
        self.indifferent = axes.pointwise and all(
            value is None or value.is_stored or port in (None, results[0])
            for port, value in zip(operands, inputs, strict=True)
        )

    @cached_property
    def ties(self) -> Sequence[Tie]:  # type: ignore[override]
        carried: dict[int, list[tuple[int, int]]] = {label: [] for label in self._axes.carried}
        ports = self._signature.ports
        for index in range(self._input_count - len(ports), self._input_count):
            for label, axis in port.axes if (port := ports[index]) else ():
                if axis != UNIT and label in carried:
                    carried[label].append((index, axis))
        return [*carried.values(), *self._axes.ties]

    def is_spread(self, port: int) -> bool:
        return _is_spread(self._signature, port)

    def plans(self, port: int, layout: Layout, known: Sequence[LayoutPlan]) -> Iterator[LayoutPlan]:
        for order, layouts in _arrangements(self._signature, port, layout):
            if (change := self._axes.change_for(order)) is not None:
                yield LayoutPlan(layouts, change)
                return


@lru_cache(maxsize=4096)
def _port(shape: Shape, labels: tuple[int, ...], broadcast_rank: int) -> _Port:
    padding = max(broadcast_rank - len(labels), 0)
    axes = [(label, UNIT) for label in range(padding)] + list(zip(labels, plain(shape), strict=True))
    return _Port(tuple(axes), padding)


@lru_cache(maxsize=4096)
def _arrangements(
    signature: _Signature, index: int, layout: Layout
) -> list[tuple[Order, tuple[Layout | None, ...]]]:
    """Orders that have `layout` at one port, the likeliest first, each with the layouts of all ports."""
    port = signature.ports[index]
    if port is None or not port.axes:
        return []
    padded = layout
    if port.padding or _is_spread(signature, index):
        padded = (UNIT,) * (len(port.axes) - len(layout)) + layout
    found = []
    for order in itertools.islice(_orders(signature, port, padded), _MOST_ATTEMPTS):
        layouts = [other and _layout_at(other, order) for other in signature.ports]
        if _is_spread(signature, index):
            layouts[index] = layout  # leading axes of size 1 are optional
        found.append((order, tuple(layouts)))
    return found


def _is_spread(signature: _Signature, index: int) -> bool:
    *operands, result = signature.ports
    return signature.pointwise and signature.ports[index] != result and result in operands


def _orders(signature: _Signature, port: _Port, layout: Layout) -> Iterator[Order]:
    """A layout does not say which axis of size 1 is which: they keep their order, and the last go first."""
    label_of = {axis: label for label, axis in port.axes}
    units = [label for label, axis in port.axes if axis == UNIT]
    surplus = len(units) - layout.count(UNIT)
    if surplus and not signature.any_rank:
        return
    everywhere = [pair for other in signature.ports if other for pair in other.axes]
    sized = {label for label, axis in everywhere if axis != UNIT}
    absent = sorted({label for label, _ in everywhere} - {label for label, _ in port.axes})
    droppable = [label for label in reversed(units) if label not in sized]
    for dropped in itertools.combinations(droppable, max(surplus, 0)):
        kept = (label for label in units if label not in dropped)
        order = [next(kept, UNIT) if axis == UNIT else label_of[axis] for axis in layout]
        for label in absent:  # right behind the label that it follows as written
            before = max((other for other in order if 0 <= other < label), default=None)
            order.insert(0 if before is None else order.index(before) + 1, label)
        yield Order(order)


def _layout_at(port: _Port, order: Order) -> Layout:
    axis_of = dict(port.axes)
    layout = tuple(axis_of.get(label, UNIT) for label in order.among(axis_of))
    if port.padding:
        leading = next((place for place, axis in enumerate(layout) if axis != UNIT), len(layout))
        return layout[max(min(leading, len(layout) - len(port.axes) + port.padding), 0) :]
    return layout
