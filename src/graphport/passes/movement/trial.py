"""What the movement around some operators would cost if they worked in other frames; and the edit that does it."""

from collections import Counter
from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import cast

from graphport.graph import Facts, Value
from graphport.ops import constant
from graphport.passes.movement.following import Move
from graphport.passes.movement.trees import Cost, Forest, Frame, Plan, Tree, Want

#: The cost of a tree that has no spelling.
IMPOSSIBLE = Cost(10**9, 10**9, 10**30)


class Trial:
    """A set of moves in one graph. `change` is its effect on the cost, and follows as moves are taken out."""

    def __init__(self, forest: Forest, moves: Iterable[Move]) -> None:
        self.forest = forest
        self.moves = dict(enumerate(moves))
        self.graph = self.moves[0].nodes[0].graph
        self.change = Cost()
        self._frames: dict[Value, Frame] = {}
        self._shifts: dict[Tree, Counter[Want]] = {}
        self._costs: dict[Tree, Cost] = {}
        for move in self.moves.values():
            self._count(move, 1)
        self._recost(self._shifts)

    @property
    def remaining(self) -> int:
        """How many nodes of movement are left next to the moves."""
        trees = {tree for move in self.moves.values() for tree in self._trees_at(move)}
        return sum(self._costs[tree].nodes for tree in trees)

    @property
    def pays(self) -> bool:
        return self.change.within(Cost()) and self.change[:2] != (0, 0)

    def trim(self) -> None:
        """Take out each move that gains nothing. That keeps a Relu next to its Conv, and finds the part that pays."""
        order = self._order()
        for index in order + order[::-1]:
            if (move := self.moves.get(index)) is None:
                continue
            before, trees = self.change, self._trees_at(move)
            costs = {tree: self._costs[tree] for tree in trees}
            self._count(move, -1)
            self._recost(trees)
            if self.change.within(before):
                del self.moves[index]
            else:
                self._count(move, 1)
                self.change = before
                self._costs.update(costs)

    def commit(self) -> bool:
        made: dict[Value, Value] = {}
        plans: dict[Tree, Plan] = {}

        def built(want: Want) -> Value:
            value = want[0]
            if value.is_stored:
                return _rearranged(want)
            tree = self.forest.tree(value, self.graph)
            if tree not in plans and (plan := self._plan(tree)):
                plans[tree] = plan
            if tree not in plans:
                assert want[1] is None and tree.root not in made, (
                    "only a tree that stays as it is needs no plan"
                )
                return value
            return plans[tree].routes[want].build(made.get(tree.root, tree.root))

        for move in map(self.moves.__getitem__, self._order()):
            for (old, frame), new in zip(move.makes, move.build(*map(built, move.reads)), strict=True):
                new.facts = Facts(shape=frame.target if frame else old.shape).refined(new.facts)
                new.notes, made[old] = old.notes, new
        trees = {tree: None for move in self.moves.values() for tree in self._trees_at(move)}
        wanted = [want for tree in trees for want in self._wants(tree) if want[1] is None]
        done = self.forest.editor.replace({want[0]: built(want) for want in wanted})
        if done:
            self.forest.forget()
        return done

    def _count(self, move: Move, sign: int) -> None:
        self.change = self.change.plus(Cost(move.added), sign)
        for value, frame in move.makes:
            self._shift(value)
            self._frames[value] = frame if sign > 0 else None
        # The first node's operands stand for the reads; a further node has the same, and its reading goes too.
        for value, frame in move.reads:
            if not value.is_stored:
                self._shift(value)[value, None] -= sign * len(move.nodes)
                self._shift(value)[value, frame] += sign
            elif frame and not all(isinstance(size, int) for size in frame.blocks + frame.target):
                self.change = self.change.plus(IMPOSSIBLE, sign)  # a constant cannot take a symbolic shape

    def _shift(self, value: Value) -> Counter[Want]:
        tree = self.forest.tree(value, self.graph)
        if tree not in self._shifts:
            self._shifts[tree], self._costs[tree] = tree.wants.copy(), tree.cost
        return self._shifts[tree]

    def _trees_at(self, move: Move) -> list[Tree]:
        values = (value for value, _ in move.reads + move.makes if not value.is_stored)
        return list({self.forest.tree(value, self.graph): None for value in values})

    def _wants(self, tree: Tree) -> list[Want]:
        return [want for want, count in self._shifts[tree].items() if count > 0]

    def _plan(self, tree: Tree) -> Plan | None:
        return tree.plan(self._wants(tree), self._frames.get(tree.root))

    def _recost(self, trees: Iterable[Tree]) -> None:
        for tree in trees:
            wants, frame = self._wants(tree), self._frames.get(tree.root)
            cost = tree.cost_of(wants, frame) or IMPOSSIBLE
            self.change = self.change.plus(cost).plus(self._costs[tree], -1)
            self._costs[tree] = cost

    def _order(self) -> list[int]:
        makers = {value: index for index, move in self.moves.items() for value, _ in move.makes}
        needs = {}
        for index, move in self.moves.items():
            roots = (
                self.forest.tree(value, self.graph).root for value, _ in move.reads if not value.is_stored
            )
            needs[index] = [makers[root] for root in roots if root in makers]
        return list(TopologicalSorter(needs).static_order())


def _rearranged(want: Want) -> Value:
    value, frame = want
    if frame is None:
        return value
    blocks, target = cast("tuple[tuple[int, ...], ...]", (frame.blocks, frame.target))
    array = value.array.reshape(blocks).transpose(frame.order) if blocks else value.array
    result = constant(array.reshape(target), name=value.name)
    result.notes = value.notes
    return result
