"""Recognizing SiLU, HardSwish, GELU and Mish, as one operator or as exporters spell them out.

Each is `x * gate(x)` with a gate that rises from 0 to 1. So it comes from 0 at minus infinity, falls to a single
minimum at some negative x, and rises from there on, through 0 at 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.graph.traversal import upstream
from graphport.ops.matching import both_orders
from graphport.ops.qonnx.ranges import is_rounded_by_annotation
from graphport.passes.fusion.activations import GELU_TANH, ramp_of
from graphport.passes.fusion.polynomials import is_polynomial, linear_sources, polynomial

#: Where each function has its minimum.
_SILU, _GELU, _GELU_BY_TANH, _MISH, _HARD_SWISH = -1.2784645, -0.7517915, -0.7524614, -1.1924312, -1.5
_GATES = ("Sigmoid", "Erf", "Tanh", "HardSigmoid", "Clip")


@dataclass(frozen=True)
class Gated:
    """A gated activation of `x`."""

    x: Value
    #: In the order in which they run. The last gives the result.
    nodes: list[Node]
    #: The x at which it is least.
    bottom: float

    @property
    def reaches_zero(self) -> bool:
        """Whether the gate closes fully, and does not just tend to 0."""
        return any(node.kind in ("HardSwish", "HardSigmoid", "Clip") for node in self.nodes)

    def __call__(self, x: Array) -> Array:
        """Node by node in float32, as the source does it, so that a tie stays one."""
        known = {self.x: x}
        for node in self.nodes:
            operands = [
                value and (known[value] if value in known else value.array.flat[0]) for value in node.inputs
            ]
            with np.errstate(all="ignore"):
                known[node.output] = np.asarray(_KERNELS[node.kind](node, *operands), np.float32)
        return known[self.nodes[-1].output]


def gated_at(value: Value) -> Gated | None:
    """The activation that makes `value`, up to a positive factor."""
    node = value.node
    found = None if node is None or value.facts.dtype != np.float32 else _fused(node) or _spelled_out(node)
    if found is None:
        return None
    x, bottom = found
    nodes = upstream([value], lambda inner: inner is not x.node and inner.output.constant is None)
    if x.facts.shape != value.facts.shape or any(is_rounded_by_annotation(inner.output) for inner in nodes):
        return None
    return Gated(x, nodes, bottom)


def _fused(node: Node) -> tuple[Value, float] | None:
    if node.kind == "Gelu":
        return node.input(0), _GELU_BY_TANH if node.attr("approximate") == "tanh" else _GELU
    if node.kind == "Swish" and node.attr("alpha") > 0:
        return node.input(0), _SILU / node.attr("alpha")
    bottom = {"HardSwish": _HARD_SWISH, "Mish": _MISH}.get(node.kind)
    return None if bottom is None else (node.input(0), bottom)


def _spelled_out(node: Node) -> tuple[Value, float] | None:
    """`(factor * x) * (a * gate + b)`"""
    if node.kind != "Mul" or any(value.constant is not None for value in node.given):
        return None
    for left, right in both_orders(node):
        for gated, a, b in linear_sources(right):
            gate = gated.made_by(*_GATES)
            for x, factor, offset in linear_sources(left) if gate else ():
                if gate and offset == 0 and factor * a > 0 and (bottom := _bottom(x, gate, b / a)):
                    return x, bottom
    return None


def _bottom(x: Value, gate: Node, shift: float) -> float | None:
    """Where `x * (gate + shift)` is least, if it is one of the known functions."""
    inner = gate.input(0)
    if gate.kind == "Tanh":
        if (softplus := inner.made_by("Softplus")) and softplus.input(0) is x:
            return _MISH if shift == 0 else None
        return _GELU_BY_TANH if shift == 1 and is_polynomial(inner, x, GELU_TANH) else None
    line = polynomial(inner, x)
    if line is None or len(line) != 2 or not line[1] > 0:
        return None
    start, rate = map(float, line)
    if gate.kind == "Sigmoid":
        return _SILU / rate if start == shift == 0 else None
    if gate.kind == "Erf":
        return _GELU / (rate * math.sqrt(2)) if (start, shift) == (0, 1) else None
    if (ramp := ramp_of(gate)) is None:
        return None
    _, slope, offset, _, base = ramp
    at_zero = slope * start + offset
    return -at_zero / (2 * slope * rate) if base + shift == 0 and slope > 0 and 0 < at_zero <= 1 else None


def _wide(function: Callable[[Node, Array], Array]) -> Callable[[Node, Array], Array]:
    """Runtimes differ in the last bits of these, so they are computed in float64."""
    return lambda node, x: function(node, x.astype(np.float64))


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def _gelu(node: Node, x: Array) -> Array:
    if node.attr("approximate") == "tanh":
        return np.asarray(x / 2 * (1 + np.tanh(GELU_TANH[1] * x + GELU_TANH[3] * x**3)))
    return np.asarray(x / 2 * (1 + _erf(x / math.sqrt(2))))


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(np.float32(alpha) * x + np.float32(beta), 0, 1))


_KERNELS: dict[str, Callable[..., Array]] = {
    "Add": lambda node, a, b: a + b,
    "Sub": lambda node, a, b: a - b,
    "Mul": lambda node, a, b: a * b,
    "Div": lambda node, a, b: a / b,
    "Pow": lambda node, a, b: a**b,
    "Neg": lambda node, x: -x,
    "Clip": lambda node, x, low, high: np.clip(x, low, high),
    "HardSigmoid": lambda node, x: _hard_sigmoid(x, node.attr("alpha"), node.attr("beta")),
    "HardSwish": lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Erf": _wide(lambda node, x: _erf(x)),
    "Gelu": _wide(_gelu),
    "Mish": _wide(lambda node, x: x * np.tanh(np.logaddexp(x, 0))),
    "Sigmoid": _wide(lambda node, x: 1 / (1 + np.exp(-x))),
    "Softplus": _wide(lambda node, x: np.logaddexp(x, 0)),
    "Swish": _wide(lambda node, x: x / (1 + np.exp(-node.attr("alpha") * x))),
    "Tanh": _wide(lambda node, x: np.tanh(x)),
}
