"""Recognizing the cells of ONNX's GRU, LSTM and RNN in polynomials, and reading off their weights.

    RNN    h' = f(x W + h R + b)
    GRU    h' = z h + (1 - z) g(x W + (r h) R + b),  or  g(x W + b + r (h R + b')) for the candidate
    LSTM   c' = f c + i g(x W + h R + b),  h' = o k(c'),  where f and i may peep at c, and o at c'

The gates z, r, f, i and o are each an activation of x W + h R + b. Whatever a gate reads besides the cell's
own state is the input x.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.passes.recurrent.algebra import (
    CONSTANT,
    ROUNDING,
    Algebra,
    Columns,
    Polynomial,
    clip_range,
    has_terms,
    parts,
    scaled,
)
from graphport.passes.recurrent.loops import Mismatch

#: A HardSigmoid is restated with ONNX's default slope, since runtimes disagree on how to list any other.
HARD_SLOPE, HARD_CENTRE = 0.2, 0.5
#: For these, 1 - f(x) = f(-x).
_SYMMETRIC = ("Sigmoid", "HardSigmoid")
_ACTIVATIONS = (*_SYMMETRIC, "Tanh", "Relu", "Softsign", "Clip")


class Slot(NamedTuple):
    """A state of the loop, or a part of one, and what a step makes of it."""

    current: Columns
    following: Value


@dataclass
class Preactivation:
    """A sum of matrix products and a bias. A vector in place of a matrix is its diagonal."""

    bias: Array
    weights: dict[Columns, Array] = field(default_factory=dict)

    def add(self, source: Columns, weight: Array) -> None:
        self.weights[source] = self.matrix(source) + _dense(weight) if source in self.weights else weight

    def matrix(self, source: Columns) -> Array:
        return _dense(self.weights.get(source, np.zeros((source.width, self.bias.size))))


class Cell(NamedTuple):
    kind: str
    #: The hidden state, and then an LSTM's cell state.
    slots: tuple[Slot, ...]
    activations: tuple[str, ...]
    #: In ONNX's order. Each has the hidden state and the inputs as its sources.
    gates: tuple[Preactivation, ...]
    #: The bias that a GRU's reset gate scales, if that applies after the matrix product.
    reset_bias: Array | None = None
    peepholes: Array | None = None
    #: Where an LSTM clips its cell state, on either side of zero.
    limit: float = math.inf

    @property
    def inputs(self) -> list[Columns]:
        sources = dict.fromkeys(source for gate in self.gates for source in gate.weights)
        return [source for source in sources if source != self.slots[0].current]

    def parameters(self) -> tuple[Array, Array, Array]:
        """W, R and B, for one direction."""
        inputs = np.block([[gate.matrix(source) for gate in self.gates] for source in self.inputs])
        recurrent = np.hstack([gate.matrix(self.slots[0].current) for gate in self.gates])
        biases = np.zeros((2, len(self.gates), recurrent.shape[0]))
        biases[0] = [gate.bias for gate in self.gates]
        if self.reset_bias is not None:
            biases[1, -1] = self.reset_bias
        w, r, b = (np.ascontiguousarray(a[None], np.float32) for a in (inputs.T, recurrent.T, biases.ravel()))
        return w, r, b


def find_cells(varying: Collection[Value], slots: Sequence[Slot]) -> list[Cell]:
    """The cells that these slots make up, with none left over."""
    cells: list[Cell] = []
    left = {slot.following: slot for slot in slots}
    results = set(left)
    for slot in slots:
        # What other slots get in this step is left whole: it is a new cell state, or the input from a layer below.
        algebra = Algebra(varying, results - {slot.following})
        reader = _Reader(algebra, slot)
        for recognize in (reader.gru, reader.lstm, reader.rnn):
            with suppress(Mismatch):
                cell = recognize(left)
                if all(left.get(each.following) == each for each in cell.slots) and cell.inputs:
                    cells.append(cell)
                    left = {value: each for value, each in left.items() if each not in cell.slots}
                    break
    if sum(len(cell.slots) for cell in cells) != len(slots):
        raise Mismatch
    return cells


class _Reader:
    """Tries a slot as the hidden state of each kind of cell."""

    def __init__(self, algebra: Algebra, slot: Slot) -> None:
        self.algebra, self.slot, self.h = algebra, slot, slot.current

    def rnn(self, _: dict[Value, Slot]) -> Cell:
        update, (gate,) = self._update(self.slot, 1)
        if not has_terms(update, {(gate,): 1}):
            raise Mismatch
        activation, argument = self._opened(gate)
        return Cell("RNN", (self.slot,), (activation,), (self._affine(argument),))

    def gru(self, _: dict[Value, Slot]) -> Cell:
        update, factors = self._update(self.slot, 2)
        h = self.h
        for z, c in itertools.permutations(factors):
            keeps = has_terms(update, {(z, h): 1, (c,): 1, (z, c): -1})
            if keeps or has_terms(update, {(z, c): 1, (h,): 1, (z, h): -1}):
                (f, z_sum), (g, c_sum) = self._opened(z), self._opened(c)
                reset, candidate, reset_bias = self._candidate(c_sum)
                reset_f, r_sum = self._opened(reset)
                if reset_f == f and (keeps or f in _SYMMETRIC):
                    update_gate = self._affine(z_sum if keeps else scaled(z_sum, -1))
                    gates = update_gate, self._affine(r_sum), candidate
                    return Cell("GRU", (self.slot,), (f, g), gates, reset_bias)
        raise Mismatch

    def _candidate(self, total: Polynomial) -> tuple[Columns, Preactivation, Array | None]:
        """A GRU's reset gate, its candidate's weights, and the bias that the gate scales."""
        for reset in {factor for term in total if len(term) == 2 for factor in term}:
            if reset.value.made_by(*_ACTIVATIONS):
                inner = self._affine({term - {reset}: k for term, k in total.items() if reset in term})
                outer = self._affine({term: k for term, k in total.items() if reset not in term})
                if list(inner.weights) == [self.h] and self.h not in outer.weights:
                    return reset, Preactivation(outer.bias, outer.weights | inner.weights), inner.bias
        affine = self._affine(total)
        for source in affine.weights if self.h not in affine.weights else ():
            with suppress(Mismatch):
                product = self.algebra.expand(source)
                for reset in {factor for term in product for factor in term} - {self.h}:
                    if has_terms(product, {(reset, self.h): 1}):
                        weights = {self.h if key == source else key: w for key, w in affine.weights.items()}
                        return reset, Preactivation(affine.bias, weights), None
        raise Mismatch

    def lstm(self, slots: dict[Value, Slot]) -> Cell:
        output, factors = self._update(self.slot, 2)
        for o, squashed in itertools.permutations(factors):
            k, argument = self._opened(squashed)
            sources = [factor for term in argument for factor in term]
            memory = slots.get(sources[0].value) if sources else None
            squashes_memory = memory and has_terms(argument, {(Columns.all_of(memory.following),): 1})
            if memory and squashes_memory and has_terms(output, {(o, squashed): 1}):
                return self._with_memory(memory, o, k)
        raise Mismatch

    def _with_memory(self, memory: Slot, o: Columns, k: str) -> Cell:
        whole = {*self.algebra.whole, self.slot.following} - {memory.following}
        unclipped, limit = memory, math.inf
        if clip := memory.following.made_by("Clip"):
            unclipped, (low, limit) = Slot(memory.current, clip.input(0)), clip_range(clip)
            if low != -limit:
                raise Mismatch
        update, factors = _Reader(Algebra(self.algebra.varying, whole), memory)._update(unclipped, 3)
        for f, i, g in itertools.permutations(factors):
            if has_terms(update, {(f, memory.current): 1, (i, g): 1}):
                names, sums = zip(*map(self._opened, (i, o, f, g)), strict=True)
                if len(set(names[:3])) == 1:
                    gates = tuple(map(self._affine, sums))
                    seen = memory.current, Columns.all_of(memory.following), memory.current
                    peepholes = np.concatenate(list(map(_peephole, gates, seen)))
                    used = peepholes[None].astype(np.float32) if peepholes.any() else None
                    activations = names[0], names[3], k
                    return Cell("LSTM", (self.slot, memory), activations, gates, peepholes=used, limit=limit)
        raise Mismatch

    def _update(self, slot: Slot, count: int) -> tuple[Polynomial, list[Columns]]:
        """What a step makes of a slot, and its factors besides the slot itself, which must be so many."""
        update = self.algebra.expand(Columns.all_of(slot.following))
        factors = {factor for term in update for factor in term} - {slot.current}
        if len(factors) != count or not all(factor.value.made_by(*_ACTIVATIONS) for factor in factors):
            raise Mismatch
        return update, sorted(factors, key=lambda factor: (_maker(factor).position, factor.start))

    def _opened(self, gate: Columns) -> tuple[str, Polynomial]:
        """The activation that makes these columns, and what it is applied to."""
        node = gate.value.made_by(*_ACTIVATIONS)
        if node is None:
            raise Mismatch
        argument = self.algebra.expand(gate.of(node.input(0)))
        if node.kind == "Clip":
            low, high = clip_range(node)
            slope, offset = 1 / (high - low), -low / (high - low)
        elif node.kind == "HardSigmoid":
            slope, offset = node.attr("alpha"), node.attr("beta")
        else:
            return node.kind, argument
        argument = scaled(argument, slope / HARD_SLOPE)
        bias = argument.pop(CONSTANT, np.zeros(1)) + (offset - HARD_CENTRE) / HARD_SLOPE
        return "HardSigmoid", argument | ({CONSTANT: bias} if np.abs(bias).max() > ROUNDING else {})

    def _affine(self, total: Polynomial) -> Preactivation:
        width = self.h.width
        affine = Preactivation(np.zeros(width) + total.get(CONSTANT, 0))
        for term, coefficient in total.items():
            if len(term) > 1:
                raise Mismatch
            for columns in term:
                product = columns.value.made_by("MatMul", "Gemm")
                if product is None or columns.value not in self.algebra.varying:
                    if columns.value.made_by("Clip"):
                        raise Mismatch
                    affine.add(columns, np.ones(width) * coefficient)
                    continue
                matrix = _matrix(product)[:, columns.start : columns.stop] * coefficient
                for part, first in parts(product.input(0)):
                    source = self.algebra.lone(Columns.all_of(part))
                    affine.add(source, matrix[first : first + source.width])
        return affine


def _maker(columns: Columns) -> Node:
    assert columns.value.node is not None
    return columns.value.node


def _matrix(product: Node) -> Array:
    matrix = product.input(1).constant
    if matrix is None:
        raise Mismatch("its weights are not constant")
    if matrix.ndim != 2 or product.attr("transA"):
        raise Mismatch
    return matrix.T if product.attr("transB") else matrix


def _peephole(gate: Preactivation, seen: Columns) -> Array:
    weight = gate.weights.pop(seen, np.zeros(seen.width))
    if weight.ndim != 1:
        raise Mismatch
    return weight


def _dense(weight: Array) -> Array:
    return np.diag(weight) if weight.ndim == 1 else weight
