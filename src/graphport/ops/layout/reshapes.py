"""Reshapes that split or merge axes.

The axes on both sides fall into groups with equal products: (2, 4, 5, 3) to (2, 20, 3) has the groups 2,
4x5 = 20, and 3. A layout passes if it moves whole groups. It may also reorder the axes inside a group whose
other side is one *loose* axis: one whose entries are only ever met by weights, which can be reordered to match.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from graphport.graph import Node, Shape, Size, Value
from graphport.ops.build import op, reshape_target
from graphport.ops.layout.followers import OUTPUT, Follower, LayoutPlan, Pick, Shuffle, Spelling
from graphport.ops.layout.layouts import UNIT, Layout, plain, shape_in, significant
from graphport.ops.layout.registry import follows
from graphport.ops.layout.targets import Target
from graphport.ops.shapes.registry import elements_or_unknown
from graphport.ops.shapes.zeros import serves_too

#: The axes of a group, by port: `group[0]` of the input and `group[OUTPUT]` of the result.
Group = tuple[tuple[int, ...], tuple[int, ...]]


@follows("Flatten", "Reshape")
def reshape(node: Node, target: Target) -> Regroup | None:
    groups = _groups(node.input(0).shape, node.output.shape)
    return Regroup(node, groups) if groups else None


class Regroup(Follower):
    def __init__(self, node: Node, groups: Sequence[Group]) -> None:
        self._node = node
        self._shapes = node.input(0).shape, node.output.shape
        self.groups = groups
        asked = elements_or_unknown(node.input(1)) if node.kind == "Reshape" else [0]
        self._asked = asked
        # A -1 beside an unknown size fails on an empty tensor, so the model is never given one.
        self._nonempty = -1 in asked and sum(not isinstance(size, int) for size in node.output.shape) > 1
        #: The loose axes, as (port, axis). The pass finds them, since that takes a look downstream.
        self.loose: set[tuple[int, int]] = set()
        self.ties = [[(0, a[0]), (OUTPUT, b[0])] for a, b in groups if len(a) == len(b) == 1]

    def plans(self, port: int, layout: Layout, known: Sequence[LayoutPlan]) -> Iterator[LayoutPlan]:
        if port not in (0, OUTPUT) or (order := self._group_order(port, layout)) is None:
            return
        other = ~port
        axes = [axis for group in order for axis in group[other]]
        for place, axis in enumerate(plain(self._shapes[other])):
            if axis == UNIT:
                axes.insert(place, UNIT)
        # Axes of size 1 can be anywhere, so this goes with each fitting layout that the other side has met.
        met = (plan.layouts[other] for plan in known)
        for partner in dict.fromkeys([tuple(axes), *met]):
            if partner is not None and self._group_order(other, partner) == order:
                yield from self._plan(*((layout, partner) if port == 0 else (partner, layout)))

    def _group_order(self, port: int, layout: Layout) -> list[Group] | None:
        """The groups in the order of `layout`, unless it tears one apart."""
        axes = significant(layout)
        order = sorted(self.groups, key=lambda group: axes.index(group[port][0]))
        start = 0
        for group in order:
            found = axes[start : start + len(group[port])]
            start += len(found)
            if (~port, group[~port][0]) in self.loose:
                found = tuple(sorted(found))
            if found != group[port]:
                return None
        return order

    def _plan(self, before: Layout, after: Layout) -> Iterator[LayoutPlan]:
        shuffles = [*self._shuffles(0, before), *self._shuffles(OUTPUT, after)]
        source, shape = shape_in(before, self._shapes[0]), shape_in(after, self._shapes[OUTPUT])
        layouts = (before, *[None] * (len(self._node.inputs) - 1), after)
        rounds = bool(shuffles)
        if (numbers := reshape_target(source, shape, nonempty=self._nonempty)) is not None:
            yield LayoutPlan(layouts, Spelling(build=partial(_reshape, numbers), rounds=rounds), shuffles)
        elif self._target_follows(source, after):
            unit = self._shapes[OUTPUT].index(1) if 1 in self._shapes[OUTPUT] else UNIT
            sizes = Pick([unit if axis == UNIT else axis for axis in after], fill=1)
            yield LayoutPlan(layouts, Spelling(inputs={1: sizes}, rounds=rounds), shuffles)

    def _target_follows(self, source: Shape, after: Layout) -> bool:
        """Whether the target may be reordered. A 0 in it, computed or not, copies a size by its position."""
        if 0 in self._asked or self._node.attr("allowzero"):
            return 0 not in self._asked
        old, new = (dict(enumerate(shape)) for shape in (self._shapes[0], source))
        return all(
            serves_too(self._asked[axis], self._shapes[OUTPUT][axis], old.get(axis), new.get(place))
            for place, axis in enumerate(after)
            if axis != UNIT
        )

    def _shuffles(self, port: int, layout: Layout) -> Iterator[Shuffle]:
        for group in self.groups:
            order = np.argsort([layout.index(axis) for axis in group[port]])
            if (np.diff(order) < 0).any():
                sizes = np.array([self._shapes[port][axis] for axis in group[port]], dtype=np.int64)
                indices = np.arange(sizes.prod()).reshape(sizes).transpose(order).ravel()
                yield Shuffle(~port, group[~port][0], indices)


def _reshape(numbers: Sequence[int], data: Value, *_: Value) -> Value:
    return op("Reshape", data, np.array(numbers, dtype=np.int64))


def _groups(before: Shape, after: Shape) -> list[Group]:
    """The finest groups that can be proven, taken from both ends. What is left between them is one more."""
    if 0 in before or 0 in after:
        return []
    left, right = list(significant(plain(before))), list(significant(plain(after)))
    head = _take_groups(before, after, left, right)
    left.reverse()
    right.reverse()
    tail = _take_groups(before, after, left, right)
    if bool(left) != bool(right):  # an unknown size is 1 here, which says nothing about where it may go
        return []
    middle = [(tuple(left[::-1]), tuple(right[::-1]))] if left else []
    return head + middle + [(a[::-1], b[::-1]) for a, b in reversed(tail)]


def _take_groups(before: Shape, after: Shape, left: list[int], right: list[int]) -> list[Group]:
    """Remove groups from the front of the two lists of axes for as long as products can be matched."""

    def products(shape: Shape, axes: list[int]) -> list[Size]:
        found: list[Size] = []
        for axis in axes:
            found.append(shape[axis] * (found[-1] if found else 1))
        return found

    groups: list[Group] = []
    while True:
        others = products(after, right)
        matches = ((i, others.index(size)) for i, size in enumerate(products(before, left)) if size in others)
        if (match := next(matches, None)) is None:
            return groups
        groups.append((tuple(left[: match[0] + 1]), tuple(right[: match[1] + 1])))
        del left[: match[0] + 1], right[: match[1] + 1]
