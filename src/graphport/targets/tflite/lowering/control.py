"""If, Loop and Scan, as IF and WHILE.

A WHILE only carries state. So a Loop's counter and condition become state, and so does each stack of
results: a tensor that is filled in place if its size is known, and else a vector that grows.
"""

from collections.abc import Sequence

import numpy as np

from graphport.graph import Facts, Graph, Node, Permutation, Value, sizes
from graphport.ops import cast, constant, inline, loop, op, reshape, subgraph, transpose
from graphport.ops.lengths import flipped, scalar
from graphport.ops.matching import scalar_of
from graphport.passes.recurrent.empty import KEEPS_SIZES, item_shape
from graphport.rewrite import Outcome, rule
from graphport.targets.tflite.builtins import builtin, builtins
from graphport.targets.tflite.lowering.extents import INT32_MAX, int32, scalar_length
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative


@rule("If", exact=True, required=True)
def lower_if(node: Node) -> Outcome:
    """IF"""

    def copy(branch: Graph) -> Graph:
        return subgraph(lambda: inline(branch))

    branches = {name: copy(node.attr(f"{name}_branch")) for name in ("then", "else")}
    return builtins("IF", [value.facts for value in node.outputs], node.input(0), **branches)


class _State:
    """A value that a Loop carries, as the WHILE holds it.

    LiteRT takes a state whose first axis goes from 0 to 1 for one of fixed shape, and then fails. So a state
    that may change its first size gets an axis of 1 in front.
    """

    def __init__(self, start: Value, facts: Facts) -> None:
        self.is_unsqueezed = bool(facts.shape and facts.shape[0] != start.shape[0])
        self.start = self.held(start)
        self.facts = Facts(facts.dtype, (1, *(facts.shape or ())) if self.is_unsqueezed else facts.shape)

    def held(self, x: Value) -> Value:
        return op("Unsqueeze", x, [0]) if self.is_unsqueezed else x

    def meant(self, x: Value) -> Value:
        return op("Squeeze", x, [0]) if self.is_unsqueezed else x


class _Stack:
    """The results of all steps for one output of a Loop."""

    def __init__(self, whole: Value) -> None:
        self.whole = whole
        self.is_filled = whole.is_static and 0 not in whole.shape
        if self.is_filled:
            zeros = op("ConstantOfShape", list(whole.static_shape), value=np.zeros(1, whole.dtype))
            self.states = [_State(zeros, whole.facts)]
            return
        self.states = [_State(constant([], whole.dtype), Facts(whole.dtype, (sizes.unknown(),)))]
        item = [size if isinstance(size, int) else 0 for size in whole.shape[1:]]
        if 0 in item:  # the shape of one result must be carried out too
            known = item_shape(whole) if whole.notes.get(KEEPS_SIZES) else None
            shape = int32(known) if known else constant(item, np.int32)
            self.states.append(_State(shape, shape.facts.without_contents()))

    def pushed(self, values: Sequence[Value], step: Value, item: Value) -> list[Value]:
        if self.is_filled:
            place = op("Mul", step, np.array([1] + [0] * item.rank, np.int32))
            row = op("Reshape", item, [1, *self.whole.static_shape[1:]])
            return [builtin("DYNAMIC_UPDATE_SLICE", values[0], row, place, facts=self.states[0].facts)]
        elements = op("Concat", values[0], op("Reshape", item, [-1]), axis=0)
        return [elements, int32(op("Shape", item))][: len(values)]

    def finished(self, values: Sequence[Value], steps: Value) -> Value:
        if self.is_filled:
            return values[0]
        if len(values) == 1:
            return op("Reshape", values[0], [-1, *map(self.whole.size, range(1, self.whole.rank))])
        return builtin("RESHAPE", values[0], op("Concat", op("Unsqueeze", steps, [0]), values[1], axis=0))


def _is_true(x: Value) -> bool:
    return x.constant is not None and bool(x.array.all())


