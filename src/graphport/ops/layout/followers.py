"""What an operator answers when the solver offers it a layout.

A port is one of a node's inputs or outputs: input `i` is port `i`, and output `k` is port `~k`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from graphport.graph import Array, Value
from graphport.ops.layout.layouts import Layout

OUTPUT = ~0

#: Axes, each given as (port, axis), whose entries may all be reordered alike without changing the result.
Tie: TypeAlias = Sequence[tuple[int, int]]


class Pick(NamedTuple):
    """A parameter with one entry per axis, reordered. A negative place stands for `fill`."""

    places: Sequence[int]
    fill: int = 0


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


class Shuffle(NamedTuple):
    """Entry `i` along this axis of this port is now what entry `indices[i]` was."""

    port: int
    axis: int
    indices: Array


class Plan(NamedTuple):
    """One way to run a node: a layout for each port, where `None` is as written."""

    layouts: tuple[Layout | None, ...]
    spelling: Spelling
    shuffles: Sequence[Shuffle] = ()


class Follower:
    """What one node can do about layouts."""

    ties: Sequence[Tie] = ()
    #: Whether all layouts are the same to it, so that the one it is written in means nothing.
    indifferent = False

    def plans(self, port: int, layout: Layout, known: Sequence[Plan]) -> Iterable[Plan]:
        """Ways to run with `layout` at `port`. `known` holds the plans that it gave before."""
        raise NotImplementedError

    def is_spread(self, port: int) -> bool:
        """Whether this operand is broadcast against another that has the shape of the result."""
        return False


class Pinned(Follower):
    """An operator that runs only as it is written."""

    def __init__(self, ties: Sequence[Tie] = ()) -> None:
        self.ties = ties

    def plans(self, port: int, layout: Layout, known: Sequence[Plan]) -> Iterable[Plan]:
        return ()


class Listed(Follower):
    """An operator with a few plans that are known beforehand."""

    def __init__(self, plans: Sequence[Plan], ties: Sequence[Tie] = ()) -> None:
        self._plans = plans
        self.ties = ties

    def plans(self, port: int, layout: Layout, known: Sequence[Plan]) -> Iterable[Plan]:
        return [plan for plan in self._plans if plan.layouts[port] == layout]
