"""Carrying a batch through If and Loop, and running a node in a loop over the samples where nothing else is known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphport.graph import Node, Value, sizes
from graphport.ops import branch, cast, constant, loop, op
from graphport.ops.control import copy_node
from graphport.ops.lengths import joined, scalar, zeros
from graphport.readers.resizing.places import (
    STACKED,
    Batched,
    Blocked,
    Item,
    Place,
    Stopped,
    measured,
    shared,
)

if TYPE_CHECKING:
    from graphport.readers.resizing.carrying import Carrier

Places = list[Place | None]


class _Unsettled(Exception):
    """A state of a loop turned out to depend on the samples, so its body has to be traced again."""

    def __init__(self, places: Places) -> None:
        self.places = places


def through_branches(carrier: Carrier, node: Node) -> list[Item]:
    then, otherwise = node.attr("then_branch"), node.attr("else_branch")
    pairs = zip(_places(carrier.run(then)), _places(carrier.run(otherwise)), strict=True)
    places = [a or b for a, b in pairs]
    results = branch(
        shared(carrier[node.input(0)]),
        lambda: _placed(carrier, carrier.run(then), places),
        lambda: _placed(carrier, carrier.run(otherwise), places),
    )
    return _items(carrier, node.outputs, results, places)


def through_loop(carrier: Carrier, node: Node) -> list[Item]:
    """A state is shared until a step makes it depend on a sample."""
    states = [carrier[value] for value in node.inputs[2:] if value]
    places = _places(states)
    while True:
        try:
            return _loop(carrier, node, states, places)
        except _Unsettled as unsettled:
            places = unsettled.places
        except Stopped as stopped:
            stopped.is_length |= stopped.node.kind == "Gather"  # it takes a step at a time
            likely = [place or _room_in(state, carrier) for place, state in zip(places, states, strict=True)]
            if likely == places or stopped.is_length:
                raise
            places = likely


def _room_in(state: Item, carrier: Carrier) -> Place | None:
    """A first state for several samples meets them before the step ends, so its batch has to be told by its size."""
    shape = shared(state).facts.shape or ()
    has_room = carrier.batch.old > 1 and len(shape) > 1 and carrier.batch.old in shape
    return Place(shape.index(carrier.batch.old)) if has_room else None


def _loop(carrier: Carrier, node: Node, states: list[Item], places: Places) -> list[Item]:
    graph, count = node.attr("body"), len(states)
    stacked: Places = []

    def body(*arguments: Value) -> list[Value]:
        items = _items(carrier, graph.inputs, arguments, [None, None, *places])
        carrier.made.update(zip(graph.inputs, items, strict=True))
        condition, *results = carrier.run(graph)
        if isinstance(condition, Batched):
            raise Blocked("runs for another number of steps on each sample")
        found = _places(results)
        if (needed := [a or b for a, b in zip(places, found[:count], strict=True)]) != places:
            raise _Unsettled(needed)
        stacked[:] = found[count:]
        return [condition, *_placed(carrier, results, places + stacked)]

    trips, condition = (value and shared(carrier[value]) for value in node.inputs[:2])
    results = list(loop(trips, condition, _placed(carrier, states, places), body))
    for at, place in enumerate(stacked):  # the steps come ahead of everything
        if place:
            results[count + at] = _with_its_sizes(
                carrier, results[count + at], node.outputs[count + at], place
            )
        if place == STACKED:
            rows = results[count + at]
            results[count + at] = op("Transpose", rows, perm=[1, 0, *range(2, rows.rank)])
        elif place:
            stacked[at] = place._replace(axis=place.axis + 1)
    return _items(carrier, node.outputs, results, places + stacked)


def _with_its_sizes(carrier: Carrier, rows: Value, source: Value, place: Place) -> Value:
    """ONNX Runtime gives what a loop stacks in zero steps a 0 for each symbolic size, and so for the batch too."""
    steps, *step = source.shape
    fixed = [joined(size) for size in step if isinstance(size, int)]
    if isinstance(carrier.batch.new, int) or len(fixed) < len(step):
        return rows

    def empty() -> list[Value]:
        return [zeros(joined(0, *carrier.batch.lengths_at(fixed, place)), rows)]

    if sizes.is_vague(steps):  # a Reshape would be dropped as idle
        return branch(scalar(cast(measured(rows, 0), bool)), lambda: [op("Identity", rows)], empty)[0]
    return empty()[0] if steps == 0 else rows


def one_by_one(carrier: Carrier, node: Node, read: Sequence[Value]) -> list[Item]:
    """The last resort, which is right for any operator whose results have one shape for all samples."""
    given = {size for value in read for size in value.facts.shape or ()}
    for value in node.outputs:
        if value.facts.shape is None or any(sizes.is_vague(n) and n not in given for n in value.shape):
            raise Blocked("has a result whose shape may differ from sample to sample")
    items = {value: carrier[value] for value in read}
    stacks = {old: carrier.at(item, STACKED) for old, item in items.items() if isinstance(item, Batched)}

    def body(step: Value, condition: Value) -> list[Value]:
        rows = {
            old: op("Gather", stacks[old], step, axis=0) if old in stacks else shared(item)
            for old, item in items.items()
        }
        return [condition, *copy_node(node, rows, same_shapes=True).outputs]

    results = loop(scalar(carrier.batch.length), constant(True), [], body)
    return _items(carrier, node.outputs, results, [STACKED] * len(results))


def _places(items: Sequence[Item]) -> Places:
    return [item.place if isinstance(item, Batched) else None for item in items]


def _placed(carrier: Carrier, items: Sequence[Item], places: Places) -> list[Value]:
    return [carrier.at(item, at) if at else shared(item) for item, at in zip(items, places, strict=True)]


def _items(carrier: Carrier, sources: Sequence[Value], values: Sequence[Value], places: Places) -> list[Item]:
    rows = zip(sources, values, places, strict=True)
    return [carrier.batch.batched(old, new, place) if place else new for old, new, place in rows]