def _is_size(x: Value) -> bool:
    return x.facts.sizes is not None and not any(map(sizes.is_signed, x.elements))


def _trips(node: Node) -> Value | None:
    """The most steps that a Loop takes, in 32 bits."""
    if (given := node.optional(0)) is None:
        return None
    trips = int32(scalar(given if _is_size(given) else op("Max", op("Min", given, INT32_MAX), 0)))
    return None if scalar_of(trips) == INT32_MAX else trips


@rule("Loop", exact=True, required=True)
def lower_loop(node: Node) -> Outcome:
    """WHILE"""
    body: Graph = node.attr("body")
    trips, condition, carried = _trips(node), node.optional(1) or constant(True), len(body.inputs) - 2
    stays_true = body.outputs[0] is body.inputs[1] or _is_true(body.outputs[0])
    conditions = [] if trips and _is_true(condition) and stays_true else [scalar(condition)]
    stacks = [_Stack(whole) for whole in node.outputs[carried:]]
    groups = [
        [_State(start, start.facts) for start in (constant(0, np.int32), *conditions)],
        [_State(node.input(index), body.inputs[index].facts) for index in range(2, 2 + carried)],
        *(stack.states for stack in stacks),
    ]
    states = [state for group in groups for state in group]

    def grouped(held: Sequence[Value]) -> list[list[Value]]:
        values = iter(held)
        return [[state.meant(next(values)) for state in group] for group in groups]

    def goes_on(*held: Value) -> list[Value]:
        step, *tests = grouped(held)[0]
        tests += [] if trips is None else [op("Less", step, trips)]
        return [op("And", *tests) if len(tests) > 1 else tests[0]]

    def advance(*held: Value) -> list[Value]:
        (step, *going), values, *piles = grouped(held)
        own = zip((cast(nonnegative(step), np.int64), constant(True)), body.inputs, strict=False)
        again, *results = inline(body, [*(reshape(x, like.shape) for x, like in own), *values])
        nexts = [op("Add", step, 1), *([scalar(again)] if going else []), *results[:carried]]
        for stack, pile, item in zip(stacks, piles, results[carried:], strict=True):
            nexts += stack.pushed(pile, step, item)
        return [state.held(value) for state, value in zip(states, nexts, strict=True)]

    facts = [state.facts for state in states]
    graphs = {"cond": subgraph(goes_on, facts), "body": subgraph(advance, facts)}
    (steps, *_), values, *piles = grouped(
        builtins("WHILE", facts, *(state.start for state in states), **graphs)
    )
    return [*values, *(stack.finished(pile, steps) for stack, pile in zip(stacks, piles, strict=True))]


@lowering("Scan")
def lower_scan(node: Node) -> Outcome:
    """As a Loop that gathers each step's inputs"""
    count = node.attr("num_scan_inputs")
    starts, sequences = node.given[:-count], node.given[-count:]

    def listed(name: str) -> list[int]:
        return list(node.attr(name) or [0] * (count + len(node.outputs)))

    axes = listed("scan_input_axes")
    reads = zip(sequences, axes, listed("scan_input_directions"), strict=False)
    sources = [(flipped(x, axis) if backward else x, axis) for x, axis, backward in reads]

    def body(step: Value, going: Value, *states: Value) -> list[Value]:
        items = [op("Gather", x, step, axis=axis) for x, axis in sources]
        return [going, *inline(node.attr("body"), [*states, *items])]

    results = list(loop(scalar_length(sequences[0], axes[0]), None, starts, body))
    writes = zip(
        results[len(starts) :], listed("scan_output_axes"), listed("scan_output_directions"), strict=False
    )
    for index, (y, axis, backward) in enumerate(writes, len(starts)):
        order = list(range(1, y.rank))
        order.insert(axis % y.rank, 0)
        results[index] = transpose(flipped(y, 0) if backward else y, Permutation(order))
    return results
