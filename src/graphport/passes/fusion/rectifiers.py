"""PRelu, which TensorFlow lacks, so that every author writes it in another way.

All forms are one line through the origin for positive x and another for negative x. So we work out
the two slopes, and need not know the form.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import op
from graphport.ops.matching import all_equal, fits_within, scalar_of
from graphport.rewrite import NO_MATCH, Outcome, rule

MAX_DEPTH = 5

#: The slopes of a node's result, above and below zero, from those of its operands.
_SLOPES: dict[str, Callable[..., tuple[Any, Any]]] = {
    "Abs": lambda a: (abs(a[0]), -abs(a[1])),
    "Add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "Max": lambda a, b: (np.maximum(a[0], b[0]), np.minimum(a[1], b[1])),
    "Min": lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])),
    "Neg": lambda a: (-a[0], -a[1]),
    "Relu": lambda a: (np.maximum(a[0], 0), np.minimum(a[1], 0)),
    "Sub": lambda a, b: (a[0] - b[0], a[1] - b[1]),
}


def _slopes(value: Value, x: Value, depth: int = MAX_DEPTH) -> tuple[Array, Array] | None:
    if value is x or (scalar_of(value) == 0 and fits_within(value, x)):
        slope = np.array(value is x, x.dtype)
        return slope, slope
    node = value.made_by("Mul", *_SLOPES)
    if node is None or depth == 0 or (node.kind in ("Max", "Min") and len(node.inputs) != 2):
        return None
    if node.kind == "Mul":
        scaled, factor = sorted(node.given, key=lambda operand: operand.constant is not None)
        inner = factor.constant is not None and fits_within(factor, x) and _slopes(scaled, x, depth - 1)
        return (inner[0] * factor.array, inner[1] * factor.array) if inner else None
    operands = []
    for operand in reversed(node.given):  # a chain of sums is deep on its left, and fails on its right
        if (slopes := _slopes(operand, x, depth - 1)) is None:
            return None
        operands.append(slopes)
    return _SLOPES[node.kind](*reversed(operands))


@rule("Add", "Sub", "Max", exact=False)
def fuse_prelu(node: Node) -> Outcome:
    """Relu(x) - a * Relu(-x), or any other way to say x above zero and a * x below = PRelu(x, a)"""
    if node.output.dtype != np.float32 or any(value.constant is not None for value in node.given):
        return NO_MATCH
    for operand in node.given:
        positive = operand.made_by("Relu", "Max")
        x = next((v for v in positive.given if v.constant is None), operand) if positive else operand
        slopes = _slopes(node.output, x)
        if (
            slopes
            and all_equal(np.asarray(slopes[0]), 1)
            and np.isfinite(below := np.asarray(slopes[1])).all()
        ):
            return op("LeakyRelu", x, alpha=below.item()) if below.size == 1 else op("PRelu", x, below)
    return NO_MATCH
