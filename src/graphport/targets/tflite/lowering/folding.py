"""Constant folding, which runs beside every lowering."""

import math

from graphport.graph import Node, Value
from graphport.ops import Operand, constant, kernels, op
from graphport.rewrite import ANY, NO_MATCH, Outcome, rule
from graphport.targets.tflite.builtins import DOMAIN

#: A fold may make this many elements, or as many as it reads.
FOLDED_ELEMENTS = 4096


@rule(ANY, exact=True, required=True)
def fold_while_lowering(node: Node) -> Outcome:
    """op(constants) = a constant, unless that is much larger"""
    if node.domain == DOMAIN:
        return NO_MATCH
    if all(value.constant is not None for value in node.outputs):
        return [constant(value.array) for value in node.outputs]
    if any(value.constant is None for value in node.given) or not all(v.is_static for v in node.outputs):
        return NO_MATCH
    shapes, arrays = [value.static_shape for value in node.outputs], [value.array for value in node.given]
    if sum(map(math.prod, shapes)) > max(FOLDED_ELEMENTS, sum(value.array.size for value in set(node.given))):
        return NO_MATCH
    results = kernels.run_kernel(node, shapes, arrays)
    return [constant(array) for array in results] if results else NO_MATCH


def computed(kind: str, /, *inputs: Operand, **attributes: object) -> Value:
    """Like `op`, but a constant at once if the inputs are."""
    value = op(kind, *inputs, **attributes)
    assert value.node is not None
    folded = fold_while_lowering(value.node)
    return (folded[0] if isinstance(folded, list) else None) or value
