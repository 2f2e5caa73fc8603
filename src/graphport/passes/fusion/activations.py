"""Activations that exporters spell out.

Most are `x * gate(x)`. A constant factor that is left over stays as a Mul, and cancels against the one
that follows in the source.
"""

import math
from collections.abc import Callable

from graphport.graph import Node, Value
from graphport.ops import op
from graphport.ops.matching import both_orders
from graphport.passes.cleanup.logic import bounds_of
from graphport.passes.fusion.polynomials import KINDS, are_close, is_polynomial, linear_sources, polynomial
from graphport.rewrite import NO_MATCH, Context, Decline, Outcome, rule

GELU_TANH = (0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi))

#: Given x, a gate's node, and `a, b` of the factor `a * gate + b`: the fused result and what it is to be scaled by.
Gate = Callable[[Value, Node, float, float], tuple[Value, float] | None]


def _gated(product: Node, kinds: tuple[str, ...], fuse: Gate) -> Outcome:
    if product.output.dtype.kind != "f" or any(value.constant is not None for value in product.given):
        return NO_MATCH
    for left, right in both_orders(product):
        for gated, a, b in linear_sources(right) if right.made_by(*kinds, *KINDS) else ():
            if (gate := gated.made_by(*kinds)) is None:
                continue
            for x, factor, offset in linear_sources(left):
                if offset == 0 and (found := fuse(x, gate, a, b)):
                    result, scale = found[0], found[1] * factor
                    return result if are_close([scale], [1], x) else op("Mul", result, scale)
    return NO_MATCH


@rule("Mul", exact=False)
def fuse_gelu(node: Node, context: Context) -> Outcome:
    """x (1 + erf(x / sqrt 2)) / 2 = Gelu(x), and likewise its approximation by tanh"""

    def fuse(x: Value, gate: Node, a: float, b: float) -> tuple[Value, float] | None:
        is_erf = gate.kind == "Erf"
        if a != b or not is_polynomial(gate.input(0), x, (0, math.sqrt(0.5)) if is_erf else GELU_TANH):
            return None
        return op("Gelu", x, approximate=None if is_erf else "tanh"), 2 * a

    fused = _gated(node, ("Erf", "Tanh"), fuse)
    return fused if context.opset >= 20 or fused is NO_MATCH else Decline("Gelu needs --opset 20")


@rule("Mul", exact=False, ties=True)
def fuse_hard_swish(node: Node, context: Context) -> Outcome:
    """x * Clip(x + 3, 0, 6) / 6 = HardSwish(x), or x * HardSigmoid(x) before opset 14"""

    def fuse(x: Value, gate: Node, a: float, b: float) -> tuple[Value, float] | None:
        ramp = ramp_of(gate)
        line = ramp and polynomial(ramp[0], x)
        if ramp is None or line is None or len(line) != 2:
            return None
        _, slope, offset, height, base = ramp
        if a * base + b != 0 or not are_close([slope * line[1], slope * line[0] + offset], [1 / 6, 0.5], x):
            return None
        if context.opset >= 14:
            return op("HardSwish", x), a * height
        return op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5)), a * height

    gates = ("Clip", "HardSigmoid") if context.opset >= 14 else ("Clip",)
    return _gated(node, gates, fuse) if node.output.dtype.itemsize <= 4 else NO_MATCH


def ramp_of(node: Node) -> tuple[Value, float, float, float, float] | None:
    """`x, slope, offset, height, base` of a node that gives `height * clip(slope * x + offset, 0, 1) + base`."""
    if node.kind == "HardSigmoid":
        return node.input(0), node.attr("alpha"), node.attr("beta"), 1, 0
    bounds = bounds_of(node)
    if bounds is None or not 0 < (height := bounds[2] - bounds[1]) < math.inf:
        return None
    return bounds[0], 1 / height, -bounds[1] / height, height, bounds[1]


@rule("Mul", "Div", "Add", "Clip", "HardSigmoid", exact=False)
def fuse_hard_sigmoid(node: Node) -> Outcome:
    """A line that is clipped and scaled to lie between 0 and 1 = HardSigmoid"""
    if node.output.dtype.kind != "f" or node.output.dtype.itemsize > 4:
        return NO_MATCH
    if node.kind in KINDS and not any(value.made_by("Clip", *KINDS) for value in node.given):
        return NO_MATCH
    for value, a, b in linear_sources(node.output):
        if (clip := value.made_by("Clip", "HardSigmoid")) and (ramp := ramp_of(clip)):
            inner, slope, offset, height, base = ramp
            if a * base + b == 0 and are_close([a * height], [1], value):
                *_, (x, factor, shift) = linear_sources(inner)
                return op("HardSigmoid", x, alpha=slope * factor, beta=slope * shift + offset)
    return NO_MATCH


@rule("Mul", exact=False)
def fuse_mish(node: Node, context: Context) -> Outcome:
    """x * Tanh(Softplus(x)) = Mish(x)"""

    def fuse(x: Value, gate: Node, a: float, b: float) -> tuple[Value, float] | None:
        softplus = gate.input(0).made_by("Softplus")
        return (op("Mish", x), a) if softplus and softplus.input(0) is x and b == 0 else None

    return _gated(node, ("Tanh",), fuse) if context.opset >= 18 else NO_MATCH


@rule("Mul", exact=False)
def fuse_swish(node: Node, context: Context) -> Outcome:
    """x * Sigmoid(a x) = Swish(x)"""

    def fuse(x: Value, gate: Node, a: float, b: float) -> tuple[Value, float] | None:
        line = polynomial(gate.input(0), x)
        return (
            (op("Swish", x, alpha=line[1]), a)
            if line is not None and len(line) == 2 and b == line[0] == 0
            else None
        )

    return _gated(node, ("Sigmoid",), fuse) if context.opset >= 24 else NO_MATCH


@rule("Max", exact=True)
def fuse_leaky_relu(node: Node) -> Outcome:
    """Max(x, x * a) = LeakyRelu(x), for a between 0 and 1"""
    for x, scaled in both_orders(node):
        product = scaled.made_by("Mul")
        line = polynomial(scaled, x, depth=1) if product and x.dtype == "float32" else None
        if line is not None and len(line) == 2 and 0 < line[1] < 1:
            return op("LeakyRelu", x, alpha=line[1])
    return NO_MATCH


@rule("Div", "Reciprocal", exact=False)
def fuse_sigmoid(node: Node) -> Outcome:
    """1 / (1 + Exp(-x)) = Sigmoid(x)"""
    below = node.given[-1]
    if not below.made_by("Add") or (node.kind == "Div" and not is_polynomial(node.input(0), below, [1])):
        return NO_MATCH
    for value, a, b in linear_sources(below):
        if (exp := value.made_by("Exp")) and a == b == 1:
            for x, factor, shift in linear_sources(exp.input(0)):
                if (factor, shift) == (-1, 0):
                    return op("Sigmoid", x)
    return NO_MATCH
