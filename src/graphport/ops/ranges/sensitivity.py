"""Which tensors something downstream reads to the last bit.

A step, such as Floor or a comparison, turns one rounding into a whole unit. A pole, such as that of Log at zero,
needs its input's relative precision where that input is small. A large offset may cancel all but the last bits of
what it is added to. Marks spread upstream from each, as far as the first trained layer, and each value is marked once.
"""

from collections.abc import Callable, Iterable

from graphport.graph import Node, Value
from graphport.ops import traits
from graphport.ops.ranges import lines
from graphport.ops.ranges.bounds import SELECTORS
from graphport.ops.ranges.origins import STEPS, is_real, largest, makes_noise

#: The periodic functions are here because their arguments are often large, so that an ulp is a visible angle.
_STEPS = STEPS | traits.kinds("Cos Equal Greater GreaterOrEqual Less LessOrEqual Mod Sin Tan ThresholdedRelu")
#: The input at whose zero each has a pole, or the edge of its domain.
_POLES = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0}
#: What is near zero behind one of these may be near zero before it.
_KEEPING_ZERO = SELECTORS | {*lines.KINDS, *traits.kinds("Abs Cast Clip Concat Max Min Relu Where")}
#: An ulp of a larger number shows in what is left of the order of 1.
_LARGE_OFFSET = 256
_LARGE_FACTOR = 1000


def is_step(node: Node) -> bool:
    kind = traits.meaning(node)
    return kind in _STEPS or (kind == "Cast" and not is_real(node.output))


def _is_large(x: Value) -> bool:
    return x.constant is not None and is_real(x) and largest(x.constant) > _LARGE_OFFSET


def _magnifies(node: Node) -> bool:
    """Whether it scales by so much that its operand is probably tiny, and an offset's rounding would show."""
    line = lines.line_of(node) if traits.meaning(node) in ("Div", "Mul") and is_real(node.output) else None
    return line is not None and largest(line.scale) > _LARGE_FACTOR


class Sensitivity:
    """For each marked tensor, one node downstream that is the reason."""

    def __init__(self, sources: Callable[[Value], Iterable[Value]]) -> None:
        """`sources` gives what an input of a subgraph may hold."""
        self._sources = sources
        self.steps: dict[Value, Node] = {}
        self.poles: dict[Value, Node] = {}
        self.offsets: dict[Value, Node] = {}

    def note(self, node: Node) -> None:
        """Mark what a new node depends on."""
        if is_step(node):
            self._mark(self.steps, node.given, node)
        elif (index := _POLES.get(traits.meaning(node))) is not None:
            self._mark(self.poles, [node.input(index)], node)
        elif traits.meaning(node) in ("Add", "Sub") and any(map(_is_large, node.given)):
            self._mark(self.offsets, node.given, node)
        if _magnifies(node):
            self._mark(self.poles, node.given, node)

    def hand_over(self, old: Value, new: Value) -> None:
        """`new` takes the readers of `old`."""
        for marks in (self.steps, self.poles, self.offsets):
            if old in marks:
                self._mark(marks, [new], marks[old])

    def forget(self, node: Node) -> None:
        for value in node.outputs:
            self.steps.pop(value, None)
            self.poles.pop(value, None)
            self.offsets.pop(value, None)

    def _mark(self, marks: dict[Value, Node], values: Iterable[Value], reason: Node) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in marks or value.constant is not None or not is_real(value):
                continue
            marks[value] = reason
            if (node := value.node) is None:
                pending += self._sources(value)
            elif traits.meaning(node) in _KEEPING_ZERO if marks is self.poles else not makes_noise(node):
                pending += node.operands()
