"""Rebuilding a graph for another batch size, so that each sample gets the answer that the source gives it.

Every tensor is either shared by all samples, and stays as it is, or holds them at a known `Place`. A node is only
passed along an axis on which it works entry by entry, so the result is right by construction. `Shape` goes on
giving the source's sizes: what is computed from them stays true for each sample, and each operator that takes
sizes is told the new batch by itself.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from graphport.graph import Graph, Node, NotKnown, Size, Value
from graphport.graph.traversal import captures, own_nodes
from graphport.ops import constant, op, rebuild, traits
from graphport.ops.control import copy_node
from graphport.ops.lengths import joined
from graphport.readers.resizing import bodies, indexing, products  # noqa: F401 (they register their ways)
from graphport.readers.resizing.places import ADDED, Batch, Batched, Blocked, Item, Place, Stopped, shared
from graphport.readers.resizing.targets import reshaped
from graphport.readers.resizing.ways import RECURRENT, WAYS, Way

#: They slide along an axis, which is then a length.
_SLIDING = traits.kinds("AveragePool Conv ConvTranspose DFT LpPool MaxPool STFT") | set(RECURRENT)


class _BatchRoute(NamedTuple):
    """A way through a node, and where that needs the batch in each operand."""

    #: How many operands are copied for it, and how many get another shape.
    copies: int
    moves: int
    way: Way
    places: list[Place | None]
    outer: Size


class Carrier:
    """With `is_certain` off, the axis may be no batch at all, so a node that works along it stops the carrier."""

    def __init__(self, batch: Batch, *, is_certain: bool) -> None:
        self.batch, self._is_certain = batch, is_certain
        self.made: dict[Value, Item] = {}
        #: The nodes that run once for each sample.
        self.looped: dict[Node, None] = {}

    def __getitem__(self, value: Value) -> Item:
        return self.made.get(value, value)

    def run(self, graph: Graph) -> list[Item]:
        """The graph's outputs. Its inputs are in `made` already."""
        for node in own_nodes(graph):
            try:
                results = self._node(node)
            except Blocked as blocked:
                raise Stopped(node, str(blocked)) from None
            except NotKnown as error:
                raise Stopped(node, f"cannot be followed, since {error}") from None
            for old, result in zip(node.outputs, results, strict=True):
                self.made[old] = result
                new = result.value if isinstance(result, Batched) else result
                if new.node and not new.name:
                    new.name, new.notes = old.name, old.notes
                    new.node.name, new.node.origin = new.node.name or node.name, node.origin
        return [self[value] for value in graph.outputs]

    def at(self, item: Item, place: Place) -> Value:
        if not isinstance(item, Batched):
            return self.batch.spread(item, place)
        if item.place != place and self.batch.old > 1:
            raise Blocked("joins tensors that hold the samples on different axes")
        return self.batch.moved(item, place)

    def _node(self, node: Node) -> Sequence[Item]:
        read = [*node.given, *(value for graph in node.subgraphs for value in captures(graph))]
        batched = [item for value in read if isinstance(item := self[value], Batched)]
        if not batched:
            if not node.domain and traits.has_effects(node):
                raise Blocked("would draw the same random numbers for every sample")
            return copy_node(node, {value: shared(self[value]) for value in read}, same_shapes=True).outputs
        if node.kind in ("Shape", "Size"):
            return [self._measured(node, batched[0])]
        if node.kind == "CastLike" and isinstance(self[node.input(1)], Batched):
            (cast,) = rebuild(node, node.input(0), constant(0, node.input(1).dtype))  # only its type is read
            assert cast.node is not None
            return self._node(cast.node)
        if node.kind in ("Flatten", "Reshape") and [item.source for item in batched] == node.given[:1]:
            target = node.optional(1)
            return [reshaped(self.batch, node, batched[0], target and shared(self[target]))]
        if results := self._through_bodies(node) or self._by_a_way(node, batched):
            return results
        if node.kind not in WAYS and not traits.is_pure(node):
            raise Blocked("is not known to treat each sample by itself")
        if self.batch.old > 1 or not self._is_certain:
            raise Blocked("is not known to keep the samples apart")
        self.looped[node] = None
        return bodies.one_by_one(self, node, read)

    def _measured(self, node: Node, x: Batched) -> Value:
        if node.output.constant is not None:
            return constant(node.output.constant)
        shape = joined(*self.batch.source_lengths(x)[node.attr("start") : node.attr("end")])
        return shape if node.kind == "Shape" else op("ReduceProd", shape, keepdims=0)

    def _through_bodies(self, node: Node) -> list[Item]:
        """If all samples take the same path."""
        steering = node.inputs[: 2 if node.kind == "Loop" else 1]
        if node.kind not in ("If", "Loop") or any(v and isinstance(self[v], Batched) for v in steering):
            return []
        looped = dict(self.looped)
        try:
            return (bodies.through_branches if node.kind == "If" else bodies.through_loop)(self, node)
        except (Stopped, Blocked, NotKnown):
            if self.batch.old > 1 or not self._is_certain:
                raise
            self.looped = looped
            return []

    def _by_a_way(self, node: Node, batched: list[Batched]) -> list[Item]:
        ways: list[Way] = []
        with suppress(NotKnown):  # the ways that were found until then hold
            ways.extend(WAYS[node.kind](node) if node.kind in WAYS else ())
        plans = [plan for way in ways for plan in self._plans(node, way)]
        is_sure = all(item.is_sure for item in batched)
        if self.batch.old > 1 or (is_sure and (not self._is_certain or node.kind in RECURRENT)):
            plans = [plan for plan in plans if not plan.moves]
            if ways and not plans:
                raise Stopped(node, "combines the entries of that axis", is_length=node.kind in _SLIDING)
        if not plans:
            return []
        plan = min(plans, key=lambda plan: (plan.copies, plan.moves))
        operands = [
            value and (shared(self[value]) if place is None else self.at(self[value], place))
            for value, place in zip(node.inputs, plan.places, strict=True)
        ]
        results = plan.way.build(*operands) if plan.way.build else rebuild(node, *operands)
        is_sure = (is_sure and not plan.moves) or node.kind in RECURRENT
        return [
            self.batch.batched(old, new, Place(axis, plan.outer), is_sure=is_sure)
            for old, new, axis in zip(node.outputs, results, plan.way.outputs, strict=True)
        ]

    def _plans(self, node: Node, way: Way) -> Iterator[_BatchRoute]:
        """One for each position within the way's axis that an operand has, or gets by a Reshape alone."""
        axes = [*way.inputs, *[None] * len(node.inputs)][: len(node.inputs)]
        items = [value and self[value] for value in node.inputs]
        held = [(item, axis) for item, axis in zip(items, axes, strict=True) if isinstance(item, Batched)]
        if any(axis is None for _, axis in held):
            return
        outers = [item.place.outer for item, axis in held if item.place.axis == axis]
        for item, axis in held:
            near = self.batch.places_at(item.source.shape, item.place.offset(item.source.shape))
            outers += [place.outer for place in near if place.axis == axis]
        shapes = [(item.source.shape, axis) for item, axis in held if axis is not None and axis != ADDED]
        for outer in dict.fromkeys([*outers, 1]):
            if all(self.batch.inner(shape, Place(axis, outer)) is not None for shape, axis in shapes):
                yield _planned(way, items, axes, outer)


def _planned(way: Way, items: Sequence[Item | None], axes: Sequence[int | None], outer: Size) -> _BatchRoute:
    places: list[Place | None] = []
    copies = moves = 0
    for index, (item, axis) in enumerate(zip(items, axes, strict=True)):
        place = None if item is None or axis is None else Place(axis, outer)
        if place and isinstance(item, Batched):
            moves += place != item.place
            copies += place.offset(item.source.shape) != item.place.offset(item.source.shape)
        elif place and isinstance(item, Value):
            if index in way.broadcast and (place.axis == ADDED or item.shape[place.axis] == 1):
                place = None
            copies += place is not None
        places.append(place)
    return _BatchRoute(copies, moves, way, places, outer)
