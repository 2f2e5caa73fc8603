"""Functions that no builtin computes, as formulas that keep their relative precision.

So no formula subtracts numbers that are nearly equal, or squares one that may be large. None takes a LOG
near 1 either, where XNNPACK's is only within 1e-7 of the result, not within 1e-7 times the result.
"""

import math
from collections.abc import Callable

from graphport.graph import Node, Value
from graphport.ops import constant, op
from graphport.rewrite import NO_MATCH, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonzero

#: A minimax fit in x², with which tanh(x p(x²)) is within 1e-7 of erf(x), relatively.
_ERF = (1.41892922e-7, -5.66901399e-6, 8.7639782e-5, -6.19789343e-4, -1.91827189e-4, 0.102769055, 1.12837927)
#: A minimax fit, with which s (a + b / (c - s²)) is within 1.2e-6 of 2 atanh(s), relatively, up to `_SMALL`.
_ATANH, _SMALL = (0.91136954, 1.77863127, 1.63382114), 1 / 3
#: From here on, exp(-x) is lost in the rounding of exp(x).
_ONE_SIDED = 20.0


def polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    """The highest power comes first."""
    result = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = op("Mul", result, x)
        result = op("Add", result, coefficient) if coefficient else result
    return result


def _square(x: Value) -> Value:
    return op("Mul", x, x)


def _twice_atanh(small: Value) -> Value:
    """It is log((1 + s) / (1 - s)), and so serves for every logarithm near 1."""
    a, b, c = _ATANH
    return op("Mul", small, op("Add", op("Div", b, nonzero(op("Sub", c, _square(small)))), a))


def _atanh(x: Value) -> Value:
    far = op("Sub", op("Log", op("Add", 1, x)), op("Log", op("Sub", 1, x)))
    return op("Mul", op("Where", op("Less", op("Abs", x), _SMALL), _twice_atanh(x), far), 0.5)


def _log_of_sum_with_root(x: Value, kind: str) -> Value:
    """log(x + sqrt(x² ± 1)), for an x that is not small."""
    root = op("Sqrt", op(kind, 1, _square(op("Reciprocal", x))))
    return op("Add", op("Log", x), op("Log", op("Add", root, 1)))


def _asinh(x: Value) -> Value:
    size, limit = op("Abs", x), 2 * _SMALL / (1 - _SMALL**2)
    near = _twice_atanh(op("Div", x, op("Add", op("Sqrt", op("Add", _square(x), 1)), 1)))
    far = op("Mul", op("Sign", x), _log_of_sum_with_root(op("Max", size, limit), "Add"))
    return op("Where", op("GreaterOrEqual", size, limit), far, near)


def _acosh(x: Value) -> Value:
    near = _twice_atanh(op("Div", op("Sqrt", op("Sub", x, 1)), nonzero(op("Sqrt", op("Add", x, 1)))))
    limit = (1 + _SMALL**2) / (1 - _SMALL**2)
    far = _log_of_sum_with_root(op("Max", x, limit), "Sub")
    return op("Where", op("GreaterOrEqual", x, limit), far, near)


def _half_exp(size: Value) -> Value:
    """exp(size) / 2, which overflows later than exp(size), and then to infinity since SQUARE does not clamp."""
    return op("Pow", op("Mul", op("Exp", op("Mul", size, 0.5)), math.sqrt(0.5)), 2.0)


def _cosh(x: Value) -> Value:
    size = op("Abs", x)
    half = _half_exp(size)
    return op("Where", op("Greater", size, _ONE_SIDED), half, op("Add", half, op("Div", 0.25, half)))


def _sinh(x: Value) -> Value:
    cosh = _cosh(x)
    signed = op("Where", op("Less", x, 0), op("Neg", cosh), cosh)
    return op("Where", op("Greater", op("Abs", x), _ONE_SIDED), signed, op("Mul", op("Tanh", x), cosh))


def _softplus(x: Value) -> Value:
    """max(x, 0) + log(1 + u) with u = exp(-|x|). That is 2 atanh(u / (2 + u)), and the fraction is a sigmoid."""
    return op("Add", op("Relu", x), _twice_atanh(op("Sigmoid", op("Sub", -math.log(2), op("Abs", x)))))


def _angle(y: Value, x: Value) -> Value:
    return builtin("ATAN2", y, x, facts=y.facts.without_contents())


def _other_leg(x: Value) -> Value:
    """sqrt(1 - x²)"""
    return op("Sqrt", op("Mul", op("Sub", 1, x), op("Add", 1, x)))


FORMULAS: dict[str, Callable[[Value], Value]] = {
    "Acos": lambda x: _angle(_other_leg(x), x),
    "Acosh": _acosh,
    "Asin": lambda x: _angle(x, _other_leg(x)),
    "Asinh": _asinh,
    "Atan": lambda x: _angle(x, op("Expand", constant(1, x.dtype), op("Shape", x))),
    "Atanh": _atanh,
    "Cosh": _cosh,
    "Erf": lambda x: op("Tanh", op("Mul", x, polynomial(_square(x), _ERF))),
    "Identity": lambda x: x,
    "IsNaN": lambda x: op("Not", op("Equal", x, x)),
    "Reciprocal": lambda x: op("Div", 1, x),
    "Sinh": _sinh,
    "Softplus": _softplus,
    "Tan": lambda x: op("Div", op("Sin", x), nonzero(op("Cos", x))),
}


@lowering(*FORMULAS)
def lower_by_formula(node: Node) -> Outcome:
    """A formula of other elementwise builtins"""
    return FORMULAS[node.kind](node.input(0))


@lowering("Mish", "Tanh")
def lower_mish(node: Node) -> Outcome:
    """The Tanh of a Softplus, as in Mish, is a fraction in one LOGISTIC"""
    softplus = node if node.kind == "Mish" else node.input(0).made_by("Softplus")
    if softplus is None:
        return NO_MATCH
    x = softplus.input(0)
    chance = op("Sigmoid", x)
    top = op("Mul", chance, op("Sub", 2, chance))
    gate = op("Div", top, nonzero(op("Sub", 2, top)))
    return op("Mul", x, gate) if node.kind == "Mish" else gate
