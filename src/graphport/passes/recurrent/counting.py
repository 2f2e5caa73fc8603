"""Loops that count for themselves, handed over to the count that a Loop has anyway.

A counter is an integer state that grows by a constant, so it follows from the step number. A comparison in the
condition whose two sides close in on each other by a constant per step allows a known number of steps.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from graphport.graph import NotKnown, Size, Value, sizes
from graphport.ops import cast, constant, op, rebuild
from graphport.ops.matching import scalar_of
from graphport.passes.recurrent.integers import Integers, smallest
from graphport.passes.recurrent.loops import (
    Control,
    Loop,
    Mismatch,
    Replacements,
    State,
    all_of,
    is_true,
    rewrite_loops,
)
from graphport.rewrite import Editor, graph_pass

#: By comparison: which operand is the smaller, and 1 if the two may also be equal.
_ORDERS = {"Less": (0, 0), "LessOrEqual": (0, 1), "Greater": (1, 0), "GreaterOrEqual": (1, 1)}
#: Sizes, and constants below this, can be added and subtracted in int64 without overflow.
_SAFE_MAGNITUDE = 2**62


class _Comparison(NamedTuple):
    """It holds while `high - low + slack`, its room, is positive."""

    low: Value
    high: Value
    slack: int

    def room(self, integers: Integers) -> Size:
        return integers.one(self.high) - integers.one(self.low) + self.slack


@graph_pass(exact=True, checks_cost=False)
def count_loop_steps(editor: Editor) -> None:
    """for (i = a; i < b; i += k) = a Loop of (b - a) / k steps, without that state and that condition

    Each edit takes a state or a comparison out of a loop.
    """
    rewrite_loops(editor, partial(_counted, editor))


@graph_pass(exact=True, ties=True)
def index_by_loop_step(editor: Editor) -> None:
    """Gather(x, Cast(step)) = Gather(x, step), for the step number of a Loop"""
    for node in editor.nodes():
        narrowed = node.input(1).made_by("Cast") if node.kind == "Gather" and editor.is_live(node) else None
        step = narrowed and narrowed.input(0)
        for graph in editor.scopes(node.graph) if step else ():
            if (owner := editor.owner(graph)) and owner.kind == "Loop" and step is graph.inputs[0]:
                editor.replace({node.output: rebuild(node, node.input(0), step)[0]})


def _counted(editor: Editor, loop: Loop) -> Replacements:
    integers = Integers(loop)
    counters = dict(_counters(loop, integers))
    first_tests = [] if loop.condition is None else _conjuncts(loop.condition)
    at_first = first_tests
    later = _conjuncts(loop.again)
    limits: list[Value] = []
    # Without a first condition, runtimes disagree on whether the body's counts.
    for test in list(later) if loop.condition else ():
        with suppress(NotKnown):
            room, rate = _closing(test, integers, counters)
            twins = [first for first in first_tests if _has_room(first, room, integers)]
            if twins or sizes.is_nonnegative(room - 1):
                limits.append(_steps_allowed(loop, test, counters, room, rate))
                at_first = [first for first in at_first if first not in twins]
                later.remove(test)

    later = [test for test in later if test is not loop.going]
    limit = smallest(integers.bounds([*filter(None, [loop.limit]), *limits])) if limits else loop.limit
    runs_to_limit = limit is not None and not at_first and not later
    dropped = {
        state: k for state, k in counters.items() if runs_to_limit or not editor.use_count(state.final)
    }
    if not dropped and not limits:
        raise Mismatch

    condition = all_of(at_first) or (constant(True) if later and loop.condition else None)
    replacements = loop.keeping(
        [state for state in loop.states if state not in dropped],
        loop.scans,
        lambda new: {state.current: _after(state, k, new[loop.step]) for state, k in dropped.items()},
        Control(limit, condition, later),
    )
    if runs_to_limit:
        steps = op("Max", limit, 0)
        replacements |= {state.final: _after(state, k, steps) for state, k in dropped.items()}
    return replacements


def _counters(loop: Loop, integers: Integers) -> Iterator[tuple[State, int]]:
    """Each counter, with what a step adds to it."""
    for state in loop.states:
        with suppress(NotKnown):
            now = sizes.unknown(signed=True)
            stride = integers.assuming({state.current: now}).one(state.following) - now
            integers.one(state.initial)
            if isinstance(stride, int) and stride and state.initial.shape == state.following.shape:
                yield state, stride


def _after(counter: State, stride: int, steps: Value) -> Value:
    """The value of a counter after so many steps."""
    value = cast(steps, counter.initial.dtype)
    value = value if stride == 1 else op("Mul", value, stride)
    starts_at_zero = counter.initial.shape == () and scalar_of(counter.initial) == 0
    return value if starts_at_zero else op("Add", value, counter.initial)


def _closing(test: Value, integers: Integers, counters: dict[State, int]) -> tuple[Size, int]:
    """The room that a test of the body would have before the first step, and by how much each step shrinks it."""
    comparison = _comparison(test)

    def room(step: Size) -> Size:
        inputs = {state.current: integers.one(state.initial) + k * step for state, k in counters.items()}
        return comparison.room(integers.assuming({integers.loop.step: step, **inputs}))

    first, rate = room(-1), room(-1) - room(0)
    if not isinstance(rate, int) or rate <= 0 or room(integers.step) != first - rate * (integers.step + 1):
        raise NotKnown("content", test)
    return first, rate


def _steps_allowed(loop: Loop, test: Value, counters: dict[State, int], room: Size, rate: int) -> Value:
    """The room divided by the rate, rounded up. Where there is no room, some number that is not positive."""
    if isinstance(room, int):
        return constant(min(-(-room // rate), np.iinfo(np.int64).max), np.int64)
    low, high, slack = _comparison(test)
    if loop.sources([low, high]) - {loop.step, *(state.current for state in counters)} or test.rank:
        raise NotKnown("content", test)
    before = constant(-1, np.int64)
    given = {loop.step: before} | {state.current: _after(state, k, before) for state, k in counters.items()}
    start, end = (cast(side, np.int64) for side in loop.outside([low, high], given))
    offset = slack + rate - 1 - (0 if start.constant is None else start.ints[0])
    # A bound of int64 may be the largest there is, to say "no limit".
    may_overflow = high.dtype == np.int64 and (
        sizes.is_signed(room) or abs(sizes.linear_parts(room)[2]) > _SAFE_MAGNITUDE
    )
    if may_overflow and (offset or start.constant is None):
        raise NotKnown("content", test)
    steps = op("Sub", end, start) if start.constant is None else end
    steps = op("Add", steps, offset) if offset else steps
    return steps if rate == 1 else op("Div", steps, rate)


def _comparison(test: Value) -> _Comparison:
    node = test.made_by(*_ORDERS)
    if node is None:
        raise NotKnown("content", test)
    low, slack = _ORDERS[node.kind]
    return _Comparison(node.input(low), node.input(1 - low), slack)


def _has_room(test: Value, room: Size, integers: Integers) -> bool:
    try:
        return _comparison(test).room(integers) == room
    except NotKnown:
        return False


def _conjuncts(condition: Value) -> list[Value]:
    """The tests that must all hold, but for those that always do."""
    seen: dict[Value, None] = {}
    pending = [condition]
    while pending:
        test = pending.pop()
        if test not in seen and (both := test.made_by("And")):
            pending += reversed(both.given)
        seen[test] = None
    return [test for test in seen if not test.made_by("And") and not is_true(test)]
