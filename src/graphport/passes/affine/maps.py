"""`x * scale + shift` with constants, whichever operator spells it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphport.graph import Array, DType, Node, Value
from graphport.ops import op
from graphport.ops.matching import fits_within
from graphport.rewrite import Refused

KINDS = ("Mul", "Add", "Sub", "Div", "Neg", "BatchNormalization")

#: An offset that is this many times what is left of it would leave mostly rounding error behind.
MAX_CANCELLATION = 1000

_ONE, _ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Affine:
    """The constants are float64, and broadcast against `x` without widening it."""

    x: Value
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def scale_only(self) -> Affine:
        return replace(self, shift=_ZERO)

    def after(self, first: Affine) -> Affine:
        """`first` and then this, as one map."""
        carried = first.shift * self.scale
        both = Affine(first.x, first.scale * self.scale, carried + self.shift)
        if (np.abs(carried) > MAX_CANCELLATION * np.maximum(np.abs(both.shift), np.abs(both.scale))).any():
            raise Refused("two large offsets nearly cancel, so their rounding may be meant")
        return both

    def on(self, x: Value) -> Affine:
        return replace(self, x=x)

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """Scale and shift as vectors over one axis of `x`, if they vary over no other."""
        length, place = self.x.size(axis), axis % self.x.rank - self.x.rank
        if any(
            a.size != 1 and (a.ndim < -place or a.shape[place] != a.size) for a in (self.scale, self.shift)
        ):
            return None
        return np.broadcast_to(self.scale.ravel(), length), np.broadcast_to(self.shift.ravel(), length)

    def build(self) -> Value:
        """The map as at most a Mul and an Add."""
        result, scale = self.x, narrowed(self.scale, self.x.dtype, each=True)
        if (scale != 1).any():
            result = op("Mul", result, scale)
        return op("Add", result, narrowed(self.shift, self.x.dtype)) if self.shifts else result


def affine_of(value: Value) -> Affine | None:
    """The map that makes `value`, if one node of finite float constants does."""
    node = value.made_by(*KINDS)
    if node is None or value.facts.dtype is None or value.dtype.kind != "f":
        return None
    with np.errstate(all="ignore"):
        found = _batch_norm(node) if node.kind == "BatchNormalization" else _arithmetic(node)
    return found if found and np.isfinite(found.scale).all() and np.isfinite(found.shift).all() else None


def _arithmetic(node: Node) -> Affine | None:
    if node.kind == "Neg":
        return Affine(node.input(0), -_ONE, _ZERO)
    a, b = node.given
    if (a.constant is None) == (b.constant is None):
        return None
    x, other = (a, b) if a.constant is None else (b, a)
    if not fits_within(other, x) or (node.kind == "Div" and x is b):
        return None
    contents = other.array.astype(np.float64)
    if node.kind in ("Mul", "Div"):
        return Affine(x, contents if node.kind == "Mul" else np.asarray(1 / contents), _ZERO)
    if node.kind == "Add":
        return Affine(x, _ONE, contents)
    return Affine(x, _ONE, np.asarray(-contents)) if x is a else Affine(x, -_ONE, contents)


def _batch_norm(node: Node) -> Affine | None:
    x, *parameters = node.given
    if node.attr("training_mode") or len(x.facts.shape or ()) < 2:
        return None
    if any(value.constant is None or value.shape != parameters[0].shape[:1] for value in parameters):
        return None
    gamma, beta, mean, variance = (
        p.array.astype(np.float64).reshape(-1, *[1] * (x.rank - 2)) for p in parameters
    )
    scale = gamma / np.sqrt(variance + node.attr("epsilon"))
    return Affine(x, scale, beta - mean * scale) if x.shape[1] == len(scale) else None


def narrowed(exact: Array, dtype: DType, *, each: bool = False) -> Array:
    """An array in a tensor's type. Refuses if it overflows there, or if underflow costs precision: that of
    `each` element, or else that of the largest."""
    with np.errstate(over="ignore", under="ignore"):
        array = np.asarray(exact).astype(dtype, copy=False)
    sizes = np.abs(exact) if each else np.array([max(exact.max(initial=0), -exact.min(initial=0))])
    if not (sizes <= np.finfo(dtype).max).all() or ((sizes > 0) & (sizes < np.finfo(dtype).tiny)).any():
        raise Refused(f"the folded constants would not fit {dtype}")
    return array


def is_part_of_a_fused_pattern(value: Value) -> bool:
    """Whether this is the last factor of a spelled-out Gelu, or the scale or bias of a spelled-out
    LayerNormalization. Runtimes fuse these only as they stand, which is worth more than one node."""
    node = value.node
    for kind in ("Add", "Mul"):
        if node is not None and node.kind == kind:
            node = next((operand.node for operand in node.given if operand.constant is None), None)
    if node is None or node.kind not in ("Div", "Mul"):
        return False
    if node.kind == "Div":
        return node.input(1).made_by("Sqrt") is not None and node.input(0).made_by("Sub") is not None
    sums = [total for operand in node.given if (total := operand.made_by("Add"))]
    return value.made_by("Mul") is not None and any(
        v.made_by("Erf", "Tanh") for total in sums for v in total.given
    )


def movable_affine(value: Value) -> Affine | None:
    """The map that makes `value`, if it may be moved toward the outputs."""
    found = affine_of(value)
    return None if found is None or is_part_of_a_fused_pattern(value) else found
