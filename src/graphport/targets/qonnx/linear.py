"""Scales and offsets: the operators that streamlining moves, and how neighbours among them merge.

The normal form of a chain is `x * factor + offset`. Unlike `passes.affine`, which works in float64, a `Linear` keeps
the source's own operator and float32 constant, so that thresholds can take it in to the bit.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
import numpy.typing as npt

from graphport.graph import Array, Node, Value
from graphport.ops import op
from graphport.ops.matching import all_equal, in_rank
from graphport.ops.qonnx.ranges import is_rounded_by_annotation
from graphport.rewrite import NO_MATCH, Decline, Outcome, Refused, rule

FACTORS, OFFSETS = ("Mul", "Div"), ("Add", "Sub")
LINEAR = (*FACTORS, *OFFSETS)


@dataclass(frozen=True)
class Linear:
    """`x` and a finite constant, joined by Mul, Div, Add or Sub."""

    kind: str
    x: Value
    #: Of `x`'s rank, and of size 1 along every axis that it does not vary on.
    constant: Array

    @staticmethod
    def of(node: Node) -> Linear | None:
        if node.kind not in LINEAR or node.output.facts.dtype != np.float32:
            return None
        x, other = node.given
        if x.constant is not None and node.kind in ("Mul", "Add"):
            x, other = other, x
        if x.constant is not None or other.constant is None or other.constant.size == 0:
            return None
        if x.facts.shape is None or x.shape != node.output.facts.shape:
            return None
        if not np.isfinite(other.constant).all() or (node.kind == "Div" and not other.constant.all()):
            return None
        return Linear(node.kind, x, compact(other.constant, x.rank))

    @property
    def is_factor(self) -> bool:
        return self.kind in FACTORS

    @property
    def amount(self) -> Array:
        """The factor or the offset, in float64."""
        wide = self.constant.astype(np.float64)
        return np.asarray(1 / wide if self.kind == "Div" else -wide if self.kind == "Sub" else wide)

    def on(self, x: Value, constant: Array) -> Value:
        """The same operator on another tensor."""
        return _apply(self.kind, x, constant)


def maker(value: Value, *kinds: str) -> Node | None:
    """As `made_by`, but a rule may not look past the rounding that an annotation asks for."""
    node = value.made_by(*kinds)
    return None if node is None or is_rounded_by_annotation(value) else node


def linear_at(value: Value, kinds: tuple[str, ...] = LINEAR) -> Linear | None:
    node = maker(value, *kinds)
    return Linear.of(node) if node else None


def compact(array: npt.ArrayLike, rank: int) -> Array:
    """The smallest array of this rank that broadcasts to the same values."""
    result = np.asarray(array)
    result = result.reshape(in_rank(result.shape, rank))
    for axis in varying_axes(result):
        first = result.take([0], axis)
        result = first if (result == first).all() else result
    return result


def by_channel(vector: Array, rank: int) -> Array:
    """A vector along axis 1 of a tensor of this rank."""
    return vector.reshape(1, -1, *[1] * (rank - 2))


def varying_axes(array: Array) -> list[int]:
    return [axis for axis, size in enumerate(array.shape) if size > 1]


def signs(factor: Array) -> Array:
    """-1 or +1, and +1 for zero."""
    return np.where(factor < 0, np.float32(-1), np.float32(1))


def scaled(x: Value, factor: npt.ArrayLike) -> Value:
    return _apply("Mul", x, factor)


def shifted(x: Value, offset: npt.ArrayLike) -> Value:
    return _apply("Add", x, offset)


def _apply(kind: str, x: Value, constant: npt.ArrayLike) -> Value:
    if not (np.abs(constant) <= np.finfo(np.float32).max).all():
        raise Refused("the merged constant would not fit float32")
    array = compact(np.asarray(constant, np.float32), x.rank)
    if all_equal(array, 1 if kind in FACTORS else 0):
        return x
    return op(kind, x, array.reshape(()) if array.size == 1 else array)


@rule(*LINEAR, exact=False, checks_cost=False)
def collapse_linear(node: Node) -> Outcome:
    """(x * a) * b = x * (a * b), and (x + a) + b = x + (a + b)"""
    outer = Linear.of(node)
    inner = outer and linear_at(outer.x, FACTORS if outer.is_factor else OFFSETS)
    if not outer or not inner:
        return NO_MATCH
    if outer.is_factor:
        return scaled(inner.x, inner.amount * outer.amount)
    return shifted(inner.x, inner.amount + outer.amount)


@rule(*FACTORS, exact=False, checks_cost=False)
def move_offset_past_factor(node: Node) -> Outcome:
    """(x + b) * a = x * a + b * a"""
    factor = Linear.of(node)
    offset = factor and linear_at(factor.x, OFFSETS)
    if not factor or not offset:
        return NO_MATCH
    return shifted(factor.on(offset.x, factor.constant), offset.amount * factor.amount)


@rule(*LINEAR, exact=True, checks_cost=False)
def drop_neutral_linear(node: Node) -> Outcome:
    """x * 1 = x + 0 = x"""
    linear = Linear.of(node)
    return linear.x if linear and all_equal(linear.constant, 1 if linear.is_factor else 0) else NO_MATCH


@rule("Sub", "Neg", "Sum", exact=True, checks_cost=False)
def spell_as_mul_and_add(node: Node) -> Outcome:
    """x - b = x + (-b), b - x = x * -1 + b, -x = x * -1, and Sum = Adds"""
    if node.output.dtype != np.float32 or node.output.constant is not None:
        return NO_MATCH
    if node.kind == "Sum":
        return reduce(lambda total, term: op("Add", total, term), node.given)
    if node.kind == "Neg":
        return scaled(node.input(0), -1)
    if linear := Linear.of(node):
        return shifted(linear.x, linear.amount)
    first, second = node.given
    return NO_MATCH if first.constant is None else op("Add", scaled(second, -1), first)


@rule("Div", exact=False, checks_cost=False)
def spell_division_as_mul(node: Node) -> Outcome:
    """x / a = x * (1 / a)"""
    linear = Linear.of(node)
    return scaled(linear.x, linear.amount) if linear else NO_MATCH


@rule("BatchNormalization", exact=False, checks_cost=False)
def spell_batch_norm_as_linear(node: Node) -> Outcome:
    """BatchNormalization(x) = x * a + b, where a = scale / sqrt(variance + epsilon)"""
    x, *statistics = node.given
    if node.attr("training_mode") or x.dtype != np.float32 or any(v.constant is None for v in statistics):
        return Decline("its statistics are not constant")
    scale, bias, mean, variance = (by_channel(v.array.astype(np.float32), x.rank) for v in statistics)
    with np.errstate(all="ignore"):  # in float32 and in this order, as the runtime does it
        factor = np.float32(1) / np.sqrt(variance + np.float32(node.attr("epsilon"))) * scale
        offset = bias - mean * factor
    return shifted(scaled(x, factor), offset)


@rule("LayerNormalization", exact=False, checks_cost=False)
def extract_norm_scale_and_bias(node: Node) -> Outcome:
    """LayerNormalization(x, a, b) = LayerNormalization(x, 1, 0) * a + b"""
    x, scale, bias = node.input(0), node.input(1).array, node.optional(2)
    offset = np.zeros_like(scale) if bias is None else bias.array
    if len(node.outputs) > 1 or x.dtype != np.float32 or ((scale == 1).all() and not offset.any()):
        return NO_MATCH
    normed = op(node.kind, x, np.ones_like(scale), **node.attributes)
    return shifted(scaled(normed, scale), offset)
