"""Functions whose plain formula loses every digit near zero or in a tail."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np

from graphport.graph import Value
from graphport.ops import op
from graphport.ops.evaluation import evaluated
from graphport.ops.matching import both_orders
from graphport.readers.tensorflow.call import Call
from graphport.readers.tensorflow.operators.arithmetic import add, div, mul, square, sub, unless_zero, where
from graphport.readers.tensorflow.registry import operator, translates

#: A Chebyshev fit in t = 2 / (2 + x), with which t exp(p(t) - x²) is within 1.1e-7 of erfc(x), relatively, from 0.5 on.
_ERFC = (
    -0.1832533254,
    0.4816948851,
    -0.2644359489,
    -0.1725475911,
    -0.04220463086,
    0.06871103577,
    0.3772987588,
    0.999827608,
    -1.26550725,
)
_ERFCS = "the argument of each Erfc"


@operator("Erfc")
def erfc(call: Call) -> Value:
    x = call.input(0)
    start = 3.5 if x.dtype == np.float64 else 0.5  # up to here, 1 - erf(x) is more precise than the fit
    far = op("Max", x, start)
    t = div(2, add(far, 2))
    exponent = reduce(
        lambda total, term: add(mul(total, t), term), _ERFC[2:], add(mul(t, _ERFC[0]), _ERFC[1])
    )
    tail, plain = mul(t, op("Exp", sub(exponent, square(far)))), sub(1, op("Erf", x))
    y = where(op("Greater", x, start), tail, plain)
    call.importer.memory.setdefault(_ERFCS, {})[y] = x
    return y


@operator("Mul")
def multiply(call: Call) -> Value:
    """Keras writes GELU as x erfc(-x / sqrt 2) / 2, with the factors in any order."""
    arguments, factors = call.importer.memory.get(_ERFCS, {}), call.inputs
    for one, other in (factors, factors[::-1]) if arguments else ():
        for (x, scale), (gate, weight) in product(_multiples(one), _multiples(other)):
            slope = dict(_multiples(arguments[gate])).get(x) if gate in arguments else None
            if slope and math.isclose(slope, -math.sqrt(0.5), rel_tol=2 * float(np.finfo(x.dtype).eps)):
                return mul(op("Gelu", x), 2 * scale * weight)
    return mul(*factors)


def _multiples(x: Value) -> Iterator[tuple[Value, float]]:
    """The values of which `x` is a constant multiple, from itself on, each with the factor."""
    scale = 1.0
    while True:
        yield x, scale
        if negation := x.made_by("Neg"):
            x, scale = negation.input(0), -scale
            continue
        node = x.made_by("Mul", "Div")
        pairs = [] if node is None else list(both_orders(node))[: 2 if node.kind == "Mul" else 1]
        scaled = [(source, factor) for source, other in pairs if (factor := _number(other))]
        if node is None or not scaled:
            return
        x, factor = scaled[0]
        scale *= factor if node.kind == "Mul" else 1 / factor


def _number(x: Value) -> float | None:
    """A scalar constant, such as the root of a cast 2."""
    found = evaluated(x) if x.facts.shape == () else None
    return None if found is None else float(found)


@translates("Expm1")
def expm1(x: Value) -> Value:
    power = op("Exp", x)  # where it overflows, LiteRT's MUL would clamp it
    return where(op("Greater", x, 40), power, mul(op("Tanh", mul(x, 0.5)), add(power, 1)))


@translates("Log1p")
def log1p(x: Value) -> Value:
    """Near zero 1 + x rounds away most of x. There it is 2 atanh(x / (2 + x)), of which two terms are enough."""
    reach = (80 * float(np.finfo(x.dtype).eps)) ** 0.2  # where both forms are equally precise
    ratio = div(x, add(op("Max", x, -reach), 2))
    near = mul(ratio, add(mul(square(ratio), 2 / 3), 2))
    return where(op("Less", op("Abs", x), reach), near, op("Log", add(x, 1)))


@translates("Xlog1py")
def times_log1p(x: Value, y: Value) -> Value:
    return unless_zero(x, mul(x, log1p(y)))
