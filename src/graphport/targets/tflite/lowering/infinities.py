"""Keeps the infinities and NaN that a model relies on, which some of LiteRT's kernels lose.

Without XNNPACK, arithmetic, layers and pools clamp an infinite result to the largest float. With it, EXP and LOG
give a number for NaN, LOG and SQRT a wrong one for infinity, and RSQRT gives NaN for 0. MAXIMUM, MINIMUM and
their reductions may drop a NaN either way.

To mend every such operator would slow every model. So `specials` finds why a tensor may hold an infinity or a NaN,
and a walk back from the readers finds which reasons matter there. An operator is mended where the two meet.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, op, rebuild, traits
from graphport.ops.matching import scalar_of
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.builtins import rebuild_builtin
from graphport.targets.tflite.lowering.elementwise import CLAMPS
from graphport.targets.tflite.lowering.empty_axes import reductions_of_nothing
from graphport.targets.tflite.lowering.floats import (
    COMPARISONS,
    FUNCTIONS,
    HIGH,
    HUGE,
    INFINITE,
    LARGEST,
    LOW,
    NAN,
    SAMPLES,
    ZERO,
    Reason,
    evaluated,
)
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.specials import (
    CHOOSING,
    LAYERS,
    Specials,
    avoids_pole,
    handovers,
    of_nothing,
)

_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
#: Pow may become a MUL or a DIV.
_CLAMPING = {*_ARITHMETIC, *(LAYERS - {"MatMul"}), "Pow", "tflite.AVERAGE_POOL_2D", "tflite.MAX_POOL_2D"}
_DROPPING_NAN = ("Clip", "Exp", "Max", "Min", "ReduceMax", "ReduceMin", "Sign")
_INFINITY = {LOW: -math.inf, HIGH: math.inf}
_BOTH = frozenset(INFINITE)

Mending = Callable[[Node], Value]


class _Need(NamedTuple):
    """What the readers of a tensor ask of it."""

    #: Infinities and NaN matter for reasons up to this one.
    reason: Reason
    #: The infinities that a reader tells from the largest float of their sign.
    told: frozenset[int]


@graph_pass(exact=True, required=True)
def keep_infinities(editor: Editor) -> None:
    """An operator whose kernel would lose an infinity or a NaN that matters gets a form that keeps it"""
    nodes = editor.nodes()
    specials = Specials(editor.model.graph, nodes)
    needs = _needs(editor.model.graph.outputs, nodes, specials)
    chosen = [
        (node, _mending(node, needs[node.output], specials))
        for node in nodes
        if node.output in needs and node.output.facts.dtype == np.float32
    ]
    unwritten = reductions_of_nothing(editor, "ReduceMax", "ReduceMin")
    for node, mending in chosen:
        extreme = of_nothing(node)
        is_seen = needs[node.output].reason >= Reason.FED or node.output in editor.model.graph.outputs
        # Of nothing, the builtins give the largest float at best.
        if extreme is not None and (is_seen or node in unwritten):
            is_empty = op("Equal", op("Size", node.input(0)), 0)
            editor.replace(
                {node.output: op("Where", is_empty, _INFINITY[extreme], (mending or _again)(node))}
            )
        elif mending is not None:
            editor.replace({node.output: mending(node)})


def _needs(outputs: Sequence[Value], nodes: Sequence[Node], specials: Specials) -> dict[Value, _Need]:
    needs = dict.fromkeys(outputs, _Need(Reason.POLE, _BOTH))
    for graph in filter(None, (node.attr("cond") for node in nodes)):
        needs[graph.outputs[0]] = _Need(Reason.POLE, _BOTH)
    while True:
        before = dict(needs)
        for node in reversed(nodes):
            for x, need in _asked(node, needs, specials):
                needs[x] = _joined(need, needs.get(x, need))
        if needs == before or not any(node.subgraphs for node in nodes):
            return needs


def _joined(*needs: _Need) -> _Need:
    return _Need(max(need.reason for need in needs), frozenset().union(*(need.told for need in needs)))


def _asked(node: Node, needs: dict[Value, _Need], specials: Specials) -> Iterator[tuple[Value, _Need]]:
    """What a node asks of its operands, given what is asked of its results."""
    yield from ((source, needs[target]) for source, target in handovers(node) if target in needs)
    own = [needs[y] for y in node.outputs if y in needs]
    if not own or node.op_type in ("SHAPE", "WHILE"):
        return
    reason, told = _joined(*own)
    is_tested = reason >= Reason.SPREAD
    if specials.is_test(node):
        reason, told = Reason.OVERFLOW, _BOTH
    elif node.kind in LAYERS:  # an infinity that enters a layer ruins a whole row, which no model relies on
        reason, told = (Reason.SPREAD, _BOTH) if is_tested else (Reason.STATED, frozenset())
    elif node.kind == "Softmax":
        reason, told = min(reason, Reason.FED) if is_tested else Reason.STATED, _BOTH
    elif node.kind not in {*CHOOSING, "Where"}:
        told = _BOTH
    for index, x in enumerate(node.inputs):
        if x is None or x.constant is not None:
            continue
        if node.kind == "Where" and avoids_pole(node, index) and not is_tested:
            yield x, _Need(Reason.STATED, told)
        else:
            yield (
                x,
                _Need(
                    reason, frozenset(each for each in told if _tells(node, index, each, reason, specials))
                ),
            )


def _tells(node: Node, index: int, infinite: int, reason: Reason, specials: Specials) -> bool:
    """Whether the result may change if an infinity in one operand is replaced by the largest float."""
    if node.kind == "Clip":
        return _bound(node, infinite) == _INFINITY[infinite]
    if node.kind not in FUNCTIONS and node.kind not in COMPARISONS:
        return node.output.facts.dtype is not None and traits.is_float(node.output.dtype)
    if len(node.inputs) == 1:
        return _differs(node.kind, index, infinite, None)
    others = specials[node.input(1 - index)]
    return _differs(node.kind, index, infinite, tuple(c for c, why in enumerate(others) if why <= reason))


@cache
def _differs(kind: str, index: int, infinite: int, others: tuple[int, ...] | None) -> bool:
    def results(number: float) -> np.ndarray:
        operands = [] if others is None else [[sample for each in others for sample in SAMPLES[each]]]
        operands.insert(index, [number])
        return evaluated((FUNCTIONS | COMPARISONS)[kind], *operands)

    infinity = _INFINITY[infinite]
    return not np.array_equal(results(infinity), results(math.copysign(LARGEST, infinity)), equal_nan=True)


def _mending(node: Node, need: _Need, specials: Specials) -> Mending | None:
    def may_hold(x: Value, *classes: int, reason: Reason = need.reason) -> bool:
        return any(specials[x][each] <= reason for each in classes)

    x = node.optional(0)
    if x is None:
        return None
    exponent = scalar_of(node.input(1)) if node.kind == "Pow" else None
    lost = [each for each in INFINITE if each in need.told and may_hold(node.output, each)]
    at_pole = max(need.reason, Reason.POLE)
    if node.kind == "tflite.POW":  # it stands for a root
        return _root_of_low if may_hold(x, LOW) else None
    if exponent == -0.5:
        return _reciprocal_root if may_hold(x, ZERO, reason=at_pole) else None
    if node.kind in ("Log", "Sqrt") or exponent == 0.5:
        return _passing_high if may_hold(x, HIGH, *[NAN] * (node.kind == "Log")) else None
    if (
        node.kind == "Div"
        and node.input(1).made_by("Sqrt")
        and may_hold(node.output, *INFINITE, reason=at_pole)
    ):
        return partial(_quotient, lost=lost, hides_root=True)
    if node.kind in _DROPPING_NAN:
        return _mending_of_choice(node, may_hold)
    if node.kind not in _CLAMPING or not lost:
        return None
    if node.kind == "Add":
        for index in (0, 1):
            scores, mask = node.input(index), node.input(1 - index)
            is_plain = not may_hold(scores, *INFINITE, NAN)
            if is_plain and not may_hold(mask, *set(range(len(SAMPLES))) - {LOW, ZERO}):
                return partial(_masked, index=index)
    if node.kind not in _ARITHMETIC or not any(may_hold(each, *HUGE) for each in node.given):
        return lambda node: _unclamped(_again(node), lost)
    return partial(_quotient, lost=lost, hides_root=False) if node.kind == "Div" else _reduced


def _mending_of_choice(node: Node, may_hold: Callable[..., bool]) -> Mending | None:
    if node.kind == "Clip" and tuple(map(scalar_of, node.inputs[1:])) in CLAMPS:
        return None
    if indices := [index for index, x in enumerate(node.inputs) if x and may_hold(x, NAN)]:
        return partial(_passing_nan, indices=indices)
    if node.kind == "Clip" and any(
        abs(_bound(node, each) or 0) == LARGEST and may_hold(node.input(0), each) for each in INFINITE
    ):
        return _again
    return None


def _bound(clip: Node, infinite: int) -> float | None:
    """The bound on the side of one infinity, if it is a constant. Without one, it is the largest float."""
    given = clip.optional(1 if infinite == LOW else 2)
    return scalar_of(given) if given else math.copysign(LARGEST, _INFINITY[infinite])


def _again(node: Node) -> Value:
    """The same result from a new node. A Clip becomes two, since its selection would leave out a huge bound."""
    if node.kind != "Clip":
        return (rebuild_builtin if node.domain else rebuild)(node)[0]
    return op("Min", op("Max", node.input(0), node.optional(1) or -LARGEST), node.optional(2) or LARGEST)


def _unclamped(y: Value, lost: Sequence[int], only: Value | None = None) -> Value:
    """With an infinity for each largest float, or for those where `only` is true."""
    result = y
    for each in lost:
        reached = op("LessOrEqual", y, -LARGEST) if each == LOW else op("GreaterOrEqual", y, LARGEST)
        result = op("Where", op("And", reached, only) if only else reached, _INFINITY[each], result)
    return result


def _masked(node: Node, index: int) -> Value:
    """To add a mask of zeros and -inf is to take a minimum, which XNNPACK does as fast."""
    is_open = computed("Equal", node.input(1 - index), 0)
    return op("Min", computed("Where", is_open, constant(math.inf, np.float32), -math.inf), node.input(index))


def _reduced(node: Node) -> Value:
    """Where the largest float may be the true result: SUM or REDUCE_PROD of both operands, which do not clamp."""
    a, b = node.given
    b = computed("Neg", b) if node.kind == "Sub" else b
    y = node.output
    shape = op("Shape", _again(node))
    layers = (x if x.facts.shape == y.facts.shape is not None else op("Expand", x, shape) for x in (a, b))
    both = op("Concat", *(op("Unsqueeze", x, [0]) for x in layers), axis=0)
    return op("ReduceProd" if node.kind == "Mul" else "ReduceSum", both, [0], keepdims=0)


def _quotient(node: Node, lost: Sequence[int], hides_root: bool) -> Value:
    """A finite number overflows only if its divisor is below 1. An ABS keeps a root from becoming RSQRT."""
    a, b = node.given
    size = computed("Abs", b)
    overflows = op("Or", computed("Equal", computed("Abs", a), math.inf), computed("Less", size, 1))
    return _unclamped(op("Div", a, size if hides_root else b), lost, overflows)


def _reciprocal_root(node: Node) -> Value:
    return op("Where", op("Equal", node.input(0), 0), math.inf, _again(node))


def _root_of_low(node: Node) -> Value:
    return op("Where", op("Equal", node.input(0), -math.inf), math.nan, _again(node))


def _passing_high(node: Node) -> Value:
    """For a function that takes infinity to infinity, and NaN to NaN."""
    x = node.input(0)
    return op("Where", op("Less", x, math.inf), _again(node), x)


def _passing_nan(node: Node, indices: Sequence[int]) -> Value:
    y = _again(node)
    for x in map(node.input, indices):
        is_number = op("Equal", x, x)
        if node.kind in traits.REDUCTIONS:
            is_number = op("ReduceMin", is_number, node.optional(1), **node.attributes)
        y = op("Where", is_number, y, math.nan)
    return y
