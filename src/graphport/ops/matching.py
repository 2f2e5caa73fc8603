"""Small questions that many rules ask of values."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from graphport.graph import Array, Node, Size, Value

S = TypeVar("S", bound=Size)


def all_equal(array: Array, number: float) -> bool:
    """Whether an array has elements and each is `number`. Most weights fail at their first element."""
    return array.size > 0 and array.flat[0] == number and bool((array == number).all())


def scalar_of(value: Value | None) -> float | None:
    """The number that a constant of one element holds."""
    if value is None or value.constant is None or value.constant.size != 1 or value.dtype.kind in "cO":
        return None
    return float(value.constant.item())


def counts_exactly(start: Value, step: Value) -> bool:
    """Whether the length of a Range of floats takes no rounding, on which runtimes disagree."""
    return scalar_of(start) in (0, 1) and abs(math.frexp(scalar_of(step) or 0)[0]) == 0.5


def fits_within(small: Value, large: Value) -> bool:
    """Whether broadcasting `small` against `large` gives the shape of `large`."""
    if small.facts.shape == ():
        return True
    if small.facts.shape is None or large.facts.shape is None or small.rank > large.rank:
        return False
    return all(a in (1, b) for a, b in zip(reversed(small.shape), reversed(large.shape), strict=False))


def in_rank(shape: Sequence[S], rank: int) -> tuple[S | int, ...]:
    """A shape with the leading ones that broadcasting gives it."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def both_orders(node: Node) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative node, as they stand and swapped."""
    if len(node.inputs) == 2:
        a, b = node.given
        yield a, b
        yield b, a
