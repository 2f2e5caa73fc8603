"""Finds the axes whose entries may be reordered for free, because only weights depend on their order.

After Flatten, the order of the features matters to nothing but the rows of the next matrix. So a Reshape that
makes (or takes apart) such a *loose* axis can do so in any layout, and the weights are reordered to match.
From the axis, the search follows every operator's ties in both directions, and must end in constants only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from graphport.ops.layout import OUTPUT
from graphport.ops.layout.reshapes import Regroup
from graphport.passes.layout.network import End, Network, Site, Tensor


class Entries(NamedTuple):
    """A stretch of one axis of a constant, from `start` on."""

    site: Site
    port: int
    axis: int
    start: int


@dataclass
class Reach:
    """Everything that a shuffle of one axis changes."""

    #: For each axis of a tensor, where the shuffled stretch starts. A Concat puts others before it.
    axes: dict[tuple[Tensor, int], int] = field(default_factory=dict)
    constants: list[Entries] = field(default_factory=list)


def find_loose_axes(network: Network) -> None:
    tried: set[tuple[Tensor, int]] = set()
    for site in network.sites:
        if not isinstance(site.follower, Regroup) or 0 not in site.ends:
            continue
        for group in site.follower.groups:
            for port in (0, OUTPUT):
                end, other = site.ends[port], site.value(~port)
                assert other is not None
                if len(group[port]) == 1 < len(group[~port]):
                    known = all(isinstance(other.shape[axis], int) for axis in group[~port])
                    if known and reach_of(end, group[port][0], tried):
                        site.follower.loose.add((port, group[port][0]))


def reach_of(origin: End, axis: int, failed: set[tuple[Tensor, int]]) -> Reach | None:
    """What changes with this axis of a Reshape's port, or `None` if something depends on its order.

    `failed` gathers the axes of failed searches, so that all searches together take linear time.
    """
    reach = Reach({(origin.tensor, origin.view[axis]): 0})
    followed = {(origin.site, origin.port, axis): 0}
    pending = list(reach.axes)

    def follow(entries: Entries) -> bool:
        """False if these entries were met before with the stretch in another place."""
        site, port, own, start = entries
        if (site, port, own) in followed:
            return followed[site, port, own] == start
        followed[site, port, own] = start
        if (end := site.ends.get(port)) is None:
            reach.constants.append(entries)
            return True
        if (key := (end.tensor, end.view[own])) not in reach.axes:
            pending.append(key)
        return reach.axes.setdefault(key, start) == start

    while pending:
        tensor, root_axis = key = pending.pop()
        for end in tensor.ends:
            own = end.view.index(root_axis)
            if (end.site, end.port, own) not in followed:
                tied = [] if key in failed else list(_tied(end, own, reach.axes[key]))
                if not (tied and all(map(follow, tied))):
                    failed.update(reach.axes)
                    return None
    return reach


def _tied(end: End, axis: int, start: int) -> Iterator[Entries]:
    """The entries that go with these at their site, themselves included. None if they cannot move."""
    site, size = end.site, end.tensor.shape[end.view[axis]]
    node = site.node
    if node and node.kind == "Concat" and node.attr("axis") % node.output.rank == axis:
        before = [value.shape[axis] for value in node.given[: end.port]]
        if end.port >= 0 and all(isinstance(length, int) for length in before):
            yield Entries(site, end.port, axis, start)
            yield Entries(site, OUTPUT, axis, start + sum(node.given[i].size(axis) for i in range(end.port)))
        return
    for tie in site.follower.ties:
        values = [(port, value, place) for port, place in tie if (value := site.value(port)) is not None]
        if any(value.facts.shape is None for _, value, _ in values):
            continue
        members = {
            (port, place % value.rank): value.shape[place] for port, value, place in values if value.rank
        }
        if (end.port, axis) in members and set(members.values()) <= {size, 1}:
            yield from (Entries(site, *member, start) for member, length in members.items() if length != 1)
            return
