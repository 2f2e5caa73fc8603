"""Normalizations and Softmax that exporters spell out.

The fused operator starts with a scale of 1. The source's own scale and bias then fold into it as any other would.
"""

from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import op
from graphport.ops.matching import both_orders, fits_within, scalar_of
from graphport.ops.parameters import reduced_axes
from graphport.rewrite import NO_MATCH, Context, Outcome, rule


class _Reduced(NamedTuple):
    x: Value
    axes: tuple[int, ...]


class _Deviation(NamedTuple):
    """`sqrt(variance + epsilon)`"""

    variance: Value
    epsilon: float


def _reduced(value: Value, kind: str = "ReduceMean") -> _Reduced | None:
    """What a reduction that keeps its axes folds."""
    if kind == "ReduceMean" and (pool := value.made_by("GlobalAveragePool")):
        return _Reduced(pool.input(0), tuple(range(2, value.rank)))
    node = value.made_by(kind)
    return _Reduced(node.input(0), reduced_axes(node)) if node and node.attr("keepdims") else None


def _squared(value: Value) -> Value | None:
    node = value.made_by("Mul", "Pow")
    if node is None:
        return None
    a, b = node.given
    return a if (a is b if node.kind == "Mul" else scalar_of(b) == 2 and fits_within(b, a)) else None


def _centred(value: Value) -> _Reduced | None:
    """The x and the axes of `x - mean(x)`."""
    difference = value.made_by("Sub")
    mean = difference and _reduced(difference.input(1))
    return mean if difference and mean and mean.x is difference.input(0) else None


def _mean_square(value: Value) -> _Reduced | None:
    mean = _reduced(value)
    base = mean and _squared(mean.x)
    return _Reduced(base, mean.axes) if mean and base else None


def _variance(value: Value) -> _Reduced | None:
    """As the mean square of `x - mean(x)`, or as `mean(x * x) - mean(x) ** 2`, maybe held above 0."""
    if plain := _mean_square(value):
        centred = _centred(plain.x)
        return centred if centred and centred.axes == plain.axes else None
    if clamp := value.made_by("Max"):
        value = next((a for a, b in both_orders(clamp) if scalar_of(b) == 0), value)
    difference = value.made_by("Sub")
    mean = difference and _squared(difference.input(1))
    square = difference and _mean_square(difference.input(0))
    if not (mean and square and _reduced(mean) == square):
        return None
    centred = _centred(square.x)  # Keras centres first; that changes no variance
    return centred if centred and centred.axes == square.axes else square


def _under_root(value: Value) -> _Deviation | None:
    total = value.made_by("Add")
    for variance, other in both_orders(total) if total else ():
        if (epsilon := scalar_of(other)) is not None and epsilon > 0 and fits_within(other, variance):
            return _Deviation(variance, epsilon)
    return None


def _deviation(value: Value) -> _Deviation | None:
    root = value.made_by("Sqrt")
    return _under_root(root.input(0)) if root else None


def _inverse_deviation(value: Value) -> tuple[_Deviation, Value | None] | None:
    """The deviation that `value` is a constant over, and that constant unless it is 1."""
    node = value.made_by("Reciprocal", "Div", "Pow", "Mul")
    if node is None:
        return None
    if node.kind == "Mul":
        pairs = [(a, b) for a, b in both_orders(node) if b.constant is not None and not a.made_by("Mul")]
        found = _inverse_deviation(pairs[0][0]) if pairs else None
        return (found[0], pairs[0][1]) if found and found[1] is None else None
    if node.kind == "Pow":
        deviation = _under_root(node.input(0)) if scalar_of(node.input(1)) == -0.5 else None
        return deviation and (deviation, None)
    above = node.input(0) if node.kind == "Div" else None
    if above is not None and above.constant is None:
        return None
    deviation = _deviation(node.given[-1])
    return deviation and (deviation, None if scalar_of(above) == 1 and above and above.rank == 0 else above)


