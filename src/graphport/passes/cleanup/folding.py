"""Computing at conversion time what does not depend on the inputs."""

import math

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import constant, inline, traits
from graphport.ops.evaluation import evaluate
from graphport.rewrite import ANY, NO_MATCH, Context, Decline, Outcome, rule


@rule(ANY, exact=True)
def fold_constants(node: Node, context: Context) -> Outcome:
    """An operator on constants, or with no elements to compute, = its result, within the byte budget"""
    if all(0 in (value.facts.shape or ()) and value.is_static for value in node.outputs) and traits.is_pure(
        node
    ):
        return [constant(np.zeros(value.static_shape, value.dtype)) for value in node.outputs]
    return folded(node, context.edit_bytes)


def folded(node: Node, most_growth: int | None = None) -> Outcome:
    """The node's outputs as stored constants, if known and at most `most_growth` bytes larger than its inputs."""
    if node.output.constant is not None and all(value.constant is not None for value in node.outputs):
        return [_stored_for(value, value.array) for value in node.outputs]
    if node.kind in traits.QUANTIZERS or not all(
        value is None or value.constant is not None for value in node.inputs
    ):
        return NO_MATCH
    if most_growth is not None:
        growth = sum(map(_most_bytes, node.outputs)) - sum(value.array.nbytes for value in node.given)
        if growth > most_growth:
            return Decline(f"it would add {growth:,} bytes of constants")
    arrays = evaluate(node)
    return NO_MATCH if arrays is None else list(map(_stored_for, node.outputs, arrays))


def _stored_for(value: Value, array: Array) -> Value:
    """QONNX's executor rounds a tensor that is annotated as an integer."""
    if value.notes and array.dtype.kind == "f":
        from graphport.ops.qonnx.datatypes import promised

        array = np.round(array) if promised(value) else array
    return constant(array)


def _most_bytes(value: Value) -> int:
    """A size that depends on the data, as NonZero's does, is left for the editor's cost check."""
    return math.prod(value.static_shape) * value.dtype.itemsize if value.is_static else 0


@rule("If", exact=True)
def inline_constant_if(node: Node) -> Outcome:
    """If(true, a, b) = a, and If(false, a, b) = b"""
    condition = node.input(0).array
    if condition.size != 1:
        return NO_MATCH
    return inline(node.attr("then_branch" if condition.item() else "else_branch"))


@rule("Loop", exact=True)
def drop_loop_without_steps(node: Node) -> Outcome:
    """A Loop of zero steps = its first states"""
    trips, states = node.optional(0), node.inputs[2:]
    if trips is None or len(states) < len(node.outputs) or trips.ints[0] > 0:
        return NO_MATCH
    return states
