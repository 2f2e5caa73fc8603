"""A tree of movement: one tensor, and all that Transposes and Reshapes make of it.

What matters of a tree is what the operators around it want: the tensor in certain arrangements. `Tree.plan`
finds cheap routes to all of them, which share their common beginnings. It can also be asked what the tree
would cost if those operators worked in other arrangements, their frames.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from graphport.graph import Graph, Node, Shape, Value
from graphport.ops import op, placeholder
from graphport.ops.layout.layouts import LAYOUT_NOTE
from graphport.passes.movement.algebra import REMEMBERED, Movement
from graphport.passes.movement.decomposition import (
    BLOCK_OPERATORS,
    Latitude,
    MovementStep,
    decompose,
    nonzero_sizes,
    step_of,
)
from graphport.passes.movement.routes import NO_COST, MovementCost, Route
from graphport.rewrite import Editor

#: How far back a route is composed: two movements of three nodes each.
WINDOW = 6
#: Each trial plans a whole tree anew, so the operators at a tree of more nodes than this stay as they are.
MAX_TRIED_NODES = 64

#: How a value is rearranged for an operator, or `None` to leave it as it is.
Frame = Movement | None
Want = tuple[Value, Frame]


class RoutePlan(NamedTuple):
    """A route to everything that is wanted of a tree, and what they cost together."""

    cost: MovementCost
    routes: dict[Want, Route]


class Forest:
    """The trees of a model, found as they are asked for. An edit makes them stale: call `forget`."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        probe = op("DepthToSpace", placeholder(None, np.float32, (1, 4, 1, 1)), blocksize=2, mode="CRD")
        self.block_operators = probe.node is not None and editor.refuses(probe.node) is None
        self._trees: dict[tuple[Value, Graph | None], Tree] = {}
        self._in_vast_trees: set[Value] = set()

    def step_of(self, node: Node) -> MovementStep | None:
        return (
            None
            if self.editor.device.layouts.keeps_block_operators and node.kind in BLOCK_OPERATORS
            else step_of(node)
        )

    def tree(self, value: Value, graph: Graph | None) -> Tree:
        """The tree that `value` belongs to. It ends at the border of `graph`, so no work moves into a loop."""
        if (value, graph) not in self._trees:
            root = value
            while root.node and root.node.graph is graph and self.step_of(root.node):
                root = root.node.input(0)
            tree = self._grow(root, graph)
            self._trees.update({(member, graph): tree for member in (root, *tree.steps)})
        return self._trees[value, graph]

    def can_try(self, wants: Iterable[Want], graph: Graph | None) -> bool:
        """Whether the trees of these values are small enough for a trial."""
        for value, _ in wants:
            if value in self._in_vast_trees:
                return False
            if not value.is_stored and len((tree := self.tree(value, graph)).steps) > MAX_TRIED_NODES:
                self._in_vast_trees.update(
                    (tree.root, *tree.steps)
                )  # kept across edits: finding it takes long
                return False
        return True

    def forget(self) -> None:
        self._trees = {}

    def _grow(self, root: Value, graph: Graph | None) -> Tree:
        steps: dict[Value, tuple[Value, MovementStep]] = {}
        wants: Counter[Want] = Counter()
        members = [root]
        for value in members:
            for reader, index in self.editor.uses(value):
                node = reader if isinstance(reader, Node) and reader.graph is graph else None
                if node and index == 0 and (step := self.step_of(node)):
                    steps[node.output] = value, step
                    members.append(node.output)
                else:
                    wants[value, None] += 1
        return Tree(self, root, steps, wants)


