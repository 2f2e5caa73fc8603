"""Tensors that cross into or out of a subgraph. All the values that stand for one must share a layout."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphport.graph import Graph, Node, Value
from graphport.ops.layout.followers import Follower, Pinned, Spelling
from graphport.ops.layout.labels import Axes, Labelled

#: Where a value is read: by a node as an input, or by a graph as an output.
Slot = tuple[Node | Graph, int]


class Crossing(NamedTuple):
    """The slots that read a tensor on one side of a border, and the values that it is on the other."""

    slots: Sequence[Slot]
    outputs: Sequence[Value]
    #: An axis that counts the steps, which only the values outside of the loop have.
    steps_axis: int | None = None

    @property
    def inputs(self) -> list[Value]:
        return [owner.input(i) if isinstance(owner, Node) else owner.outputs[i] for owner, i in self.slots]

    def follower(self) -> Follower:
        """Its plans have the new order of the axes as the attribute `perm`."""
        values = [*self.inputs, *self.outputs]
        if any(value.facts.shape is None for value in values):
            return Pinned()
        axes = range(max(value.rank for value in values))
        step = None if self.steps_axis is None or not axes else self.steps_axis % len(axes)
        inner = [axis for axis in axes if axis != step]
        if any(value.rank not in (len(axes), len(inner)) for value in values):
            return Pinned()
        labels = [axes if value.rank == len(axes) else inner for value in values]
        description = Axes(
            labels[: len(self.slots)],
            labels[len(self.slots) :],
            lambda order: Spelling({"perm": order}) if step is None or order[step] == step else None,
        )
        return Labelled(description, self.inputs, self.outputs)


def crossings(node: Node) -> Iterator[Crossing]:
    """What may change its layout on the way through an If, Loop or Scan."""
    if node.kind == "If":
        for index, output in enumerate(node.outputs):
            yield Crossing([(branch, index) for branch in node.subgraphs], [output])
    elif node.kind in ("Loop", "Scan"):
        yield from _loop_crossings(node, node.attr("body"))


def _loop_crossings(node: Node, body: Graph) -> Iterator[Crossing]:
    # A Loop has a counter and a condition before its states, and gives the condition back first.
    skipped_inputs, skipped_outputs = (2, 1) if node.kind == "Loop" else (0, 0)
    sequences = node.attr("num_scan_inputs") or 0
    states = len(body.inputs) - skipped_inputs - sequences
    for index, output in enumerate(node.outputs[:states]):
        slots: list[Slot] = [(node, skipped_inputs + index), (body, skipped_outputs + index)]
        yield Crossing(slots, [body.inputs[skipped_inputs + index], output])
    for index, axis in enumerate(node.attr("scan_input_axes") or [0] * sequences, start=states):
        yield Crossing([(node, index)], [body.inputs[index]], axis)
    stacked = node.outputs[states:]
    for index, axis in enumerate(node.attr("scan_output_axes") or [0] * len(stacked), start=states):
        if body.outputs[skipped_outputs + index].is_static:  # else no steps at all give a result of rank 1
            yield Crossing([(body, skipped_outputs + index)], [node.outputs[index]], axis)
