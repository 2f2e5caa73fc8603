"""Reshapes that their reader can do without."""

from graphport.graph import Node
from graphport.ops import op, rebuild, traits
from graphport.ops.matching import in_rank
from graphport.ops.parameters import reduced_axes
from graphport.passes.movement.algebra import Movement
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule(*(traits.ARITHMETIC - {"PRelu"} | traits.PREDICATES | {"Where"}), exact=True)
def broadcast_without_reshape(node: Node) -> Outcome:
    """a + Unsqueeze(b, leading axes) = a + b, where a has those axes, and likewise for other operators"""
    for index, value in enumerate(node.given):
        reshape = value.made_by(*traits.RESHAPES)
        if reshape is None:
            continue
        bare, rank = reshape.input(0), node.output.rank
        operands = [*node.given[:index], bare, *node.given[index + 1 :]]
        keeps_rank = max(each.rank for each in operands) == rank
        if keeps_rank and in_rank(bare.shape, rank) == in_rank(value.shape, rank):
            return rebuild(node, *operands)
    return NO_MATCH


@rule(*traits.REDUCTIONS, exact=False)
def reduce_without_reshape(node: Node) -> Outcome:
    """Reduce(Reshape(x)) = Reduce(x), where the Reshape only regroups the axes that are folded"""
    reshape = node.input(0).made_by(*traits.RESHAPES)
    if reshape is None:
        return NO_MATCH
    x, shape, folded = reshape.input(0), reshape.output.shape, reduced_axes(node)
    back = Movement.reshape(shape, x.shape)
    kept = {back.axis(axis) for axis, size in enumerate(shape) if axis not in folded and size != 1}
    if None in kept or not folded:
        return NO_MATCH
    # Leading axes of size 1, such as a batch, may have to stay.
    for first in range(x.rank):
        axes = [axis for axis in range(first, x.rank) if axis not in kept]
        for keepdims in (0, 1) if axes else ():
            if (result := op(node.kind, x, axes, keepdims=keepdims)).shape == node.output.shape:
                return result
        if x.shape[first] != 1:
            break
    return NO_MATCH