class Tree:
    def __init__(
        self,
        forest: Forest,
        root: Value,
        steps: dict[Value, tuple[Value, MovementStep]],
        wants: Counter[Want],
    ) -> None:
        self.root = root
        #: For each value but the root, from which it is made and how: parents first.
        self.steps = steps
        #: How many readers outside the tree each value has.
        self.wants = wants
        self.cost = reduce(MovementCost.plus, (MovementCost.of(step) for _, step in steps.values()), NO_COST)
        # Runtimes have DepthToSpace for few other types.
        self._block_operators = forest.block_operators and root.facts.dtype == np.float32

    @cached_property
    def _latitude(self) -> Latitude:
        return Latitude(self._block_operators, nonzero_sizes(step for _, step in self.steps.values()))

    @cached_property
    def _places(self) -> dict[Value, int]:
        return {value: place for place, value in enumerate((self.root, *self.steps))}

    @cached_property
    def _costs(self) -> dict[object, MovementCost | None]:
        form = tuple((self._places[parent], step) for parent, step in self.steps.values())
        holds_values = any(step.is_computed for _, step in form)  # which must not outlive their model
        return (
            {} if holds_values else _costs_of_trees_like(self.root.facts.shape, form, self._block_operators)
        )

    def cost_of(self, wants: Sequence[Want], frame: Frame = None) -> MovementCost | None:
        """The cost of `plan`, remembered."""
        if not self.steps and all(wanted == frame for _, wanted in wants):
            return NO_COST
        key = tuple((self._places[value], wanted) for value, wanted in wants), frame
        if key not in self._costs:
            plan = self.plan(wants, frame)
            self._costs[key] = plan.cost if plan else None
        return self._costs[key]

    def plan(self, wants: Iterable[Want], frame: Frame = None) -> RoutePlan | None:
        """Routes to `wants` from a root that is made in `frame`, or `None` if no nodes can do one."""
        frames: dict[Value, list[Frame]] = {}
        for value, wanted in wants:
            frames.setdefault(value, []).append(wanted)
        plan = self._plan(frames, frame, ())
        parents = Counter(parent for parent, _ in self.steps.values())
        if forks := {value for value, count in parents.items() if count > 1}:
            other = self._plan(frames, frame, forks)
            if other and (plan is None or other.cost < plan.cost):
                return other
        return plan

    def _plan(
        self, frames: dict[Value, list[Frame]], frame: Frame, forks: Container[Value]
    ) -> RoutePlan | None:
        """Each route is the cheapest given those before it. It helps at times to take `forks` as given."""
        start = Route()
        start.value = None if frame else self.root
        # A way back from the frame need not be decomposable if all that follows composes with it.
        reached: dict[Value, tuple[Route, Frame]] = {self.root: (start, frame and frame.inverse)}
        cost, routes = NO_COST, {}
        for value in (self.root, *self.steps):
            if value in self.steps:
                parent, step = self.steps[value]
                if (place := self._advance(*reached[parent], step.movement, step)) is None:
                    return None
                reached[value] = route, _ = place
                if route.last and route.last[0].value is parent and route.last[1] is step:
                    route.value = value  # the node that is there already
                route.free |= value in forks
            for wanted in frames.get(value, ()):
                place = self._advance(*reached[value], wanted or Movement.reshape(value.shape, value.shape))
                if place is None or place[1] is not None:
                    return None
                routes[value, wanted] = place[0]
                cost = cost.plus(place[0].pay())
        return RoutePlan(cost, routes)

    def _advance(
        self, route: Route, pending: Frame, movement: Movement, literal: MovementStep | None = None
    ) -> tuple[Route, Frame] | None:
        """Go on by `movement`. The second of the pair is the rest, which could not be decomposed yet."""
        if pending is None:
            if literal is None and movement.is_identity:
                return route, None
            found = self._cheapest(route, movement, literal, [route.along([literal])] if literal else [])
            return (found, None) if found else (route, movement)
        whole = pending.then(movement)
        settled = self._cheapest(route, pending, None, []) if literal or whole is None else None
        if whole is None:
            return self._advance(settled, None, movement, literal) if settled else None
        found = self._cheapest(
            route, whole, literal, [settled.along([literal])] if settled and literal else []
        )
        return (found, None) if found else (route, whole)

    def _cheapest(
        self, route: Route, movement: Movement, literal: MovementStep | None, options: list[Route]
    ) -> Route | None:
        """The cheapest of `options` and of the routes that do `movement` together with some of the last steps."""
        latitude = self._latitude
        if literal and literal.kind == "Reshape" and literal.is_computed:
            latitude = latitude._replace(computed=literal)
        for _ in range(WINDOW):
            if (steps := decompose(movement, latitude)) is not None:
                options.append(route.along(steps))
            if route.last is None or (longer := route.last[1].movement.then(movement)) is None:
                break
            route, movement = route.last[0], longer
        if len(options) == 1:
            return options[0]
        return min(options, key=lambda option: option.cost_from(route), default=None)


def moved_notes(value: Value) -> Mapping[str, str]:
    """The annotations of `value` that hold for its elements in any arrangement."""
    return {key: note for key, note in value.notes.items() if key != LAYOUT_NOTE}


@lru_cache(REMEMBERED)
def _costs_of_trees_like(
    shape: Shape | None, form: tuple[tuple[int, MovementStep], ...], block_operators: bool
) -> dict[object, MovementCost | None]:
    """Layers repeat, and so do passes, so trees of one form share what they have worked out."""
    return {}
