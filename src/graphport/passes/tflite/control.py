"""If, Loop and Scan, as IF and WHILE.

A WHILE only carries state. So a Loop's counter and condition become state, and so does each stack of
results: a tensor that is filled in place if its size is known, and else a vector that grows.
"""

from collections.abc import Sequence

import numpy as np

from graphport.graph import Facts, Graph, Node, Permutation, Value, sizes
from graphport.ops import cast, constant, inline, loop, op, subgraph, transpose
from graphport.ops.tflite import builtin, builtins
from graphport.passes.tflite.extents import INT32_MAX, flipped, int32, length
from graphport.passes.tflite.phases import CONTROL, layer
from graphport.passes.tflite.signs import STEP_NOTE
from graphport.rewrite import Outcome, rule


def _scalar(x: Value) -> Value:
    return x if x.facts.shape == () else op("Reshape", x, np.zeros(0, np.int64))


@rule("If", exact=True, phase=CONTROL)
def lower_if(node: Node) -> Outcome:
    """IF"""

    def copy(branch: Graph) -> Graph:
        return subgraph(lambda: inline(branch))

    branches = {name: copy(node.attr(f"{name}_branch")) for name in ("then", "else")}
    return builtins("IF", [value.facts for value in node.outputs], node.input(0), **branches)


class _Stack:
    """The results of all steps for one output of a Loop."""

    def __init__(self, whole: Value) -> None:
        self.whole = whole
        if whole.is_static:
            self.starts = [op("ConstantOfShape", list(whole.static_shape), value=np.zeros(1, whole.dtype))]
            self.facts = [whole.facts.without_contents()]
        else:
            # The elements so far, and the shape of one result if that is not known.
            item = [size if isinstance(size, int) else 0 for size in whole.shape[1:]]
            self.starts = [constant([], whole.dtype), *([constant(item, np.int32)] if 0 in item else [])]
            self.facts = [
                Facts(whole.dtype, (sizes.unknown(),)),
                *(s.facts.without_contents() for s in self.starts[1:]),
            ]

    def pushed(self, states: Sequence[Value], step: Value, item: Value) -> list[Value]:
        if self.whole.is_static:
            place = op("Mul", step, np.array([1] + [0] * item.rank, np.int32))
            row = op("Reshape", item, [1, *self.whole.static_shape[1:]])
            return [builtin("DYNAMIC_UPDATE_SLICE", states[0], row, place, facts=self.facts[0])]
        elements = op("Concat", states[0], op("Reshape", item, [-1]), axis=0)
        return [elements, int32(op("Shape", item))][: len(states)]

    def finished(self, states: Sequence[Value], steps: Value) -> Value:
        if self.whole.is_static:
            return states[0]
        if len(states) == 1:
            return op("Reshape", states[0], [-1, *map(self.whole.size, range(1, self.whole.rank))])
        shape = op("Concat", op("Unsqueeze", steps, [0]), states[1], axis=0)
        return builtin("RESHAPE", states[0], shape)


def _is_true(x: Value) -> bool:
    return x.constant is not None and bool(x.array.all())


@rule("Loop", exact=True, phase=CONTROL)
def lower_loop(node: Node) -> Outcome:
    """WHILE"""
    body: Graph = node.attr("body")
    trips, condition, carried = node.optional(0), node.optional(1) or constant(True), len(body.inputs) - 2
    if trips is not None:
        trips = int32(_scalar(trips if trips.facts.sizes is not None else op("Min", trips, INT32_MAX)))
    if trips is not None and trips.constant is not None and trips.ints == (INT32_MAX,):
        trips = None
    stays_true = body.outputs[0] is body.inputs[1] or _is_true(body.outputs[0])
    conditions = [] if trips is not None and _is_true(condition) and stays_true else [_scalar(condition)]
    stacks = [_Stack(whole) for whole in node.outputs[carried:]]

    groups = [[constant(0, np.int32), *conditions], node.given[len(node.given) - carried :]]
    facts = [value.facts.without_contents() for value in (*groups[0], *body.inputs[2:])]
    facts += [fact for stack in stacks for fact in stack.facts]
    groups += [stack.starts for stack in stacks]

    def grouped(state: Sequence[Value]) -> list[list[Value]]:
        values = iter(state)
        return [[next(values) for _ in group] for group in groups]

    def goes_on(*state: Value) -> list[Value]:
        step, *tests = grouped(state)[0]
        tests += [] if trips is None else [op("Less", step, trips)]
        return [op("And", *tests) if len(tests) > 1 else tests[0]]

    def advance(*state: Value) -> list[Value]:
        (step, *going), values, *piles = grouped(state)
        step.notes = {STEP_NOTE: "yes"}
        own = [cast(step, np.int64), going[0] if going else constant(True)]
        own = [
            op("Reshape", v, list(like.static_shape)) if like.shape else v
            for v, like in zip(own, body.inputs, strict=False)
        ]
        again, *results = inline(body, [*own, *values])
        pushed = [
            stack.pushed(pile, step, item)
            for stack, pile, item in zip(stacks, piles, results[carried:], strict=True)
        ]
        counters = [op("Add", step, 1), *([_scalar(again)] if going else [])]
        return [*counters, *results[:carried], *(value for pile in pushed for value in pile)]

    starts = [value for group in groups for value in group]
    finals = builtins("WHILE", facts, *starts, cond=subgraph(goes_on, facts), body=subgraph(advance, facts))
    (steps, *_), values, *piles = grouped(finals)
    return [*values, *(stack.finished(pile, steps) for stack, pile in zip(stacks, piles, strict=True))]


@layer("Scan")
def lower_scan(node: Node) -> Outcome:
    """As a Loop that gathers each step's inputs"""
    count = node.attr("num_scan_inputs")
    starts, sequences = node.given[:-count], node.given[-count:]

    def listed(name: str) -> list[int]:
        return list(node.attr(name) or [0] * (count + len(node.outputs)))

    axes = listed("scan_input_axes")
    reads = zip(sequences, axes, listed("scan_input_directions"), strict=False)
    sources = [(flipped(x, [axis]) if backward else x, axis) for x, axis, backward in reads]

    def body(step: Value, going: Value, *states: Value) -> list[Value]:
        items = [op("Gather", x, step, axis=axis) for x, axis in sources]
        return [going, *inline(node.attr("body"), [*states, *items])]

    results = list(loop(op("Squeeze", length(sequences[0], axes[0]), [0]), None, starts, body))
    writes = zip(
        results[len(starts) :], listed("scan_output_axes"), listed("scan_output_directions"), strict=False
    )
    for index, (y, axis, backward) in enumerate(writes, len(starts)):
        order = list(range(1, y.rank))
        order.insert(axis % y.rank, 0)
        results[index] = transpose(flipped(y, [0]) if backward else y, Permutation(order))
    return results
