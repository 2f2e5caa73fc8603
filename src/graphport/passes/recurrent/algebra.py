"""What a step computes, as a polynomial, so that it does not matter how the graph computes it.

Every tensor here is a matrix with one row per sequence. Sums, products, constants, and the cutting and joining
of columns are multiplied out. What remains are runs of columns of other tensors: the states, matrix products,
and activations. So `z * h + (1 - z) * c` and `c + z * (h - c)` come out the same, and it makes no difference
whether gates are split before or after their Sigmoid, or computed by one MatMul or by eight.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops.parameters import axis_of, cuts, indices_of
from graphport.passes.recurrent.loops import Mismatch

#: No cell is written deeper or longer than this.
DEEPEST, MOST_TERMS = 40, 32
#: A coefficient is 1 if it is this close: 6 times the float32 nearest to 1/6 is not exactly.
ROUNDING = 2e-7


class Columns(NamedTuple):
    """Of a Gemm, the bare product. Of a Clip, the result scaled to lie between 0 and 1."""

    value: Value
    start: int
    stop: int

    @staticmethod
    def all_of(value: Value) -> Columns:
        if value.rank != 2:
            raise Mismatch
        return Columns(value, 0, value.size(1))

    @property
    def width(self) -> int:
        return self.stop - self.start

    def of(self, other: Value) -> Columns:
        return self._replace(value=other)


Term = frozenset[Columns]
#: Each product of factors with its coefficient, which has one element or one per column.
Polynomial = dict[Term, Array]
CONSTANT: Term = frozenset()


class Algebra:
    """Expands the `varying` values, but for those that it is told to leave whole."""

    def __init__(self, varying: Collection[Value], whole: Collection[Value] = ()) -> None:
        self.varying, self.whole = varying, whole
        self._expanded: dict[Columns, Polynomial] = {}

    def expand(self, columns: Columns, depth: int = 0) -> Polynomial:
        if depth > DEEPEST:
            raise Mismatch
        if columns not in self._expanded:
            terms = self._expand(columns, depth + 1)
            self._expanded[columns] = {term: factor for term, factor in terms.items() if factor.any()}
        return self._expanded[columns]

    def lone(self, columns: Columns) -> Columns:
        """The columns that these are a copy of, or else themselves."""
        try:
            terms = self.expand(columns)
        except Mismatch:
            return columns
        factors = [factor for term in terms for factor in term]
        is_copy = len(factors) == 1 and has_terms(terms, {(factors[0],): 1})
        return factors[0] if is_copy and not factors[0].value.made_by("Gemm", "Clip") else columns

    def _expand(self, columns: Columns, depth: int) -> Polynomial:
        value, start, stop = columns
        node, itself = value.node, {frozenset([columns]): np.ones(1)}
        if value.constant is not None and value.rank <= 2 and value.shape[:-1] in ((), (1,)):
            row = value.array.astype(np.float64).ravel()
            return {CONSTANT: row if row.size == 1 else row[start:stop]}
        if node is None or value in self.whole or value not in self.varying:
            return itself

        def operand(index: int) -> Polynomial:
            other = node.input(index)
            if other.constant is None and Columns.all_of(other).width != value.size(1):
                raise Mismatch
            return self.expand(columns.of(other), depth)

        match node.kind:
            case "Add" | "Sum":
                return reduce(_sum, map(operand, range(len(node.inputs))))
            case "Sub":
                return _sum(operand(0), scaled(operand(1), -1))
            case "Neg":
                return scaled(operand(0), -1)
            case "Mul":
                return _product(operand(0), operand(1))
            case "Div" if list(operand(1)) == [CONSTANT] and operand(1)[CONSTANT].all():
                return scaled(operand(0), 1 / operand(1)[CONSTANT])
            case "Gemm":
                bias = scaled(operand(2), node.attr("beta")) if node.optional(2) else {}
                return _sum(scaled(itself, node.attr("alpha")), bias)
            case "Clip":
                low, high = clip_range(node)
                return _sum(scaled(itself, high - low), {CONSTANT: np.full(1, low)})
        source = _source(node, columns)
        return itself if source is None else self.expand(source, depth)


def clip_range(clip: Node) -> tuple[float, float]:
    low, high = (
        float(bound.array.item()) if bound else np.nan for bound in (clip.optional(1), clip.optional(2))
    )
    if not -np.inf < low < high < np.inf:
        raise Mismatch
    return low, high


def parts(value: Value) -> list[tuple[Value, int]]:
    """The matrices that are joined side by side in `value`, each with its first column."""
    joined = value.made_by("Concat")
    if joined is None or value.rank != 2 or axis_of(joined) != 1:
        return [(value, 0)]
    starts = itertools.accumulate((part.size(1) for part in joined.given), initial=0)
    return list(zip(joined.given, starts, strict=False))


def _source(node: Node, columns: Columns) -> Columns | None:
    """Where the columns come from, if the node only cuts or joins matrices."""
    value, start, stop = columns
    if node.kind == "Concat":
        for part, first in parts(value):
            if part is not value and first <= start and stop <= first + part.size(1):
                return Columns(part, start - first, stop - first)
    elif node.kind == "Split" and axis_of(node) == 1:
        first = sum(earlier.size(1) for earlier in node.outputs[: value.index])
        return Columns(node.input(0), first + start, first + stop)
    elif node.kind == "Slice" and all(bound.constant is not None for bound in node.given[1:]):
        x, taken = node.input(0), cuts(node)
        keeps_rows = 0 not in taken or (taken[0].step == 1 and value.shape[0] == x.shape[0])
        if keeps_rows and 1 in taken and taken[1].step == 1:
            first = indices_of(taken[1], x.size(1)).start
            return Columns(x, first + start, first + stop)
    return None


def has_terms(polynomial: Polynomial, terms: dict[tuple[Columns, ...], int]) -> bool:
    """Whether it is exactly this sum."""
    wanted = {frozenset(term): factor for term, factor in terms.items()}
    return wanted.keys() == polynomial.keys() and all(
        np.abs(polynomial[term] - factor).max() <= ROUNDING for term, factor in wanted.items()
    )


def scaled(polynomial: Polynomial, factor: Array | float) -> Polynomial:
    return {term: coefficient * factor for term, coefficient in polynomial.items()}


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    total = a | {term: a[term] + factor if term in a else factor for term, factor in b.items()}
    if len(total) > MOST_TERMS:
        raise Mismatch
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for (left, x), (right, y) in itertools.product(a.items(), b.items()):
        if left & right:  # no cell squares anything
            raise Mismatch
        total = _sum(total, {left | right: x * y})
    return total
