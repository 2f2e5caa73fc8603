"""Scales and offsets move past operators that join tensors."""

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import op, rebuild
from graphport.ops.parameters import axis_of
from graphport.ops.qonnx.ranges import range_of
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.linear import (
    FACTORS,
    OFFSETS,
    linear_at,
    maker,
    scaled,
    shifted,
)

#: Two factors count as multiples of a common one if neither multiple is larger than this.
MAX_MULTIPLE = 256
#: They were rounded to float32 one by one, so their ratio may be off by this much.
RATIO_TOLERANCE = 2.0**-23
#: A factor this much smaller than the other, as a dead channel has, would blow the sum up if it moved.
MAX_RATIO = 2.0**24


def _terms(node: Node, kinds: tuple[str, ...]) -> list[tuple[Value, Array]] | None:
    """Each operand without its factor or offset, and that; `None` unless some operand has one."""
    if node.kind != "Concat" and any(value.constant is not None for value in node.given):
        return None
    found = [linear_at(value, kinds) for value in node.given]
    neutral = np.array(1.0 if kinds == FACTORS else 0.0)
    pairs = zip(found, node.given, strict=True)
    return [(one.x, one.amount) if one else (value, neutral) for one, value in pairs] if any(found) else None


@rule("Add", "Sub", exact=False, checks_cost=False)
def move_offsets_past_sum(node: Node) -> Outcome:
    """(x + a) + (y + b) = (x + y) + (a + b)"""
    if not (terms := _terms(node, OFFSETS)):
        return NO_MATCH
    (x, a), (y, b) = terms
    return shifted(rebuild(node, x, y)[0], a + b if node.kind == "Add" else a - b)


@rule("Add", "Sub", exact=False, checks_cost=False)
def move_factors_past_sum(node: Node) -> Outcome:
    """x * a + y * a = (x + y) * a"""
    if not (terms := _terms(node, FACTORS)):
        return NO_MATCH
    (x, a), (y, b) = terms
    if x is y:
        return scaled(x, a + b if node.kind == "Add" else a - b)
    return scaled(rebuild(node, x, y)[0], a) if (a == b).all() else NO_MATCH


@rule("Add", "Sub", exact=False, checks_cost=False)
def move_common_factor_past_sum(node: Node) -> Outcome:
    """x * (m g) + y * (n g) = (x * m + y * n) * g, for integers x and y and small whole m and n"""
    if not (terms := _terms(node, FACTORS)):
        return NO_MATCH
    (x, a), (y, b) = terms
    if not (range_of(x).integer and range_of(y).integer):
        return Decline("the scales of its operands differ, and not both are integers without them")
    if range_of(node.output).integer:
        return Decline("the scales of its operands differ by this whole factor")
    with np.errstate(all="ignore"):
        ratio = np.asarray(a / np.abs(b))
        n = _denominators(ratio)
    if not n.all():
        return Decline(f"the scales of its operands are not in a ratio of whole numbers up to {MAX_MULTIPLE}")
    return scaled(rebuild(node, scaled(x, np.rint(ratio * n)), scaled(y, n * np.sign(b)))[0], np.abs(b) / n)


def _denominators(ratio: Array) -> Array:
    """For each element the least n that makes it m / n, with small whole m and n; or 0."""
    found = np.zeros(ratio.shape)
    for n in range(MAX_MULTIPLE, 0, -1):
        m = np.rint(ratio * n)
        found[(np.abs(m - ratio * n) <= RATIO_TOLERANCE * np.abs(m)) & (np.abs(m) <= MAX_MULTIPLE)] = n
    return found


@rule("Add", "Sub", exact=False, checks_cost=False)
def move_one_factor_past_sum(node: Node) -> Outcome:
    """x * a + y * b = (x * (a / b) + y) * b, for b > 0: one float Mul stays in place of two"""
    terms = _terms(node, FACTORS)
    if not terms or any((factor == 1).all() for _, factor in terms) or range_of(node.output).integer:
        return NO_MATCH
    for _, kept in reversed(terms):
        if (kept > 0).all() and all((np.abs(factor) <= kept * MAX_RATIO).all() for _, factor in terms):
            return scaled(rebuild(node, *(scaled(x, factor / kept) for x, factor in terms))[0], kept)
    return NO_MATCH


@rule("Mul", exact=False, checks_cost=False)
def move_factors_past_product(node: Node) -> Outcome:
    """(x * a) * (y * b) = (x * y) * (a * b)"""
    if not (terms := _terms(node, FACTORS)):
        return NO_MATCH
    (x, a), (y, b) = terms
    return scaled(rebuild(node, x, y)[0], a * b)


@rule("Concat", exact=False, checks_cost=False)
def move_linear_past_concat(node: Node) -> Outcome:
    """Concat(x * a, y * b) = Concat(x, y) * Concat(a, b), and so for offsets"""
    for kinds, apply in ((OFFSETS, shifted), (FACTORS, scaled)):
        if terms := _terms(node, kinds):
            joined = _joined(terms, axis_of(node), node.output.rank)
            return apply(rebuild(node, *(x for x, _ in terms))[0], joined)
    return NO_MATCH


def _joined(terms: list[tuple[Value, Array]], axis: int, rank: int) -> Array:
    first = terms[0][1]
    if all(array.size == 1 and array == first.flat[0] for _, array in terms):
        return first
    arrays = [array if array.ndim else array.reshape((1,) * rank) for _, array in terms]
    shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    shapes = [(*shape[:axis], x.size(axis), *shape[axis + 1 :]) for x, _ in terms]
    return np.concatenate(list(map(np.broadcast_to, arrays, shapes)), axis)


@rule("Concat", exact=True, checks_cost=False)
def move_relu_past_concat(node: Node) -> Outcome:
    """Concat(Relu(x), y) = Relu(Concat(x, y)), for y >= 0"""
    relus = [maker(value, "Relu") for value in node.given]
    if not any(relus) or any(range_of(value).low < 0 for value in node.given):
        return NO_MATCH
    inputs = [relu.input(0) if relu else value for relu, value in zip(relus, node.given, strict=True)]
    return op("Relu", rebuild(node, *inputs)[0])
