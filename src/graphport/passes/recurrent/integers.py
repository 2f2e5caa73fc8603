"""Small integer tensors in and around a loop, as polynomials, so that equal ones can be told.

Inference follows only the integers that come from shapes. Here any integer that stays the same during the
loop is an unknown, and so is the step number.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce

import numpy as np

from graphport.graph import Node, NotKnown, Size, Value, sizes
from graphport.ops import cast, op, traits
from graphport.passes.recurrent.loops import Loop

#: Index arithmetic is short. Anything deeper or longer than this is taken as unknown.
DEEPEST, LONGEST = 24, 8
_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Max": sizes.maximum,
    "Min": sizes.minimum,
    "Mul": operator.mul,
    "Sub": operator.sub,
}


class Integers:
    """`NotKnown` is raised for what varies in some other way than through the step number."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.step: Size = sizes.unknown()
        self._steady: dict[Value, list[Size]] = {}
        self._varying: dict[Value, list[Size]] = {loop.step: [self.step]}

    def assuming(self, inputs: Mapping[Value, Size]) -> "Integers":
        """The same unknowns, with these inputs of the body known and no others."""
        other = Integers(self.loop)
        other._steady, other._varying = self._steady, {value: [size] for value, size in inputs.items()}
        return other

    def one(self, value: Value) -> Size:
        elements = self.elements(value)
        if len(elements) != 1:
            raise NotKnown("content", value)
        return elements[0]

    def equals(self, value: Value, size: Size) -> bool:
        try:
            return self.one(value) == size
        except NotKnown:
            return False

    def elements(self, value: Value, depth: int = 0) -> list[Size]:
        memory = self._varying if value in self.loop.varying else self._steady
        if value not in memory:
            if not is_index(value) or math.prod(value.static_shape) > LONGEST:
                raise NotKnown("content", value)
            memory[value] = self._computed(value, depth) or self._unknown(value)
        return memory[value]

    def _computed(self, value: Value, depth: int) -> list[Size] | None:
        node = value.node
        if value.constant is not None or node is None or depth > DEEPEST:
            return None
        try:
            return self._result(node, lambda operand: self.elements(operand, depth + 1))
        except NotKnown:
            return None

    @staticmethod
    def _result(node: Node, elements: Callable[[Value], list[Size]]) -> list[Size] | None:
        result = node.output
        if node.kind in traits.RESHAPES or (node.kind == "Cast" and is_index(node.input(0))):
            given = elements(node.input(0))
            may_wrap = result.dtype.itemsize < node.input(0).dtype.itemsize
            return None if may_wrap and any(map(sizes.is_signed, given)) else given
        if node.kind == "Concat" and result.rank == 1:
            return [size for part in node.given for size in elements(part)]
        if node.kind in _ARITHMETIC and result.rank <= 1:
            operands = np.broadcast_arrays(*(np.array(elements(each), object) for each in node.given))
            return [reduce(_ARITHMETIC[node.kind], row) for row in zip(*operands, strict=True)]
        # "If the index is negative, count from the end", where it never is.
        test = node.input(0).made_by("Less") if node.kind == "Where" else None
        if test and test.output.shape in ((), (1,)) and node.input(2).shape == result.shape:
            (low,), (high,) = map(elements, test.given)
            return elements(node.input(2)) if sizes.is_nonnegative(low - high) else None
        return None

    def _unknown(self, value: Value) -> list[Size]:
        is_followed = value.constant is not None or value.facts.sizes is not None
        if value in self.loop.varying and (not is_followed or any(map(sizes.is_vague, value.elements))):
            raise NotKnown("content", value)
        if is_followed:
            return list(value.elements)
        return [sizes.unknown(signed=True) for _ in range(math.prod(value.static_shape))]

    def bounds(self, values: Iterable[Value]) -> list[Value]:
        """The fewest scalars that have the same minimum as `values`."""
        found: dict[Size, Value] = {}
        pending, seen = list(values), set()
        while pending:
            value = widened(pending.pop(0))
            if value not in seen and (minimum := value.made_by("Min")):
                pending += minimum.given
            elif value not in seen:
                found.setdefault(self.one(value), value)
            seen.add(value)
        return [
            value
            for size, value in found.items()
            if not any(other != size and self._is_at_least(value, other) for other in found)
        ]

    def is_positive(self, value: Value) -> bool:
        return all(self._is_at_least(bound, 1) for bound in self.bounds([value]))

    def is_at_most(self, value: Value, most: Size) -> bool:
        return any(sizes.is_nonnegative(most - self.one(bound)) for bound in self.bounds([value]))

    def _is_at_least(self, value: Value, least: Size) -> bool:
        largest = value.made_by("Max")
        return any(
            sizes.is_nonnegative(self.one(v) - least) for v in [value, *(largest.given if largest else ())]
        )


def is_index(value: Value) -> bool:
    return value.facts.dtype in (np.dtype(np.int32), np.dtype(np.int64))


def widened(value: Value) -> Value:
    """The integer that `value` is, if that is only cast to a type at least as wide."""
    while (node := value.made_by("Cast")) and is_index(value) and is_index(node.input(0)):
        if node.input(0).dtype.itemsize > value.dtype.itemsize:
            break
        value = node.input(0)
    return value


def smallest(values: Iterable[Value]) -> Value:
    """The minimum, as int64."""
    first, *others = (cast(value, np.int64) for value in values)
    return op("Min", first, *others) if others else first
