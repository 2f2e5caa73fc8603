"""A Loop node by its parts, and how to make another one from them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

from graphport.graph import Graph, Node, NotKnown, Value
from graphport.graph.traversal import inner_nodes, upstream
from graphport.ops import inline, loop, op, traits
from graphport.rewrite import Editor

Replacements = Mapping[Value, Value]


class Mismatch(Exception):
    """The loop is not of the kind that was looked for. With a reason, the report shows it."""


class State(NamedTuple):
    """A value that goes around: before the loop, at the start and the end of a step, and after the loop."""

    initial: Value
    current: Value
    following: Value
    final: Value


class Scan(NamedTuple):
    item: Value
    stack: Value


class Control(NamedTuple):
    """When a loop ends."""

    limit: Value | None
    condition: Value | None
    #: Values of the body that must all be true for another step.
    tests: Sequence[Value]


class Loop:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.body: Graph = node.attr("body")
        self.limit, self.condition = node.optional(0), node.optional(1)
        self.step, self.going = self.body.inputs[:2]
        self.again = self.body.outputs[0]
        starts = [value for value in node.inputs[2:] if value]
        results = list(zip(self.body.outputs[1:], node.outputs, strict=False))
        self.states = [
            State(start, current, *result)
            for start, current, result in zip(starts, self.body.inputs[2:], results, strict=False)
        ]
        self.scans = [Scan(*result) for result in results[len(starts) :]]

    @property
    def is_plain(self) -> bool:
        """Old exporters give the counts and conditions an axis. We leave those loops alone."""
        scalars = (self.step, self.going, self.limit, self.condition)
        is_whole = len(self.states) == len(self.body.inputs) - 2
        return is_whole and all(value is None or value.facts.shape == () for value in scalars)

    @property
    def is_counted(self) -> bool:
        """Whether it runs `limit` times, whatever the body computes."""
        goes_on = self.again is self.going or is_true(self.again)
        return self.limit is not None and goes_on and (self.condition is None or is_true(self.condition))

    @cached_property
    def nodes(self) -> list[Node]:
        """Those of the body, and of the subgraphs in it."""
        return inner_nodes(self.body)

    @cached_property
    def varying(self) -> set[Value]:
        """The values that may differ from step to step."""
        varying = set(self.body.inputs)
        for node in self.nodes:
            if traits.has_effects(node) or not varying.isdisjoint(node.operands()):
                varying.update(node.outputs)
        return varying

    def sources(self, values: Iterable[Value], given: Collection[Value] = ()) -> set[Value]:
        """The inputs of the body that `values` depend on, other than through the `given` values."""
        seen: set[Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self.varying and value not in seen and value not in given:
                seen.add(value)
                pending += value.node.operands() if value.node else ()
        return seen.intersection(self.body.inputs)

    def outside(self, values: Sequence[Value], given: Replacements | None = None) -> list[Value]:
        """Values of the body as new nodes outside it. What they need that varies must be `given`."""
        given = given or {}
        return inline(self.body, [given.get(value, value) for value in self.body.inputs], given, values)

    def keeping(
        self,
        states: Sequence[State],
        scans: Sequence[Scan],
        substitutes: Callable[[Replacements], Replacements] = lambda _: {},
        control: Control | None = None,
    ) -> dict[Value, Value]:
        """A Loop with only these states and scans, as the new values of their results.

        `substitutes` gives, from the new body's inputs by the old ones, what stands in for other old values.
        """
        limit, condition, tests = control or Control(self.limit, self.condition, [self.again])
        if not states and not scans:
            return {}

        def body(step: Value, going: Value, *currents: Value) -> list[Value]:
            given = {self.step: step, self.going: going}
            given.update(zip((state.current for state in states), currents, strict=True))
            given.update(substitutes(given))
            results = [state.following for state in states] + [scan.item for scan in scans]
            copies = self.outside([*tests, *results], given)
            return [all_of(copies[: len(tests)]) or going, *copies[len(tests) :]]

        results = [state.final for state in states] + [scan.stack for scan in scans]
        return dict(zip(results, loop(limit, condition, [s.initial for s in states], body), strict=True))


def all_of(tests: Sequence[Value]) -> Value | None:
    return reduce(partial(op, "And"), tests) if tests else None


def is_true(value: Value) -> bool:
    return value.constant is not None and bool(value.constant.all())


def rewrite_loops(editor: Editor, rewrite: Callable[[Loop], Replacements]) -> None:
    """Offer every loop, inner ones first, to a function that gives new values or raises `Mismatch`."""
    assert editor.step is not None
    for node in editor.nodes():
        if node.kind != "Loop" or not editor.is_live(node) or not (found := Loop(node)).is_plain:
            continue
        try:
            replacements = rewrite(found)
            for new in upstream(replacements.values(), lambda other: not editor.is_live(other)):
                if (objection := editor.refuses(new)) is not None:
                    raise Mismatch(f"the target cannot hold {new.op_type}: {objection}")
        except NotKnown:
            continue
        except Mismatch as mismatch:
            if mismatch.args:
                editor.journal.refuse(editor.step.name, node, str(mismatch))
            continue
        editor.replace(replacements)
