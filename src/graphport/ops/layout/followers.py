"""What an operator answers when the solver offers it a layout.

A port is one of a node's inputs or outputs: input `i` is port `i`, and output `k` is port `~k`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops.build import constant, op, rebuild
from graphport.ops.layout.layouts import Layout

if TYPE_CHECKING:
    from graphport.ops.layout.labels import Axes

OUTPUT = ~0

#: Axes, each given as (port, axis), whose entries may all be reordered alike without changing the result.
Tie: TypeAlias = Sequence[tuple[int, int]]


class Pick(NamedTuple):
    """A parameter with one entry per axis, reordered. A negative place stands for `fill`."""

    places: Sequence[int]
    fill: int = 0

    def of(self, parameter: Value | None) -> Value:
        assert parameter is not None
        fill = np.array([self.fill], parameter.dtype)
        places = np.maximum(np.array(self.places, np.int64), -1)
        if parameter.constant is not None:
            return constant(np.append(parameter.array, fill)[places])
        if (places < 0).any():
            places[places < 0] = parameter.size(0)
            parameter = op("Concat", parameter, fill, axis=0)
        return op("Gather", parameter, places)


@dataclass(frozen=True)
class Spelling:
    """How a node changes, besides getting its operands in their new layouts."""

    attributes: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[int, Array | Pick] = field(default_factory=dict)
    #: Makes the result from the operands, where it is no longer the same operator.
    build: Callable[..., Value] | None = None
    added_nodes: int = 0
    #: Whether it should only be taken to save more than one Transpose, as it may run a little slower.
    reluctant: bool = False
    #: Whether sums are taken in another order, so that the last bits may differ.
    rounds: bool = False

    def parameter_nodes(self, inputs: Sequence[Value | None]) -> int:
        """How many nodes it takes to reorder those of a node's parameters that are computed."""
        picks = ((inputs[port], new) for port, new in self.inputs.items() if isinstance(new, Pick))
        return sum(1 + (min(new.places, default=0) < 0) for old, new in picks if old and old.constant is None)

    def apply(self, node: Node, operands: Sequence[Value | None]) -> Sequence[Value]:
        """The results of the changed node, for operands that are in their new layouts."""
        inputs = [*operands, *[None] * (max(self.inputs, default=-1) + 1 - len(operands))]
        for port, new in self.inputs.items():
            inputs[port] = new.of(inputs[port]) if isinstance(new, Pick) else constant(new)
        return [self.build(*inputs)] if self.build else rebuild(node, *inputs, **self.attributes)


class Shuffle(NamedTuple):
    """Entry `i` along this axis of this port is now what entry `indices[i]` was."""

    port: int
    axis: int
    indices: Array


class LayoutPlan(NamedTuple):
    """One way to run a node: a layout for each port, where `None` is as written."""

    layouts: tuple[Layout | None, ...]
    change: Spelling
    shuffles: Sequence[Shuffle] = ()


class Follower:
    """What one node can do about layouts."""

    ties: Sequence[Tie] = ()
    #: Whether all layouts are the same to it, so that the one it is written in means nothing.
    indifferent = False
    #: See `Axes.regrouped`.
    regrouped: Axes | None = None

    def plans(self, port: int, layout: Layout, known: Sequence[LayoutPlan]) -> Iterable[LayoutPlan]:
        """Ways to run with `layout` at `port`. `known` holds the plans that it gave before."""
        raise NotImplementedError

    def is_spread(self, port: int) -> bool:
        """Whether this operand is broadcast against another that has the shape of the result."""
        return False


class Pinned(Follower):
    """An operator that runs only as it is written."""

    def __init__(self, ties: Sequence[Tie] = (), regrouped: Axes | None = None) -> None:
        self.ties, self.regrouped = ties, regrouped

    def plans(self, port: int, layout: Layout, known: Sequence[LayoutPlan]) -> Iterable[LayoutPlan]:
        return ()


class Listed(Follower):
    """An operator with a few plans that are known beforehand."""

    def __init__(self, plans: Sequence[LayoutPlan], ties: Sequence[Tie] = ()) -> None:
        self._plans = plans
        self.ties = ties

    def plans(self, port: int, layout: Layout, known: Sequence[LayoutPlan]) -> Iterable[LayoutPlan]:
        return [plan for plan in self._plans if plan.layouts[port] == layout]
