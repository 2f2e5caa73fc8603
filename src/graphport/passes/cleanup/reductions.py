"""Reductions and what stands next to them."""

import math

from graphport.graph import Node
from graphport.ops import op, rebuild, traits
from graphport.ops.matching import both_orders, fits_within, scalar_of
from graphport.ops.parameters import reduced_axes
from graphport.rewrite import NO_MATCH, Outcome, rule

#: A float32 reciprocal of a count is this near to the true one.
RECIPROCAL_ERROR = 1e-7


@rule(*traits.RESHAPES, exact=True)
def choose_kept_axes(node: Node) -> Outcome:
    """A reduction whose folded axes are then dropped, or put back = the reduction with the other `keepdims`"""
    reduction = node.input(0).made_by(*traits.REDUCTIONS, "ArgMax", "ArgMin")
    if reduction is None:
        return NO_MATCH
    (other,) = rebuild(reduction, keepdims=1 - reduction.attr("keepdims"))
    return other if other.shape == node.output.shape else NO_MATCH


@rule("Mul", "Div", exact=False)
def mean_for_scaled_sum(node: Node) -> Outcome:
    """ReduceSum(x) / n = ReduceMean(x), where n elements are summed"""
    for total, other in both_orders(node) if node.kind == "Mul" else [node.given]:
        reduction, number = total.made_by("ReduceSum"), scalar_of(other)
        if reduction and number and total.dtype.kind == "f" and fits_within(other, total):
            x, axes = reduction.input(0), reduced_axes(reduction)
            count = math.prod(x.size(axis) for axis in axes)
            ratio = count * number if node.kind == "Mul" else count / number
            if axes and abs(ratio - 1) < RECIPROCAL_ERROR:
                return op("ReduceMean", x, axes, keepdims=reduction.attr("keepdims"))
    return NO_MATCH


@rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", exact=False)
def merge_reductions(outer: Node) -> Outcome:
    """A sum of sums, a mean of means or an extreme of extremes = one reduction over all their axes"""
    inner = outer.input(0).made_by(outer.kind)
    if inner is None or inner.attr("keepdims") != outer.attr("keepdims") or outer.output.dtype.kind != "f":
        return NO_MATCH
    x, first = inner.input(0), reduced_axes(inner)
    left = [axis for axis in range(x.rank) if inner.attr("keepdims") or axis not in first]
    axes = sorted({*first, *(left[axis] for axis in reduced_axes(outer))})
    return op(outer.kind, x, axes, keepdims=outer.attr("keepdims")) if axes else NO_MATCH
