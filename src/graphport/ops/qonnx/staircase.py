"""Quant, IntQuant, BipolarQuant and both versions of Trunc, as one formula:

    level = round(clip(x / scale + zero)),    result = (level - out_zero) * out_scale

Trunc first rounds `x / scale + zero` half to even and divides it by a power of two. A bipolar quantizer takes
the sign in place of rounding and clipping.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value
from graphport.graph.traversal import upstream
from graphport.ops import cast, constant, op
from graphport.ops.evaluation import evaluated
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import BIPOLAR
from graphport.ops.ranges.interval import Range, integers

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "DOWN": np.trunc,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + np.float32(0.5)),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - np.float32(0.5)),
}
MAX_BITS = 64
MAX_PARAMETER_STEPS = 64


def rounding_mode(node: Node) -> str:
    return str(node.attr("rounding_mode", "FLOOR" if node.kind == kinds.TRUNC else "ROUND")).upper()


def contents(value: Value) -> Array:
    """A parameter that depends on constants alone."""
    visits = itertools.count(1)  # so that a computed scale does not cost a walk of the graph
    upstream([value], lambda node: node.output.constant is None and next(visits) < MAX_PARAMETER_STEPS)
    array = evaluated(value) if next(visits) <= MAX_PARAMETER_STEPS else None
    if array is None:
        raise NotKnown("content", value)
    return array


def number(value: Value) -> float:
    """A bit width or the like: one constant for the whole tensor."""
    distinct = np.unique(contents(value))
    if distinct.size != 1 or not np.isfinite(distinct[0]):
        raise NotKnown("one finite number", value)
    return float(distinct[0])


def bit_width(value: Value) -> int:
    bits = number(value)
    if not (bits.is_integer() and 0 <= bits <= MAX_BITS):
        raise NotKnown(f"whole number of bits, at most {MAX_BITS},", value)
    return int(bits)


@dataclass(frozen=True)
class Staircase:
    x: Value
    scale: Value
    zero: Value
    out_scale: Value
    out_zero: Value
    #: Unbounded for version 1 of Trunc, which does not clip.
    levels: Range
    mode: str
    #: What Trunc divides by between its two roundings.
    divisor: Array | None = None

    @staticmethod
    def of(node: Node) -> Staircase:
        x, mode = node.input(0), rounding_mode(node)
        scale = cast(node.input(1), x.dtype)
        if node.kind == kinds.BIPOLAR_QUANT:
            one, zero = constant(1, x.dtype), constant(0, x.dtype)
            return Staircase(x, one, zero, scale, zero, BIPOLAR, mode)
        zero = cast(node.input(2), x.dtype)
        signed, narrow = bool(node.attr("signed", 1)), bool(node.attr("narrow", 0))
        if node.kind != kinds.TRUNC:
            bits = bit_width(node.input(3))
            levels = BIPOLAR if signed and bits == 1 else integers(bits, signed, narrow)
            return Staircase(x, scale, zero, scale, zero, levels, mode)
        if len(node.inputs) == 5:
            divisor = np.array(2.0 ** (bit_width(node.input(3)) - bit_width(node.input(4))), np.float32)
            return Staircase(x, scale, zero, scale, zero, Range(integer=True), mode, divisor)
        out_scale = cast(node.input(4), x.dtype)
        with np.errstate(all="ignore"):
            divisor = np.asarray(np.exp2(np.rint(np.log2(contents(out_scale) / contents(scale)))))
        levels = integers(bit_width(node.input(5)), signed, narrow)
        return Staircase(x, scale, zero, out_scale, op("Div", zero, divisor), levels, mode, divisor)

    def round(self, position: Array) -> Array:
        """The levels of `x / scale + zero`."""
        if self.levels.bipolar:
            return np.where(position >= 0, np.float32(1), np.float32(-1))
        if self.divisor is not None:
            position = np.rint(position) / self.divisor
        low, high = np.array([self.levels.low, self.levels.high], position.dtype)
        return np.asarray(ROUNDINGS[self.mode](np.clip(position, low, high)))

    def levels_of(self, x: Array) -> Array:
        zero = contents(self.zero)
        with np.errstate(all="ignore"):
            position = x / contents(self.scale)
            return self.round(position + zero if zero.any() else position)
