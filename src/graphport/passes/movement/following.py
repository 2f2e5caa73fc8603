"""How an operator does its work on rearranged data.

The answer comes from the operator's description in `ops/layout`. A movement may split and merge the axes that
the operator treats alike, so a MatMul does not care how its rows are grouped. To the description it then looks
like a layout in which those axes are gone, and new ones stand in their place.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphport.graph import Node, NotKnown, Shape, Value
from graphport.ops import traits
from graphport.ops.layout import Axes, Order, regrouping_of
from graphport.ops.layout.layouts import UNIT
from graphport.ops.matching import in_rank
from graphport.ops.parameters import axis_of
from graphport.passes.movement.algebra import Movement
from graphport.passes.movement.routes import COMMON_RANK
from graphport.passes.movement.trees import Frame, Want


class Move(NamedTuple):
    """New nodes in the place of `nodes`. `build` takes `reads` and gives `makes`, each in its frame."""

    nodes: tuple[Node, ...]
    reads: tuple[Want, ...]
    makes: tuple[Want, ...]
    build: Callable[..., Sequence[Value]]
    #: How many more nodes that takes.
    added: int = 0


class _Lost(Exception):
    """The movement mixes an axis that the operator needs whole."""


def follow(node: Node, frame: Movement) -> Move | None:
    """`node` at work in `frame`, which is that of one of its operands or results.

    It is not given a rank that accelerators cannot take, unless it has one already.
    """
    rank = len(frame.source)
    if not 0 < len(frame.target) <= max(rank, COMMON_RANK) or not rank:
        return None
    if (axes := regrouping_of(node, rank)) is None:
        return None
    ports = [port for port, labels in enumerate(axes.inputs) if labels is not None and node.optional(port)]
    try:
        order = _order(node, axes, frame)
        if (change := axes.change_for(order)) is None or change.parameter_nodes(node.inputs):
            return None
        reads = tuple([(node.input(port), _frame_of(node.input(port).shape, frame)) for port in ports])
        if axes.reduced:
            makes: tuple[Want, ...] = (
                (node.output, _reduced(axes, frame)._replace(source=node.output.shape)),
            )
        else:
            makes = tuple([(value, _frame_of(value.shape, frame)) for value in node.outputs])
    except (_Lost, NotKnown):
        return None

    def build(*moved: Value) -> Sequence[Value]:
        operands = dict(enumerate(node.inputs)) | dict(zip(ports, moved, strict=True))
        return change.apply(node, list(operands.values()))

    return Move((node,), reads, makes, build, change.added_nodes)


def _order(node: Node, axes: Axes, frame: Movement) -> Order:
    """The label of each new axis. Kernels sum fastest along the last axes, so a sum that is there stays there."""
    labels, last = [UNIT] * len(frame.target), len(frame.source) - 1
    for axis in range(last + 1) if not axes.pointwise else ():
        if (place := frame.axis(axis)) is not None:
            labels[place] = axis
        elif axis not in axes.carried:
            raise _Lost
    if node.kind in traits.SOFTMAXES and axis_of(node) == last != labels[-1]:
        raise _Lost
    if axes.reduced:
        kept = _reduced(axes, frame).target
        places = [place for place, size in enumerate(frame.target) if size != kept[place]]
        if not places or _is_innermost(axes.reduced, frame.source) > _is_innermost(places, frame.target):
            raise _Lost
        labels = [axes.reduced[0] if place in places else UNIT for place in range(len(labels))]
    return Order(labels)


def _frame_of(shape: Shape, frame: Movement) -> Frame:
    if shape == frame.source:
        return frame
    rank = len(frame.source)
    if (resized := frame.resized(in_rank(shape, rank))) is None:
        raise _Lost
    still_broadcasts = len(shape) < rank and in_rank(shape, len(frame.target)) == resized.target
    return None if still_broadcasts and not resized.blocks else resized._replace(source=shape)


def _reduced(axes: Axes, frame: Movement) -> Movement:
    """The frame of a reduction's result. The reduced axes are kept as ones, wherever they end up."""
    kept = frame.resized(tuple(1 if axis in axes.reduced else size for axis, size in enumerate(frame.source)))
    if kept is None:
        raise _Lost
    return kept


def _is_innermost(axes: Sequence[int], shape: Shape) -> bool:
    return all(size == 1 for axis, size in enumerate(shape) if axis > min(axes) and axis not in axes)
