"""Reductions, and the operators that search or sum along an axis."""

import math
from functools import partial, reduce

import numpy as np

from graphport.graph import Facts, Node, Value
from graphport.graph.traversal import upstream
from graphport.ops import cast, op, traits
from graphport.ops.matching import fits_within, scalar_of
from graphport.ops.parameters import axis_of, reduced_axes
from graphport.passes.opset.attributes import search_backward
from graphport.rewrite import NO_MATCH, Decline, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import INT32, int32
from graphport.targets.tflite.lowering.floats import LARGEST
from graphport.targets.tflite.lowering.lowerings import lowering, selection
from graphport.targets.tflite.lowering.specials import of_nothing

_BUILTINS = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "SUM",
}
_OF_BOOLEANS = {"ReduceMax": "REDUCE_ANY", "ReduceMin": "REDUCE_ALL"}


@lowering(*sorted(traits.REDUCTIONS - _BUILTINS.keys()))
def lower_compound_reduction(node: Node) -> Outcome:
    """SUM between elementwise builtins"""
    x, kind = node.input(0), node.kind

    def reduced(terms: Value, how: str = "ReduceSum") -> Value:
        return op(how, terms, node.optional(1), **node.attributes)

    if kind == "ReduceLogSumExp" and 0 not in (x.facts.shape or ()):
        top = op("ReduceMax", x, node.optional(1), **{**node.attributes, "keepdims": 1})
        top = op("Clip", top, -LARGEST, LARGEST)  # an infinity less itself would be NaN
        return op("Add", op("Log", reduced(op("Exp", op("Sub", x, top)))), reduced(top, "ReduceMax"))
    if kind in ("ReduceLogSum", "ReduceLogSumExp"):
        return op("Log", reduced(x))
    total = reduced(op("Abs", x) if kind == "ReduceL1" else op("Mul", x, x))
    return op("Sqrt", total) if kind == "ReduceL2" else total


@lowering("Equal")
def find_masked_rows(node: Node) -> Outcome:
    """For a row of added masks whose maximum is -inf, a test of each mask, since ADD may clamp an infinity"""
    top, bound = node.input(0).made_by("ReduceMax"), node.input(1)
    if top is None or scalar_of(bound) != -math.inf or not fits_within(bound, top.output):
        return NO_MATCH
    sums = upstream([top.input(0)], lambda maker: maker.kind == "Add")
    masks = dict.fromkeys(mask for total in sums for mask in total.given if not mask.made_by("Add"))
    if not masks:
        return NO_MATCH
    hidden = reduce(partial(op, "Or"), (op("Equal", mask, -math.inf) for mask in masks))
    return op("ReduceMin", hidden, top.optional(1), **top.attributes)


@selection(*_BUILTINS)
def select_reduction(node: Node) -> Outcome:
    """SUM, MEAN, REDUCE_MAX, REDUCE_MIN or REDUCE_PROD; REDUCE_ANY or REDUCE_ALL for booleans"""
    x, given = node.input(0), node.optional(1)
    if given and given.facts.shape == (0,):
        return op(node.kind, x, **node.attributes)
    if given and not given.is_static:
        return Decline("the number of its axes is not known")
    axes = int32(given) if given and given.constant is None else reduced_axes(node)
    if x.dtype.kind in "iu" and x.dtype.itemsize < INT32.itemsize and of_nothing(node) is not None:
        # It runs in int32, whose extreme would not survive the cast back.
        wide, limits = op(node.kind, cast(x, INT32), given, **node.attributes), np.iinfo(x.dtype)
        kind, extreme = ("Max", limits.min) if node.kind == "ReduceMax" else ("Min", limits.max)
        return cast(op(kind, wide, extreme), x.dtype)
    name = (_OF_BOOLEANS if x.dtype == bool else _BUILTINS)[node.kind]
    return builtin(name, x, axes, keep_dims=bool(node.attr("keepdims"))) if axes else x


@lowering("ArgMax", "ArgMin")
def lower_arg_extreme(node: Node) -> Outcome:
    """ARG_MAX or ARG_MIN"""
    x, axis = node.input(0), axis_of(node)
    if node.attr("select_last_index"):
        return search_backward(node)
    facts = Facts(INT32, (*x.shape[:axis], *x.shape[axis + 1 :]))
    name = "ARG_MAX" if node.kind == "ArgMax" else "ARG_MIN"
    index = cast(builtin(name, x, axis, facts=facts, output_type="INT32"), np.int64)
    return op("Unsqueeze", index, [axis]) if node.attr("keepdims") else index


@selection("CumSum")
def select_cumsum(node: Node) -> Outcome:
    """CUMSUM"""
    exclusive, reverse = bool(node.attr("exclusive")), bool(node.attr("reverse"))
    return builtin("CUMSUM", node.input(0), int32(node.input(1)), exclusive=exclusive, reverse=reverse)
