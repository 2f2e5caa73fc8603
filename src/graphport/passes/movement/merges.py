"""The plain merges of neighbours. They need no pass, and little knowledge of shapes."""

from graphport.graph import Node
from graphport.ops import rebuild, traits, transpose
from graphport.ops.parameters import permutation
from graphport.passes.movement.decomposition import (
    BLOCK_OPERATORS,
    KINDS,
    Latitude,
    decompose,
    nonzero_sizes,
    step_of,
)
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule(*KINDS, exact=True)
def drop_idle_movement(node: Node) -> Outcome:
    """Reshape(x) = x, and Transpose(x) = x, where the shape and the order of the elements stay"""
    if node.kind == "Transpose" and permutation(node).is_identity:
        return node.input(0)
    if node.input(0).shape != node.output.shape:
        return NO_MATCH
    step = step_of(node)
    return node.input(0) if step and step.movement.is_identity else NO_MATCH


@rule(*BLOCK_OPERATORS, exact=True)
def cancel_block_operators(outer: Node) -> Outcome:
    """DepthToSpace(SpaceToDepth(x)) = x, and the other way round, with the same blocks"""
    inner = outer.input(0).made_by(*BLOCK_OPERATORS)
    if inner is None:
        return NO_MATCH
    first, second = step_of(inner), step_of(outer)
    return inner.input(0) if first and second and first.movement.inverse == second.movement else NO_MATCH


@rule("Transpose", exact=True, ties=True)
def merge_transposes(outer: Node) -> Outcome:
    """Transpose(Transpose(x, p), q) = Transpose(x, p then q)"""
    inner = outer.input(0).made_by("Transpose")
    if inner is None:
        return NO_MATCH
    if outer.attr("perm") is None and inner.attr("perm") is None:  # both reverse the axes, however many
        return inner.input(0)
    return transpose(inner.input(0), permutation(inner).then(permutation(outer)))


@rule(*traits.RESHAPES, exact=True, ties=True)
def merge_reshapes(outer: Node) -> Outcome:
    """Reshape(Reshape(x, s), t) = Reshape(x, t), and likewise for Flatten, Squeeze and Unsqueeze"""
    inner = outer.input(0).made_by(*traits.RESHAPES)
    if inner is None:
        return NO_MATCH
    x, first, second = inner.input(0), step_of(inner), step_of(outer)
    if first and second:
        computed = second if outer.kind == "Reshape" and second.is_computed else None
        latitude = Latitude(nonzero=nonzero_sizes([first, second]), computed=computed)
        steps = decompose(first.movement._replace(target=second.movement.target), latitude)
        if steps is not None and len(steps) < 2:
            return steps[0].apply(x) if steps else x
    if outer.kind == "Reshape" and (outer.attr("allowzero") or 0 not in outer.input(1).ints):
        return rebuild(outer, x, outer.input(1))
    return NO_MATCH
