"""Elementwise operators."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, op, traits
from graphport.ops.matching import scalar_of
from graphport.rewrite import NO_MATCH, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import broadcast_sizes, int32
from graphport.targets.tflite.lowering.lowerings import lowering, selection

_SAME_NAME = traits.kinds("""
    Abs Add Cast Ceil Cos Div Equal Exp Floor Greater Less Log Mul Neg Relu Round Sign Sin Sqrt Sub Tanh""")
#: The operators that one builtin computes from the same operands.
DIRECT = {
    **{kind: kind.upper() for kind in sorted(_SAME_NAME)},
    **{kind: f"LOGICAL_{kind.upper()}" for kind in ("And", "Not", "Or")},
    "GreaterOrEqual": "GREATER_EQUAL",
    "HardSwish": "HARD_SWISH",
    "LessOrEqual": "LESS_EQUAL",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Sigmoid": "LOGISTIC",
    "Where": "SELECT_V2",
    "Xor": "NOT_EQUAL",
}
#: The bounds of the builtins that clamp. RELU_0_TO_1 is missing because XNNPACK does not take it.
CLAMPS = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1"}
_POWERS = {2.0: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}
_OF_WIDE_INTEGERS: dict[str, Callable[[Value], Value]] = {
    "Abs": lambda x: op("Max", x, op("Neg", x)),
    "Relu": lambda x: op("Max", x, 0),
    "Sign": lambda x: op("Min", op("Max", x, -1), 1),
}


@lowering("Dropout")
def lower_dropout(node: Node) -> Outcome:
    """Nothing, outside training"""
    x = node.input(0)
    return NO_MATCH if traits.has_effects(node) else [x, op("Expand", True, op("Shape", x))]


@lowering("IsInf")
def lower_is_inf(node: Node) -> Outcome:
    """EQUAL"""
    signs = [sign for sign, name in ((1.0, "detect_positive"), (-1.0, "detect_negative")) if node.attr(name)]
    tests = [op("Equal", node.input(0), sign * math.inf) for sign in signs or [math.nan]]
    return op("Or", *tests) if len(tests) > 1 else tests[0]


@lowering("Sum", "Mean", "Max", "Min")
def lower_variadic(node: Node) -> Outcome:
    """A chain of ADD, MAXIMUM or MINIMUM"""
    pairwise = node.kind if node.kind in DIRECT else "Add"
    if pairwise == node.kind and len(node.inputs) == 2:
        return NO_MATCH
    total = reduce(lambda a, b: op(pairwise, a, b), node.given)
    return op("Div", total, len(node.inputs)) if node.kind == "Mean" else total


@lowering("HardSigmoid")
def lower_hard_sigmoid(node: Node) -> Outcome:
    """RELU6, which fuses into the ADD before it, between MULs"""
    x, slope = node.input(0), float(np.float32(6 * node.attr("alpha")))
    x = x if math.isclose(slope, 1, rel_tol=1e-6) else op("Mul", x, slope)
    return op("Mul", op("Clip", op("Add", x, 6 * node.attr("beta")), 0, 6), 1 / 6)


@lowering("Swish")
def lower_swish(node: Node) -> Outcome:
    """LOGISTIC and MUL"""
    x, alpha = node.input(0), node.attr("alpha")
    return op("Mul", x, op("Sigmoid", x if alpha == 1 else op("Mul", x, alpha)))


@lowering("Mod")
def lower_truncating_mod(node: Node) -> Outcome:
    """With the sign of the dividend: FLOOR_MOD of the magnitudes"""
    if not node.attr("fmod"):
        return NO_MATCH
    a, b = node.given
    return op("Mul", op("Sign", a), op("Mod", op("Abs", a), op("Abs", b)))


@lowering(*_OF_WIDE_INTEGERS)
def lower_on_wide_integers(node: Node) -> Outcome:
    """For integers that its own builtin cannot hold, MAXIMUM and MINIMUM"""
    x = node.input(0)
    if x.dtype != np.int64 and not (node.kind == "Relu" and x.dtype == np.int32):
        return NO_MATCH
    return _OF_WIDE_INTEGERS[node.kind](x)


@selection(*DIRECT)
def select_elementwise(node: Node) -> Outcome:
    """The builtin of the same meaning"""
    if node.kind == "Cast" and node.input(0).dtype == node.output.dtype:
        return node.input(0)
    if node.kind == "Not" and (equal := node.input(0).made_by("tflite.EQUAL")):
        return builtin("NOT_EQUAL", *equal.given)
    result = builtin(DIRECT[node.kind], *node.given, facts=node.output.facts.without_contents())
    if node.kind == "Where" and node.output.facts.shape is None:
        # With operands of one element each, SELECT_V2 keeps the shape that the file states for its result.
        return builtin(
            "RESHAPE", result, reduce(broadcast_sizes, (int32(op("Shape", x)) for x in node.given))
        )
    return result


@selection("Mod")
def select_mod(node: Node) -> Outcome:
    """FLOOR_MOD"""
    return builtin("FLOOR_MOD", *node.given)


def _is_huge(bound: Value) -> bool:
    return abs(scalar_of(bound) or 0) >= float(np.finfo(np.float32).max)


@selection("Clip")
def select_clip(node: Node) -> Outcome:
    """RELU, RELU6 or RELU_N1_TO_1, or else MAXIMUM and MINIMUM"""
    x, low, high = node.input(0), node.optional(1), node.optional(2)
    if x.dtype.kind == "f":
        if low and high and _is_huge(low) != _is_huge(high):  # opsets before 11 have that for "no bound"
            low, high = (None, high) if _is_huge(low) else (low, None)
        bounds = scalar_of(low) if low else -math.inf, scalar_of(high) if high else math.inf
        for known, name in CLAMPS.items():
            if bounds == known:
                return builtin(name, x)
    if low:
        x = op("Relu", x) if scalar_of(low) == 0 and x.dtype.kind == "f" else op("Max", x, low)
    return op("Min", x, high) if high else x


@selection("Pow")
def select_pow(node: Node) -> Outcome:
    """POW; SQUARE, SQRT or RSQRT for their exponents, since XNNPACK takes these"""
    x, y = node.given
    exponent = scalar_of(y) if y.facts.shape == () or y.rank <= x.rank else None
    if x.dtype.kind != "f" and y.dtype.kind == "f":
        return cast(op("Pow", cast(x, y.dtype), y), x.dtype)
    if exponent in (1, 3):
        return reduce(lambda a, b: op("Mul", a, b), [x] * int(exponent))
    if exponent in _POWERS:
        return builtin(_POWERS[exponent], x)
    return op("Reciprocal", x) if exponent == -1 else builtin("POW", x, cast(y, x.dtype))


@selection("Elu")
def select_elu(node: Node) -> Outcome:
    """ELU, scaled on the negative side unless alpha is 1"""
    x, alpha = node.input(0), node.attr("alpha")
    if alpha == 1:
        return builtin("ELU", x)
    return op("Add", op("Relu", x), op("Mul", op("Elu", op("Min", x, 0)), alpha))


@selection("Gelu")
def select_gelu(node: Node) -> Outcome:
    """GELU"""
    return builtin("GELU", node.input(0), approximate=node.attr("approximate") == "tanh")


@selection("LeakyRelu", "PRelu")
def select_leaky_relu(node: Node) -> Outcome:
    """PRELU, or LEAKY_RELU for one slope"""
    x = node.input(0)
    slope = node.attr("alpha") if node.kind == "LeakyRelu" else scalar_of(node.input(1))
    if slope is None:
        return builtin("PRELU", x, node.input(1))
    return builtin("LEAKY_RELU", x, alpha=slope) if slope else builtin("RELU", x)
