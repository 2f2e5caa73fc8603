"""Moves a reordering of one axis, such as a channel shuffle, into the weights that meet that axis.

Each operator's ties say which of its axes have to be reordered alike. Two searches follow them:

- `find_loose_axes` serves the solver. After Flatten, the order of the features matters only to the rows of the
  next matrix. A Reshape can make (or take apart) such a *loose* axis in any layout.
- `remove_channel_shuffles` also passes a Split, as in ShuffleNet. It tracks each channel from the tensor that
  computed it, and gives each convolution its channels as a few contiguous runs.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Node, NotKnown, Size, Value
from graphport.ops import constant, kernels, op, rebuild
from graphport.ops.layout import OUTPUT, Target, follower_of
from graphport.ops.layout.images import CHANNELS
from graphport.ops.layout.reshapes import Regroup
from graphport.ops.parameters import axis_of, cuts
from graphport.passes.layout.network import Edge, Network, Site, Tensor
from graphport.passes.movement.selection import AxisSelection, shuffle_of
from graphport.rewrite import Editor

_AS_WRITTEN = Target(may_replace_operators=False)


class Entries(NamedTuple):
    """A stretch of one axis at a port, from `start` on."""

    site: Site
    port: int
    axis: int
    start: int = 0

    def shuffled(self, array: Array, indices: Array) -> Array:
        order = np.arange(array.shape[self.axis])
        order[self.start : self.start + len(indices)] = self.start + indices
        return array.take(order, self.axis)


@dataclass
class Reach:
    """Everything that a shuffle of one axis changes."""

    #: For each axis of a tensor, where the shuffled stretch starts. A Concat puts others before it.
    axes: dict[tuple[Tensor, int], int] = field(default_factory=dict)
    constants: list[Entries] = field(default_factory=list)


def find_loose_axes(network: Network) -> None:
    tried: set[tuple[Tensor, int]] = set()
    for site in network.sites:
        if not isinstance(site.follower, Regroup) or 0 not in site.edges:
            continue
        for group in site.follower.groups:
            for port in (0, OUTPUT):
                edge, other = site.edges[port], site.value(~port)
                assert other is not None
                if len(group[port]) == 1 < len(group[~port]):
                    known = all(isinstance(other.shape[axis], int) for axis in group[~port])
                    if known and reach_of(edge, group[port][0], tried):
                        site.follower.loose.add((port, group[port][0]))


def reach_of(origin: Edge, axis: int, failed: set[tuple[Tensor, int]]) -> Reach | None:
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
        if (edge := site.edges.get(port)) is None:
            reach.constants.append(entries)
            return True
        if (key := (edge.tensor, edge.view[own])) not in reach.axes:
            pending.append(key)
        return reach.axes.setdefault(key, start) == start

    while pending:
        tensor, root_axis = key = pending.pop()
        for edge in tensor.edges:
            own = edge.view.index(root_axis)
            if (edge.site, edge.port, own) not in followed:
                entries = Entries(edge.site, edge.port, own, reach.axes[key])
                tied = [] if key in failed else list(_tied(entries, tensor.shape[root_axis]))
                if not (tied and all(map(follow, tied))):
                    failed.update(reach.axes)
                    return None
    return reach


def _tied(entries: Entries, size: Size) -> Iterator[Entries]:
    """The entries that go with these at their site, themselves included. None if they cannot move."""
    site, own, axis, start = entries
    node = site.node
    if node and node.kind == "Concat" and node.attr("axis") % node.output.rank == axis:
        before = [value.shape[axis] for value in node.given[:own]]
        if own >= 0 and all(isinstance(length, int) for length in before):
            yield entries
            yield Entries(site, OUTPUT, axis, start + sum(node.given[i].size(axis) for i in range(own)))
        return
    for tie in site.follower.ties:
        values = [(port, value, place) for port, place in tie if (value := site.value(port)) is not None]
        if any(value.facts.shape is None for _, value, _ in values):
            continue
        members = {
            (port, place % value.rank): value.shape[place] for port, value, place in values if value.rank
        }
        if (own, axis) in members and set(members.values()) <= {size, 1}:
            yield from (Entries(site, *member, start) for member, length in members.items() if length != 1)
            return


def remove_channel_shuffles(editor: Editor, max_runs: int) -> None:
    """Remove all of them or none. No convolution may need more than `max_runs` runs of channels."""
    shuffles = dict(_channel_shuffles(editor))
    channels, replacements = _Channels(), {}
    for node in editor.nodes() if shuffles else ():
        if node in shuffles:
            if shuffle := shuffles[node]:
                channels.reorder(node.output, shuffle.source, shuffle.indices)
            continue
        if channels.follow(node) or channels.shuffled.isdisjoint(node.operands()):
            continue
        if node.kind != "Conv" or any(value.constant is None for value in node.given[1:]):
            return
        if (found := channels.in_runs(node.input(0), max_runs)) is None:
            return
        (x, order), site = found, Site(node, node.inputs, node.outputs, follower_of(node, _AS_WRITTEN))
        tied = {entries.port: entries for entries in _tied(Entries(site, 0, CHANNELS), len(order))}
        if not tied and len(order) > 1:
            return
        weights = (
            constant(tied[port].shuffled(value.array, order)) if port in tied else value
            for port, value in enumerate(node.given[1:], start=1)
        )
        (y,) = rebuild(node, x, *weights)
        if OUTPUT in tied:  # depthwise: the shuffle passes through
            channels.reorder(node.output, y, np.argsort(order))
        else:
            replacements[node.output] = y
    if channels.shuffled.isdisjoint(editor.model.graph.outputs):
        for old in reversed(replacements):  # a later layer may read an earlier one's old result
            editor.replace({old: replacements[old]})


def _channel_shuffles(editor: Editor) -> Iterator[tuple[Node, AxisSelection | None]]:
    """The last node of each shuffle with what it does, and its first node with `None`."""
    for last in editor.nodes():
        with suppress(NotKnown):
            shuffle = shuffle_of(last.output) if last.kind == "Reshape" and _is_image(last.output) else None
            if shuffle and shuffle.axis == CHANNELS:
                first = last
                while (source := first.input(0)) is not shuffle.source and source.node:
                    first = source.node
                yield from ((first, None), (last, shuffle))


def _is_image(x: Value) -> bool:
    return len(x.facts.shape or ()) == 4 and isinstance(x.shape[1], int)


class _Channels:
    """Where each channel of an image was computed."""

    def __init__(self) -> None:
        #: For each label, an image and one of its channels.
        self.origins: list[tuple[Value, int]] = []
        self.labels: dict[Value, Array] = {}
        self.shuffled: set[Value] = set()

    def of(self, x: Value) -> Array:
        """An image that is not yet known is the origin of its channels."""
        if x not in self.labels:
            self.labels[x] = np.arange(len(self.origins), len(self.origins) + x.size(1))
            self.origins += [(x, channel) for channel in range(x.size(1))]
        return self.labels[x]

    def reorder(self, result: Value, x: Value, order: Array) -> None:
        self.labels[result] = self.of(x)[order]
        self.shuffled.add(result)

    def follow(self, node: Node) -> bool:
        """Label the results of a node that joins or splits channels."""
        data = node.given if node.kind == "Concat" else node.given[:1]
        if node.kind not in ("Concat", "Slice", "Split") or not all(map(_is_image, (*data, *node.outputs))):
            return False
        if any(value.constant is None for value in node.given[len(data) :]):
            return False
        if (list(cuts(node)) if node.kind == "Slice" else [axis_of(node)]) != [1]:
            return False
        shapes = [(1, y.size(1), 1, 1) for y in node.outputs]
        results = kernels.run_kernel(node, shapes, [self.of(x).reshape(1, -1, 1, 1) for x in data]) or []
        self.labels.update((y, labels.ravel()) for y, labels in zip(node.outputs, results, strict=False))
        if not self.shuffled.isdisjoint(data):
            self.shuffled.update(node.outputs)
        return bool(results)

    def in_runs(self, x: Value, max_runs: int) -> tuple[Value, Array] | None:
        """The channels of `x` in the order in which they were computed, and which one stands at each place."""
        labels = self.labels[x]
        order, runs = np.argsort(labels, kind="stable"), []
        places = enumerate(self.origins[label] for label in labels[order])
        for (image, _), run in groupby(places, key=lambda pair: (pair[1][0], pair[1][1] - pair[0])):
            channels = [channel for _, (_, channel) in run]
            is_whole = len(channels) == image.size(1)
            runs.append(image if is_whole else op("Slice", image, channels[:1], [channels[-1] + 1], [1]))
        if len(runs) > max_runs:
            return None
        return op("Concat", *runs, axis=1), order
