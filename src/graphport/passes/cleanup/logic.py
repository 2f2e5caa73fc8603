"""Pairs of elementwise operators that one can do."""

import math

from graphport.graph import Node, Value
from graphport.ops import cast, op, rebuild
from graphport.ops.matching import both_orders, fits_within, scalar_of
from graphport.rewrite import NO_MATCH, Context, Outcome, rule

OPPOSITES = {
    "Less": "GreaterOrEqual",
    "LessOrEqual": "Greater",
    "Greater": "LessOrEqual",
    "GreaterOrEqual": "Less",
}


@rule("Neg", "Not", exact=True)
def cancel_negations(outer: Node) -> Outcome:
    """Neg(Neg(x)) = x, and Not(Not(x)) = x"""
    inner = outer.input(0).made_by(outer.kind)
    return inner.input(0) if inner else NO_MATCH


@rule("Not", exact=True)
def invert_comparison(node: Node) -> Outcome:
    """Not(a < b) = a >= b, for integers, which have no NaN"""
    comparison = node.input(0).made_by(*OPPOSITES)
    if comparison is None or comparison.input(0).dtype.kind not in "iu":
        return NO_MATCH
    return op(OPPOSITES[comparison.kind], *comparison.inputs)


@rule("Where", exact=True, ties=True)
def swap_negated_where(node: Node) -> Outcome:
    """Where(Not(c), a, b) = Where(c, b, a)"""
    negation = node.input(0).made_by("Not")
    return op("Where", negation.input(0), node.input(2), node.input(1)) if negation else NO_MATCH


@rule("Add", "Sub", exact=True)
def absorb_negation(node: Node) -> Outcome:
    """a + Neg(b) = a - b, and a - Neg(b) = a + b"""
    for a, b in both_orders(node) if node.kind == "Add" else [node.given]:
        if negation := b.made_by("Neg"):
            return op("Sub" if node.kind == "Add" else "Add", a, negation.input(0))
    return NO_MATCH


@rule("Mul", exact=False)
def divide_for_reciprocal(node: Node) -> Outcome:
    """a * Reciprocal(b) = a / b, where that is no more divisions"""
    for a, b in both_orders(node):
        if (reciprocal := b.made_by("Reciprocal")) and b.shape == node.output.shape:
            return op("Div", a, reciprocal.input(0))
    return NO_MATCH


@rule("Sum", "CastLike", exact=True, ties=True)
def prefer_plain_operator(node: Node) -> Outcome:
    """Sum(a, b) = a + b, and CastLike(x, y) = Cast(x): the forms that other rules and most runtimes know"""
    if node.kind == "Sum":
        return op("Add", *node.inputs) if len(node.inputs) == 2 else NO_MATCH
    return NO_MATCH if node.attributes else cast(node.input(0), node.input(1).dtype)


@rule("Relu", "Clip", "Max", "Min", exact=True)
def merge_clamps(outer: Node) -> Outcome:
    """Relu, Clip, and Max or Min with a number, one after the other = one Clip or Relu"""
    second = bounds_of(outer)
    if second is None:
        return NO_MATCH
    x, low, high = second
    if first := x.node and bounds_of(x.node):
        x, inner_low, inner_high = first
        low, high = (min(max(bound, low), high) for bound in (inner_low, inner_high))
    elif (low, high) != (-math.inf, math.inf):
        return NO_MATCH
    if (low, high) == (-math.inf, math.inf):
        return x
    if (low, high) == (0, math.inf):
        return op("Relu", x)
    return op("Clip", x, low, high)


def bounds_of(node: Node) -> tuple[Value, float, float] | None:
    """The float tensor that a node clamps, and the two bounds in rising order."""
    if node.kind not in ("Relu", "Clip", "Max", "Min") or node.output.dtype.kind != "f":
        return None
    if node.kind == "Relu":
        return node.input(0), 0, math.inf
    if node.kind == "Clip":
        low = scalar_of(node.optional(1)) if node.optional(1) else -math.inf
        high = scalar_of(node.optional(2)) if node.optional(2) else math.inf
        return (node.input(0), low, high) if low is not None and high is not None and low <= high else None
    for x, other in both_orders(node):
        if (bound := scalar_of(other)) is not None and not math.isnan(bound) and fits_within(other, x):
            return (x, bound, math.inf) if node.kind == "Max" else (x, -math.inf, bound)
    return None


@rule("Gather", exact=True, ties=True)
def drop_index_wrapping(node: Node, context: Context) -> Outcome:
    """Gather(x, Where(i < 0, i + n, i)) = Gather(x, i), since Gather counts from the end itself"""
    choice = node.input(1).made_by("Where")
    if choice is None or context.opset < 11:
        return NO_MATCH
    test, total, indices = choice.input(0).made_by("Less"), choice.input(1).made_by("Add"), choice.input(2)
    if not (test and total) or test.input(0) is not indices or scalar_of(test.input(1)) != 0:
        return NO_MATCH
    length = node.input(0).size(node.attr("axis"))
    wraps = any(a is indices and scalar_of(b) == length for a, b in both_orders(total))
    return (
        rebuild(node, node.input(0), indices) if wraps and indices.shape == choice.output.shape else NO_MATCH
    )
