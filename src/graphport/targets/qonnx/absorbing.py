"""Thresholds swallow what comes before them, as long as it never reverses the order of its inputs.

Each rule takes in one operator, and finds the new thresholds with `first_reaching`. So every input that lay on
a boundary falls on the same side as before.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import constant, op, replayed, traits
from graphport.ops.parameters import permutation
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import DATATYPE, datatype_for
from graphport.ops.qonnx.layouts import known_channel_axis, usual_channel_axis
from graphport.ops.qonnx.ranges import range_of
from graphport.ops.qonnx.thresholds import Thresholds
from graphport.ops.ranges.bounds import only_copies
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.boundaries import LARGEST, first_reaching
from graphport.targets.qonnx.gated import gated_at
from graphport.targets.qonnx.layers import LAYERS
from graphport.targets.qonnx.linear import (
    FACTORS,
    OFFSETS,
    Linear,
    compact,
    linear_at,
    maker,
    scaled,
    shifted,
    signs,
    varying_axes,
)
from graphport.targets.qonnx.moves import mixed_axes

#: No table gets more thresholds than this, over all its channels.
MAX_TABLE = 2**22
#: A larger out_bias would leave float32 too few bits for the count.
MAX_BIAS = 2**22
#: The quotient of two rounded float32 numbers is whole if it is this near.
WHOLE_TOLERANCE = 2.0**-22

Rising = Callable[[Array, Array], Array]

_ARITHMETIC: dict[str, Rising] = {"Mul": np.multiply, "Div": np.divide, "Add": np.add, "Sub": np.subtract}


def _clip(node: Node, x: Array, _: Array) -> Array:
    for bound, limit in ((node.optional(1), np.maximum), (node.optional(2), np.minimum)):
        x = x if bound is None else limit(x, np.float32(bound.array.item()))
    return x


#: With the slope of the negative side, if it has one. NumPy gives the same bits as the runtime.
_PIECEWISE: dict[str, Callable[[Node, Array, Array], Array]] = {
    "Relu": lambda node, x, slope: np.maximum(x, 0),
    **dict.fromkeys(("LeakyRelu", "PRelu"), lambda node, x, slope: np.where(x < 0, x * slope, x)),
    "Clip": _clip,
    "Ceil": lambda node, x, slope: np.ceil(x),
    "Floor": lambda node, x, slope: np.floor(x),
    "Round": lambda node, x, slope: np.rint(x),
}
#: With their `alpha`, in float64. Runtimes differ from this, and from each other, in the last bits.
_SMOOTH: dict[str, Callable[[Node, Array, Array], Array]] = {
    "Elu": lambda node, x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "Exp": lambda node, x, alpha: np.exp(x),
    "HardSigmoid": lambda node, x, alpha: np.clip(alpha * x + node.attr("beta"), 0, 1),
    "Selu": lambda node, x, alpha: node.attr("gamma") * np.where(x < 0, alpha * np.expm1(x), x),
    "Sigmoid": lambda node, x, alpha: 1 / (1 + np.exp(-x)),
    "Softplus": lambda node, x, alpha: np.logaddexp(x, 0),
    "Softsign": lambda node, x, alpha: x / (1 + np.abs(x)),
    "Tanh": lambda node, x, alpha: np.tanh(x),
}
#: Thresholds move ahead of these, to meet the layer or activation that comes before.
_PASSABLE = (*traits.RESHAPES, "DepthToSpace", "MaxPool", "Resize", "SpaceToDepth", "Transpose")
_WORTH_MEETING = (*LAYERS, *_PIECEWISE, *_SMOOTH)
_MAX_PASSED = 8


def _through(steps: Thresholds, x: Value, rising: Rising, parameter: Array) -> Thresholds | Decline:
    """The thresholds on `x` that do what `steps` does on `rising(x, parameter)`."""
    axes = varying_axes(parameter)
    if len(axes) == 1 and axes[0] > 0 and len(steps.table) == 1 and known_channel_axis(x) in (None, axes[0]):
        steps = replace(steps, axis=axes[0])
    if others := [axis for axis in axes if axis != steps.axis]:
        return Decline(
            f"the constant varies along axis {others[0]}, and thresholds only along axis {steps.axis}"
        )
    column = parameter.reshape(-1, 1)
    shape = np.broadcast_shapes(column.shape, steps.table.shape)
    if shape[0] * shape[1] > MAX_TABLE:
        return Decline(f"it would need {shape[0] * shape[1]:,} thresholds, and the limit is {MAX_TABLE:,}")
    table = first_reaching(lambda values: rising(values, column), np.broadcast_to(steps.table, shape))
    # What stands for "always" or "never" must not come within reach where the operator overflows.
    return replace(
        steps, x=x, table=np.where(np.abs(steps.table) == LARGEST, steps.table, table).astype(np.float32)
    )


def absorbed(steps: Thresholds, linear: Linear) -> Thresholds | Decline:
    """`steps` with the linear operator that makes its input taken in, but for the signs of a factor."""
    if not linear.is_factor:
        return _through(steps, linear.x, _ARITHMETIC[linear.kind], linear.constant)
    magnitude = compact(np.abs(linear.constant), linear.x.rank)
    if (magnitude == 1).all() and (linear.constant < 0).any():
        return Decline("thresholds cannot take a negative factor, and no weights just before it can")
    return _through(steps, scaled(linear.x, signs(linear.constant)), _ARITHMETIC[linear.kind], magnitude)


def _built(steps: Thresholds | Decline) -> Outcome:
    return steps if isinstance(steps, Decline) else steps.build()


@rule(kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def absorb_linear_into_thresholds(node: Node) -> Outcome:
    """MultiThreshold(x * a + b, t) = MultiThreshold(x * sign(a), (t - b) / abs(a))"""
    linear = linear_at(node.input(0))
    return _built(absorbed(Thresholds.of(node), linear)) if linear else NO_MATCH


@rule(kinds.MULTI_THRESHOLD, exact=False, checks_cost=False)
def absorb_factor_behind_offset(node: Node) -> Outcome:
    """MultiThreshold(x * a + b, t) = MultiThreshold(x + b / a, t / a), for a b that thresholds cannot take"""
    offset = linear_at(node.input(0), OFFSETS)
    factor = offset and linear_at(offset.x, FACTORS)
    if not offset or not factor or not (factor.constant > 0).all():
        return NO_MATCH
    ratio = offset.amount / factor.amount
    if np.allclose(
        ratio, np.rint(ratio), rtol=WHOLE_TOLERANCE, atol=0
    ):  # a quantized constant of the same scale
        ratio = np.rint(ratio)
    steps = absorbed(Thresholds.of(node), replace(factor, x=shifted(factor.x, ratio)))
    return NO_MATCH if isinstance(steps, Decline) else steps.build()


@rule(kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def absorb_activation_into_thresholds(node: Node) -> Outcome:
    """MultiThreshold(f(x), t) = MultiThreshold(x, the least x with f(x) >= t), for Relu, Clip and the like"""
    inner = maker(node.input(0), *_PIECEWISE)
    if not inner or inner.input(0).dtype != np.float32:
        return NO_MATCH
    x = inner.input(0)
    given = inner.input(1).array if inner.kind == "PRelu" else np.float32(inner.attr("alpha", 0))
    slope = compact(given, x.rank)
    if not (slope >= 0).all():
        return Decline("a negative slope reverses the order")
    return _built(_through(Thresholds.of(node), x, lambda v, s: _PIECEWISE[inner.kind](inner, v, s), slope))


@rule(kinds.MULTI_THRESHOLD, exact=False, checks_cost=False)
def absorb_smooth_activation_into_thresholds(node: Node) -> Outcome:
    """MultiThreshold(f(x), t) = MultiThreshold(x, the least x with f(x) >= t), for Sigmoid, Selu and the like"""
    inner = maker(node.input(0), *_SMOOTH)
    if not inner or inner.input(0).dtype != np.float32:
        return NO_MATCH
    if min(inner.attr("alpha", 0), inner.attr("gamma", 0)) < 0:
        return NO_MATCH

    def rising(x: Array, alpha: Array) -> Array:
        return _SMOOTH[inner.kind](inner, x.astype(np.float64), alpha).astype(np.float32)

    return _built(_through(Thresholds.of(node), inner.input(0), rising, np.array(inner.attr("alpha", 0))))


@rule(kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def move_thresholds_up(node: Node) -> Outcome:
    """MultiThreshold(MaxPool(x)) = MaxPool(MultiThreshold(x)), and so for reshapes and nearest Resize"""
    inner = maker(node.input(0), *_PASSABLE)
    if not inner or len(inner.outputs) > 1 or inner.input(0).rank < 2 or not _leads_to_more(inner):
        return NO_MATCH
    steps, x = Thresholds.of(node), inner.input(0)
    if steps.scale < 0 or (inner.kind == "Resize" and not only_copies(inner)):
        return NO_MATCH
    if inner.kind == "Transpose" and len(steps.table) > 1:
        axis = permutation(inner)[steps.axis]
    elif len(steps.table) == 1:
        axis = 1 if inner.kind == "MaxPool" else usual_channel_axis(x)
    elif inner.kind in ("MaxPool", "Resize") and steps.axis not in mixed_axes(inner):
        axis = steps.axis
    else:
        return NO_MATCH
    return replayed([inner], replace(steps, x=x, axis=axis).build())


def _leads_to_more(node: Node) -> bool:
    """Whether thresholds that move ahead of this run of operators have anything to gain."""
    for _ in range(_MAX_PASSED):
        earlier = node.input(0).made_by(*_PASSABLE)
        if earlier is None:
            linear = linear_at(node.input(0))  # a scalar comes down by itself
            is_met = node.input(0).made_by(*_WORTH_MEETING) or (linear and linear.constant.size > 1)
            return node.kind == "MaxPool" or bool(is_met or gated_at(node.input(0)))
        node = earlier
    return False


@rule(*OFFSETS, exact=True, checks_cost=False)
def absorb_offset_into_levels(node: Node) -> Outcome:
    """MultiThreshold(x) + n = MultiThreshold(x) with n in its out_bias, for a whole n; * 2 - 1 makes it bipolar"""
    offset = Linear.of(node)
    if not offset or offset.constant.size > 1 or not offset.amount.item().is_integer():
        return NO_MATCH
    doubling = linear_at(offset.x, FACTORS)
    inner = (doubling.x if doubling else offset.x).made_by(kinds.MULTI_THRESHOLD)
    if not inner or (doubling and (doubling.amount != 2).any()):
        return NO_MATCH
    steps, gain = Thresholds.of(inner), 2 if doubling else 1
    steps = replace(steps, scale=steps.scale * gain, bias=steps.bias * gain + offset.amount.item())
    is_plain = steps.scale == 1 and steps.levels.integer and abs(steps.bias) <= MAX_BIAS
    return steps.build() if is_plain or steps.levels.bipolar else NO_MATCH


@rule(kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def normalize_thresholds(node: Node) -> Outcome:
    """Rows are sorted, the layout is stated, and an out_scale or a fractional out_bias stands behind the node"""
    steps = Thresholds.of(node)
    if steps.x.dtype != np.float32:
        return NO_MATCH
    is_sorted = bool((steps.table[:, 1:] >= steps.table[:, :-1]).all()) or bool(np.isnan(steps.table).any())
    ordered = steps if is_sorted else replace(steps, table=np.sort(steps.table, axis=1))
    if not (steps.levels.bipolar or (steps.scale == 1 and steps.levels.integer)):
        return shifted(scaled(replace(ordered, scale=1, bias=0).build(), steps.scale), steps.bias)
    is_stated = all(steps.attributes[key] == node.attr(key) for key in ("data_layout", "out_dtype"))
    return NO_MATCH if is_sorted and is_stated else ordered.build()


@rule(kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def round_thresholds(node: Node) -> Outcome:
    """For an integer x, x >= t = x >= ceil(t), and t may be clipped to from x's least to its greatest + 1"""
    given, table = range_of(node.input(0)), node.input(1)
    if not given.integer or table.dtype != np.float32:
        return NO_MATCH
    bounds = np.clip([given.low, given.high], -LARGEST, LARGEST / 2).astype(np.float32)
    beyond = np.ceil(np.nextafter(bounds[1], np.float32(np.inf)))
    rounded = np.fmax(np.fmin(np.ceil(table.array), beyond), bounds[0]) + np.float32(0)  # no -0.0
    if np.array_equal(rounded, table.array):
        return NO_MATCH
    whole = constant(rounded, name=table.name)
    if datatype := datatype_for(range_of(whole)._replace(bipolar=False)):
        whole.notes = {DATATYPE: datatype}
    return op(node.kind, node.input(0), whole, **node.attributes)
