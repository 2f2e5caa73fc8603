"""Which tensors of a model may hold an infinity or a NaN, and for what reason."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from graphport.graph import Graph, Node, NotKnown, Value, sizes
from graphport.ops import kernels, traits
from graphport.ops.matching import scalar_of
from graphport.ops.parameters import reduced_axes
from graphport.targets.tflite.lowering.floats import (
    COMPARISONS,
    FUNCTIONS,
    HIGH,
    HUGE,
    HUGE_NEGATIVE,
    HUGE_POSITIVE,
    INFINITE,
    LARGEST,
    LOW,
    MODERATE,
    NAN,
    NEGATIVE,
    NOTHING,
    ORDINARY,
    POSITIVE,
    SAMPLES,
    TRUTH,
    ZERO,
    Holds,
    Reason,
    applied,
    either,
    evaluated,
    holding,
    no_plainer,
    of_constant,
)
from graphport.targets.tflite.lowering.signs import NONZERO, is_nonnegative

#: A constant up to this size is added to keep a number away from zero.
_EPSILON = 0.01
#: Each result is a sum of many products.
LAYERS = frozenset({"MatMul"}) | {
    f"tflite.{name}"
    for name in "CONV_2D CONV_3D CONV_3D_TRANSPOSE DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV".split()
}
#: Each element of their result is one of their operands'.
CHOOSING = {*kernels.MOVING, "Cast", "Pad", "ReduceMax", "ReduceMin", "ReverseSequence"} | {
    f"tflite.{name}"
    for name in """DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE GATHER GATHER_ND MAX_POOL_2D RESHAPE
    RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH TOPK_V2""".split()
}
_SUMS = traits.kinds("CumSum ReduceMean ReduceSum tflite.AVERAGE_POOL_2D tflite.RESIZE_BILINEAR")
_NORM_STEPS = traits.RESHAPES | traits.kinds(
    "Abs Expand Pow ReduceMax ReduceMean ReduceSum Sqrt Transpose tflite.AVERAGE_POOL_2D"
)


_UNUSUAL = (*HUGE, *INFINITE, NAN)
_FED = either(ORDINARY, holding(_UNUSUAL, Reason.FED))
_COMPUTED = either(ORDINARY, holding(_UNUSUAL, Reason.OVERFLOW))


def handovers(node: Node) -> Iterator[tuple[Value, Value]]:
    """For an IF or a WHILE, each value that becomes another, with that one."""
    for graph in node.subgraphs:
        sources = node.given if graph is node.attr("cond") else graph.outputs
        for targets in (node.outputs, *(each.inputs for each in node.subgraphs)):
            yield from zip(sources, targets, strict=False)


class Specials:
    """`specials[x]` is what `x` may hold."""

    def __init__(self, main: Graph, nodes: Sequence[Node]) -> None:
        self._known: dict[Value, Holds] = {
            x: _FED if traits.is_float(x.dtype) else ORDINARY for x in main.inputs
        }
        while self._sweep(nodes) and any(node.subgraphs for node in nodes):
            pass

    def __getitem__(self, x: Value) -> Holds:
        if x not in self._known and x.constant is not None:
            self._known[x] = of_constant(x.array) if traits.is_float(x.dtype) or x.dtype == bool else ORDINARY
        return self._known.get(x, NOTHING)

    def _sweep(self, nodes: Sequence[Node]) -> bool:
        changed = False
        for node in nodes:
            if node.subgraphs:
                found = [(target, self[source]) for source, target in handovers(node)]
            else:
                found = [(y, self._of(node, y)) for y in node.outputs if y.constant is None]
            for y, holds in found:
                holds = no_plainer(holds, Reason.NEVER, [ZERO]) if y.notes.get(NONZERO) else holds
                before, self._known[y] = self[y], either(self[y], holds)
                changed |= before != self[y]
        return changed

    def _of(self, node: Node, y: Value) -> Holds:
        if y.facts.dtype == bool:
            return self._truth(node)
        if not _is_float(y):
            return ORDINARY
        operands = [x for x in node.given if _is_float(x)]
        if node.kind in LAYERS:
            biases = [self[x] for x in operands[2:]]
            taken = either(*(self[x] for x in operands[:2] if x.constant is None))
            spread = min(taken[LOW], taken[HIGH], taken[NAN])
            spread = Reason.OVERFLOW if spread == Reason.FED else max(spread, Reason.SPREAD)
            return either(_COMPUTED, holding((*INFINITE, NAN), spread), *biases)
        if node.kind in FUNCTIONS:
            return self._elementwise(node)
        if node.kind == "Where":
            return either(self.branch(node, 1), self.branch(node, 2))
        if node.kind == "Clip":
            low, high = (
                self[bound] if (bound := node.optional(index)) else holding([huge])
                for index, huge in enumerate(HUGE, 1)
            )
            return applied("Min", applied("Max", self[node.input(0)], low), high)
        if node.kind == "Cast" and not operands:
            x = node.input(0)  # a size of 0 leaves no elements to divide
            return (
                holding([POSITIVE]) if x.facts.sizes is not None else TRUTH if is_nonnegative(x) else ORDINARY
            )
        if node.kind == "ConstantOfShape":
            return of_constant(node.attr("value", np.zeros(1)))
        return self._of_many(node, either(*map(self.__getitem__, operands)))

    def _of_many(self, node: Node, taken: Holds) -> Holds:
        """For an operator that is not elementwise, given what any of its float operands holds."""
        if node.kind == "tflite.MAX_POOL_2D" and (pad := _padding_of(node.input(0))):
            return self[pad.input(0)]  # no window lies wholly on the padding
        if (extreme := of_nothing(node)) is not None:
            return either(taken, holding([extreme], Reason.FED))
        if node.kind in CHOOSING:
            return either(taken, holding([ZERO] if node.kind == "Pad" and not node.optional(2) else ()))
        if node.kind in _SUMS:
            return either(taken, applied("Add", taken, taken))
        if node.kind in ("Softmax", "LogSoftmax"):
            invalid = holding([NAN], max(min(taken[LOW], taken[HIGH], taken[NAN]), Reason.SPREAD))
            logarithms = either(holding([NEGATIVE, ZERO]), no_plainer(taken, Reason.NEVER, range(ZERO, NAN)))
            return either(TRUTH if node.kind == "Softmax" else logarithms, invalid)
        return either(_COMPUTED if node.kind == "ReduceProd" else ORDINARY, taken)

    def _elementwise(self, node: Node) -> Holds:
        x, other = node.input(0), node.optional(1)
        if node.kind == "Mul" and x is other:
            return applied("Pow", self[x], exponent=2)
        if node.kind == "Pow" and (exponent := scalar_of(other)) is not None:
            return applied("Pow", self[x], exponent=exponent)
        holds = applied(node.kind, *(self[each] for each in node.given))
        factors = [abs(number) for number in map(scalar_of, node.given) if number]
        if node.kind == "Add" and any(size <= _EPSILON for size in factors):
            return no_plainer(holds, Reason.OVERFLOW, [ZERO])
        if node.kind in ("Mul", "Div") and _enlarges(node):
            return either(holds, holding([LOW], holds[HUGE_NEGATIVE]), holding([HIGH], holds[HUGE_POSITIVE]))
        if node.kind == "Div" and _is_norm_of(node.input(1), x):  # 0 / 0 is NaN in every kernel
            return no_plainer(holds, Reason.OVERFLOW, _UNUSUAL)
        return holds

    def _truth(self, node: Node) -> Holds:
        if node.kind in ("And", "Not", "Or"):
            return applied(node.kind, *(self[x] for x in node.given))
        if not self.is_test(node):
            return TRUTH
        a, b = node.given
        if a is b:
            same = holding([POSITIVE if evaluated(COMPARISONS[node.kind], [0], [0]) else ZERO])
            return either(same, holding([ZERO], self[a][NAN]))
        return applied(node.kind, self[a], self[b])

    def is_test(self, node: Node) -> bool:
        """Whether it looks for infinities or NaN: it compares with one, or a tensor with itself."""
        if node.kind not in (*COMPARISONS, "Sub") or not _is_float(node.input(0)):
            return False
        if node.input(0) is node.input(1):
            return True
        return node.kind != "Sub" and any(
            min(self[x][each] for each in MODERATE) > Reason.STATED for x in node.given
        )

    def branch(self, where: Node, index: int) -> Holds:
        """What a Where may take from one of its two sides."""
        x, condition, wanted = where.input(index), where.input(0), index == 1
        holds = no_plainer(self[x], self[condition][POSITIVE if wanted else ZERO])
        ruled_out = [
            each
            for each in (LOW, ZERO, HIGH, NAN)
            if _outcome(condition, x, SAMPLES[each][0]) is (not wanted)
        ]
        if avoids_pole(where, index):
            holds = no_plainer(holds, Reason.OVERFLOW, INFINITE)
        return no_plainer(holds, Reason.NEVER, ruled_out)


def of_nothing(node: Node) -> int | None:
    """The infinity that a ReduceMax or a ReduceMin gives if it may have no elements to choose from."""
    if node.kind not in ("ReduceMax", "ReduceMin"):
        return None
    with suppress(NotKnown):
        shape, axes = node.input(0).shape, node.optional(1)
        searched = shape if axes and axes.constant is None else [shape[axis] for axis in reduced_axes(node)]
        if all(sizes.is_nonnegative(size - 1) for size in searched):
            return None
    return LOW if node.kind == "ReduceMax" else HIGH


def avoids_pole(where: Node, index: int) -> bool:
    """Whether one side of a Where is a quotient or a logarithm that it does not take where the operand is zero."""
    pole = where.input(index).made_by("Div", "Log")
    return pole is not None and _outcome(where.input(0), pole.given[-1], 0) is (index != 1)


def _outcome(condition: Value, x: Value, number: float) -> bool | None:
    """What a condition is where `x` is this number, if that decides it."""
    if negation := condition.made_by("Not"):
        inner = _outcome(negation.input(0), x, number)
        return None if inner is None else not inner
    test = condition.made_by(*COMPARISONS)
    operands = [number if each is x else scalar_of(each) for each in test.given] if test else [None]
    return None if test is None or None in operands else bool(COMPARISONS[test.kind](*operands))


def _is_float(x: Value) -> bool:
    return x.facts.dtype is not None and traits.is_float(x.dtype)


def _enlarges(node: Node) -> bool:
    """Whether it scales by a moderate constant that takes a huge number to infinity."""
    if node.kind == "Div":
        return abs(scalar_of(node.input(1)) or 1) < 1
    return any(1 < abs(scalar_of(x) or 1) < LARGEST / 4 for x in node.given)


def _is_norm_of(divisor: Value, x: Value) -> bool:
    """Whether it is a sum, a norm or a maximum of `x`, and so is zero only where `x` is."""
    while divisor is not x:
        node = divisor.made_by("Mul", *_NORM_STEPS)
        if node is None or (node.kind == "Mul" and node.input(0) is not node.input(1)):
            return False
        divisor = node.input(0)
    return True


def _padding_of(x: Value) -> Node | None:
    while move := x.made_by("Transpose", *traits.RESHAPES):
        x = move.input(0)
    pad = x.made_by("Pad")
    return pad if pad and scalar_of(pad.optional(2)) == -np.inf else None
