"""Recognizing arithmetic by what it computes, in whatever order an exporter wrote it."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from graphport.graph import Array, Value
from graphport.ops.matching import fits_within, scalar_of

KINDS = ("Add", "Sub", "Mul", "Div", "Neg", "Pow")
MAX_DEPTH = 6
MAX_POWER = 3
#: Exporters round constants such as sqrt(2 / pi) to their tensor's type, or to some digits.
TOLERANCES = {2: 2e-3, 4: 2e-5, 8: 1e-12}


def polynomial(value: Value, x: Value, depth: int = MAX_DEPTH) -> Array | None:
    """The coefficients of `value` as a polynomial in `x` with plain numbers, lowest power first."""
    if value is x:
        return np.array([0.0, 1.0])
    if (number := scalar_of(value)) is not None:
        return np.array([number]) if fits_within(value, x) and np.isfinite(number) else None
    node = value.made_by(*KINDS)
    if node is None or depth == 0:
        return None
    operands = []
    for operand in node.given:
        if (found := polynomial(operand, x, depth - 1)) is None:
            return None
        operands.append(found)
    a, b = operands[0], operands[-1]
    if node.kind in ("Div", "Pow") and (
        len(b) > 1 or not b[0] or (node.kind == "Pow" and b[0] not in range(MAX_POWER + 1))
    ):
        return None
    if node.kind in ("Mul", "Pow"):
        result = reduce(np.convolve, [b] if node.kind == "Mul" else [a] * (int(b[0]) - 1), a)
    elif node.kind in ("Div", "Neg"):
        result = a / b[0] if node.kind == "Div" else -a
    else:
        result = np.zeros(max(len(a), len(b)))
        result[: len(a)] = a
        result[: len(b)] += b if node.kind == "Add" else -b
    return result


def is_polynomial(value: Value, x: Value, coefficients: Sequence[float]) -> bool:
    found = polynomial(value, x)
    return found is not None and are_close(found, coefficients, x)


def are_close(found: Sequence[float] | Array, wanted: Sequence[float], like: Value) -> bool:
    return len(found) == len(wanted) and np.allclose(
        found, wanted, rtol=TOLERANCES[like.dtype.itemsize], atol=0
    )


def linear_sources(value: Value) -> Iterator[tuple[Value, float, float]]:
    """Each `(x, a, b)` with `value == a * x + b`, from `value` itself upstream through arithmetic with numbers."""
    x = value
    for _ in range(MAX_DEPTH):
        found = polynomial(value, x)
        if found is None or len(found) != 2:
            return
        yield x, float(found[1]), float(found[0])
        node = x.made_by(*KINDS)
        varying = [operand for operand in node.given if operand.constant is None] if node else []
        if len(varying) != 1:
            return
        x = varying[0]