def _quotient(node: Node) -> tuple[Value, _Deviation, Value | None] | None:
    """What a Div or Mul divides by a deviation, that deviation, and any constant factor."""
    if node.kind == "Div":
        deviation = _deviation(node.input(1))
        return deviation and (node.input(0), deviation, None)
    return next(((a, *found) for a, b in both_orders(node) if (found := _inverse_deviation(b))), None)


def _normalized(source: _Reduced, epsilon: float, factor: Value | None, opset: int) -> Value | None:
    x, axes = source
    if not axes or axes != tuple(range(axes[0], x.rank)) or x.dtype.kind != "f" or x.dtype.itemsize > 4:
        return None
    per_image = axes[0] == 2 and x.rank > 3
    if per_image:
        ones = np.ones(x.size(1), x.dtype)
        result = op("InstanceNormalization", x, ones, np.zeros_like(ones), epsilon=epsilon)
    elif opset >= 17:
        ones = np.ones([x.size(axis) for axis in axes], x.dtype)
        result = op("LayerNormalization", x, ones, axis=axes[0] - x.rank, epsilon=epsilon)
    else:
        return None
    return op("Mul", result, factor) if factor else result


@rule("Div", "Mul", exact=False)
def fuse_layer_norm(node: Node, context: Context) -> Outcome:
    """(x - mean) / sqrt(variance + e) = LayerNormalization(x), or InstanceNormalization(x) over an image"""
    found = _quotient(node)
    if found is None:
        return NO_MATCH
    above, deviation, factor = found
    source = _centred(above)
    if source is None or _variance(deviation.variance) != source:
        return NO_MATCH
    return _normalized(source, deviation.epsilon, factor, context.opset) or NO_MATCH


@rule("Add", exact=False)
def fuse_distributed_layer_norm(node: Node, context: Context) -> Outcome:
    """x * r + (b - mean * r) = LayerNormalization(x) + b, for r = g / sqrt(variance + e)"""
    for left, right in both_orders(node):
        product, rest = left.made_by("Mul"), right.made_by("Sub")
        subtracted = rest and rest.input(1).made_by("Mul")
        if not (product and rest and subtracted):
            continue
        for x, ratio in both_orders(product):
            found = _inverse_deviation(ratio)
            source = next((_reduced(mean) for mean, other in both_orders(subtracted) if other is ratio), None)
            if found and source and source.x is x and _variance(found[0].variance) == source:
                result = _normalized(source, found[0].epsilon, found[1], context.opset)
                return op("Add", result, rest.input(0)) if result else NO_MATCH
    return NO_MATCH


@rule("Div", "Mul", exact=False)
def fuse_rms_norm(node: Node, context: Context) -> Outcome:
    """x / sqrt(mean(x * x) + e) = RMSNormalization(x)"""
    found = _quotient(node) if context.opset >= 23 else None
    if found is None:
        return NO_MATCH
    x, deviation, factor = found
    source = _mean_square(deviation.variance)
    if source is None or source != (x, (x.rank - 1,)) or x.dtype != np.float32 or _centred(x):
        return NO_MATCH
    result = op("RMSNormalization", x, np.ones(x.size(-1), x.dtype), epsilon=deviation.epsilon)
    return op("Mul", result, factor) if factor else result


@rule("Div", exact=False)
def fuse_softmax(node: Node) -> Outcome:
    """Exp(x - max) / sum(Exp(x - max)) = Softmax(x)"""
    exp = node.input(0).made_by("Exp")
    total = exp and _reduced(node.input(1), "ReduceSum")
    if exp is None or not total or total.x is not exp.output or len(total.axes) != 1:
        return NO_MATCH
    x = exp.input(0)
    if (lowered := x.made_by("Sub")) and _reduced(lowered.input(1), "ReduceMax") == (
        lowered.input(0),
        total.axes,
    ):
        x = lowered.input(0)
    return op("Softmax", x, axis=total.axes[0])
