"""Runs of scales and offsets collapse to at most a Mul and an Add, or to one BatchNormalization."""

from functools import reduce

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import op
from graphport.ops.ranges import lines
from graphport.passes.affine.maps import AffineMap, affine_of, narrowed
from graphport.rewrite import NO_MATCH, Outcome, rule


def last_maps(value: Value, length: int) -> AffineMap | None:
    """The last `length` maps that lead to `value`, as one."""
    values = [value]
    while len(values) <= length:  # the operators first, since most runs end before any constant is read
        node = values[-1].made_by(*lines.KINDS)
        varying = [operand for operand in node.given if operand.constant is None] if node else []
        if len(varying) != 1:
            return None
        values += varying
    steps = [step for value in values[:-1] if (step := affine_of(value))]
    return reduce(AffineMap.after, steps) if len(steps) == length else None


@rule(*lines.KINDS, exact=False)
def collapse_affine_pair(node: Node) -> Outcome:
    """(x * a) * b = x * (a b), and (x + a) + b = x + (a + b); a BatchNormalization takes in the map before it"""
    both = last_maps(node.output, 2)
    if both is None:
        return NO_MATCH
    if node.kind == "BatchNormalization":
        return as_batch_norm(both) or NO_MATCH
    return NO_MATCH if both.scales and both.shifts else both.build()


@rule(*lines.KINDS, exact=False)
def collapse_affine_run(node: Node) -> Outcome:
    """Three scales and offsets in a row = x * s + t"""
    total = last_maps(node.output, 3)
    return total.build() if total else NO_MATCH


@rule("MatMul", exact=False)
def merge_operand_scales(node: Node) -> Outcome:
    """(a * s) @ (b * t) = (a * (s t)) @ b, for numbers s and t"""
    left, right = (affine_of(value) for value in node.given)
    if not (left and right) or left.shifts or right.shifts or left.scale.size * right.scale.size != 1:
        return NO_MATCH
    return op(
        "MatMul", AffineMap(left.x, (left.scale * right.scale).reshape(()), np.zeros(())).build(), right.x
    )


def as_batch_norm(affine: AffineMap) -> Value | None:
    if (vectors := affine.along(1)) is None:
        return None
    scale, shift = (narrowed(np.array(vector), affine.x.dtype) for vector in vectors)
    return op(
        "BatchNormalization", affine.x, scale, shift, np.zeros_like(scale), np.ones_like(scale), epsilon=0.0
    )
