"""`x * scale + shift` as a map that can be composed, laid along an axis and built again."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphport.graph import Array, DType, Value
from graphport.ops import op
from graphport.ops.device import Device
from graphport.ops.matching import fits_within
from graphport.ops.ranges.lines import KINDS, ZERO, line_of
from graphport.rewrite import Refused


@dataclass(frozen=True)
class AffineMap:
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
    def scale_only(self) -> AffineMap:
        return replace(self, shift=ZERO)

    def after(self, first: AffineMap) -> AffineMap:
        """`first` and then this, as one map."""
        return AffineMap(first.x, first.scale * self.scale, first.shift * self.scale + self.shift)

    def on(self, x: Value) -> AffineMap:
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


def affine_of(value: Value) -> AffineMap | None:
    """The map that makes `value`, if one node of finite float constants does."""
    node = value.made_by(*KINDS)
    if node is None or value.facts.dtype is None or value.dtype.kind != "f":
        return None
    line = line_of(node)
    if line is None or not (np.isfinite(line.scale).all() and np.isfinite(line.shift).all()):
        return None
    is_widened = node.kind != "BatchNormalization" and any(
        v is not line.x and not fits_within(v, line.x) for v in node.given
    )
    return None if is_widened else AffineMap(*line)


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


def movable_affine(value: Value, device: Device) -> AffineMap | None:
    """The map that makes `value`, if it may be moved toward the outputs."""
    found = affine_of(value)
    return None if found is None or (device.fuses_patterns and is_part_of_a_fused_pattern(value)) else found
