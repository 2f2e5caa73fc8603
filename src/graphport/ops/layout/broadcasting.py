"""Operators that compute each element by itself. Any layout suits them."""

from collections.abc import Sequence

from graphport.graph import Node, Value
from graphport.ops import traits
from graphport.ops.layout.followers import OUTPUT, Follower, Pinned, Spelling
from graphport.ops.layout.labels import Axes, Order
from graphport.ops.layout.registry import follows
from graphport.ops.layout.targets import Target
from graphport.ops.parameters import axis_of


def aligned(operands: Sequence[Value | None], rank: int) -> list[range | None]:
    """The labels of operands that are broadcast to `rank` axes."""
    return [None if value is None else range(rank - value.rank, rank) for value in operands]


@follows(*traits.ELEMENTWISE - {"Clip"}, regroups=True)
def elementwise(node: Node, target: Target) -> Axes:
    rank = node.output.rank
    axes = range(rank)
    return Axes(aligned(node.inputs, rank), [axes], carried=axes, any_rank=True, pointwise=True)


@follows("CastLike", "DynamicQuantizeLinear")
@follows("Clip", regroups=True)
def first_operand(node: Node, target: Target) -> Axes:
    """The other operands and results are scalars, or stand for their type."""
    axes = range(node.output.rank)
    return Axes([axes], [axes], carried=axes, any_rank=True, pointwise=True)


@follows("Dropout")
def dropout(node: Node, target: Target) -> Axes | None:
    training = node.optional(2)
    if training is not None and training.array.any():
        return None
    axes = range(node.output.rank)
    return Axes([axes], [axes, axes], carried=axes, any_rank=True)


@follows("QuantizeLinear", "DequantizeLinear", regroups=True)
def quantizer(node: Node, target: Target) -> Axes | Follower:
    axes, scale = range(node.output.rank), node.input(1)
    if scale.shape in ((), (1,)):
        if node.attr("block_size"):
            return Pinned()
        return first_operand(node, target)
    axis = axis_of(node)

    def adapt(order: Order) -> Spelling:
        return Spelling({"axis": order.place(axis)})

    if node.attr("block_size"):
        return Axes([axes] * 3, [axes], adapt)
    tie = [(0, axis), (OUTPUT, axis), *((index, 0) for index in range(1, len(node.inputs)))]
    return Axes([axes], [axes], adapt, carried=set(axes) - {axis}, ties=[tie], any_rank=True)
