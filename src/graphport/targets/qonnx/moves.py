"""Scales and offsets move past operators that rearrange, compare or average the elements of one tensor."""

import math
from collections.abc import Iterable

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value
from graphport.ops import constant, rebuild, traits
from graphport.ops.evaluation import evaluated
from graphport.ops.parameters import axis_of, padding, permutation, reduced_axes, window
from graphport.ops.qonnx import kinds
from graphport.ops.ranges.bounds import REARRANGERS, extrapolates
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.linear import (
    FACTORS,
    Linear,
    compact,
    linear_at,
    scaled,
    signs,
    varying_axes,
)

#: A constant is followed element by element only through tensors up to this size.
MAX_TRACED_ELEMENTS = 2**24


def rearranged(node: Node, array: Array) -> list[Array]:
    """What a constant that broadcasts against a rearranger's input becomes for each output."""
    x = node.input(0)
    array = compact(array, x.rank)
    if array.size == 1:
        return [array.reshape(())] * len(node.outputs)
    if node.kind == "Transpose":
        return [array.transpose(permutation(node))]
    before, *after = (_with_batch_of_one(value, x) for value in (x, *node.outputs))
    if max(map(math.prod, (before, *after))) > MAX_TRACED_ELEMENTS:
        raise NotKnown("place of each element", x)
    full = np.broadcast_to(array, before)
    if node.kind in traits.RESHAPES:
        return [compact(full.reshape(after[0]), node.output.rank)]
    parameters = [value and constant(value.array) for value in node.inputs[1:]]
    results = [evaluated(value) for value in rebuild(node, constant(full.copy()), *parameters)]
    if any(result is None for result in results):
        raise NotKnown("place of each element", x)
    return [compact(result, result.ndim) for result in results if result is not None]


def _with_batch_of_one(value: Value, x: Value) -> tuple[int, ...]:
    """A symbolic size is harmless if it leads both tensors."""
    if x.is_static:
        return value.static_shape
    if value.shape[:1] != x.shape[:1]:
        raise NotKnown("shape", x)
    return (1, *map(value.size, range(1, value.rank)))


@rule(*REARRANGERS, exact=True, checks_cost=False)
def move_linear_past_rearrangement(node: Node) -> Outcome:
    """Reshape(x * a) = Reshape(x) * Reshape(a), and so for offsets, Transpose, Slice, Split, Gather and others"""
    linear = linear_at(node.input(0))
    if not linear:
        return NO_MATCH
    results = rebuild(node, linear.x, *node.inputs[1:])
    return [linear.on(*pair) for pair in zip(results, rearranged(node, linear.constant), strict=True)]


@rule("Pad", kinds.IM2COL, exact=True, checks_cost=False)
def move_linear_past_padding(node: Node) -> Outcome:
    """Pad(x * a) = Pad(x) * a where it pads with zeros, and so for Im2Col"""
    linear = linear_at(node.input(0))
    if not linear:
        return NO_MATCH
    if node.kind == "Pad":
        axes = [axis for axis, amounts in enumerate(padding(node)) if amounts != (0, 0)]
        fills = node.attr("mode") == "constant"
        filler, repeats = node.optional(2) is not None and node.input(2).array.any(), 1
    else:
        axes, fills = [1, 2], any(node.attr("pad_amount", ()))
        filler, repeats = node.attr("pad_value", 0), math.prod(node.attr("kernel_size"))
    if fills and (filler or not linear.is_factor):
        return Decline("it would have to change the value that is padded with")
    repeated = np.tile(linear.constant, repeats) if linear.constant.shape[-1] > 1 else linear.constant
    return _varies(linear, axes) or linear.on(rebuild(node, linear.x, *node.inputs[1:])[0], repeated)


@rule(
    "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", kinds.MAX_POOL_NHWC, exact=True, checks_cost=False
)
def move_linear_past_maximum(node: Node) -> Outcome:
    """max(x * a + b) = max(x * sign(a)) * abs(a) + b"""
    linear = linear_at(node.input(0))
    return _past_comparisons(node, linear) if linear and len(node.outputs) == 1 else NO_MATCH


@rule("TopK", "ArgMax", "ArgMin", exact=False, checks_cost=False)
def move_linear_past_ranking(node: Node) -> Outcome:
    """The order of x * a + b is that of x, for a > 0"""
    linear = linear_at(node.input(0))
    if linear and linear.is_factor and not linear.constant.all():
        return Decline("a factor of zero changes the order")
    return _past_comparisons(node, linear) if linear else NO_MATCH


@rule("Relu", "LeakyRelu", "PRelu", exact=False, checks_cost=False)
def move_factor_past_rectifier(node: Node) -> Outcome:
    """Relu(x * a) = Relu(x * sign(a)) * abs(a)"""
    factor = linear_at(node.input(0), FACTORS)
    return _past_comparisons(node, factor) if factor else NO_MATCH


@rule("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Resize", exact=False, checks_cost=False)
def move_linear_past_average(node: Node) -> Outcome:
    """mean(x * a + b) = mean(x) * a + b, and so for Resize; sum(x * a) = sum(x) * a"""
    linear = linear_at(node.input(0))
    if not linear or extrapolates(node):
        return NO_MATCH
    if node.kind == "ReduceSum" and not linear.is_factor:
        return Decline("an offset would count once for each term")
    if node.attr("count_include_pad") and not linear.is_factor:
        slide = window(node)
        if slide.is_same or any(slide.pads) or node.attr("ceil_mode"):
            return Decline("an offset would not reach the padding")
    return _past(node, linear, linear.x, linear.constant)


def _past_comparisons(node: Node, linear: Linear) -> Outcome:
    if not linear.is_factor or (linear.constant >= 0).all():
        return _past(node, linear, linear.x, linear.constant)
    if (np.abs(linear.constant) == 1).all():
        return Decline("a negative factor reverses comparisons")
    return _past(node, linear, scaled(linear.x, signs(linear.constant)), np.abs(linear.constant))


def _past(node: Node, linear: Linear, x: Value, array: Array) -> Outcome:
    axes = mixed_axes(node)
    if refusal := _varies(linear, axes):
        return refusal
    first, *others = rebuild(node, x, *node.inputs[1:])
    if first.dtype != np.float32:
        return first
    return [linear.on(first, array if first.rank == x.rank else array.squeeze(tuple(axes))), *others]


def mixed_axes(node: Node) -> list[int]:
    """The axes along which one element of the result draws on other positions than its own."""
    x = node.input(0)
    if node.kind in traits.ELEMENTWISE:
        return []
    if node.kind in traits.REDUCTIONS:
        return list(reduced_axes(node))
    if node.kind in ("TopK", "ArgMax", "ArgMin"):
        return [axis_of(node)]
    if node.kind == "Resize":
        scales = node.optional(2)
        by_axis = dict(zip(node.attr("axes") or range(x.rank), scales.array, strict=True)) if scales else {}
        stretched = {axis % x.rank for axis, scale in by_axis.items() if scale != 1}
        return sorted(
            stretched | {axis for axis, size in enumerate(x.shape) if size != node.output.shape[axis]}
        )
    return [1, 2] if node.kind == kinds.MAX_POOL_NHWC else list(range(2, x.rank))


def _varies(linear: Linear, axes: Iterable[int]) -> Decline | None:
    clashes = sorted(set(varying_axes(linear.constant)) & set(axes))
    return Decline(f"the constant varies along axis {clashes[0]}, which it mixes") if clashes else None
