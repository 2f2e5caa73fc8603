"""Movement on each of the equal parts of a Concat or Split, done once on the whole.

The parts need not be joined along the axis that the model chose. Joined along another one, which they have
after their own movement, that movement merges with what happens to the whole. So an attention layer's
Transpose, Split and three Squeezes become a Transpose and a Split.
"""

from collections.abc import Iterator

from graphport.graph import Node, NotKnown, Permutation, Value, sizes
from graphport.ops import multi, op
from graphport.ops.parameters import axis_of
from graphport.passes.movement.algebra import Movement
from graphport.passes.movement.decomposition import KINDS, runs_to, step_of
from graphport.passes.movement.following import Move
from graphport.passes.movement.trees import Forest
from graphport.passes.movement.trial import Trial
from graphport.rewrite import Editor, graph_pass

#: How many of the parts' different movements are tried.
MAX_FRAMES = 4


@graph_pass(exact=True)
def move_stack_as_one(editor: Editor) -> None:
    """Concat(move(a), move(b)) = move(Concat(a, b)), and likewise for a Split or for Gathers of every index"""
    forest = Forest(editor)
    for node in editor.nodes():
        if node.kind not in _MOVES or not editor.is_live(node):
            continue
        try:
            moves = list(_MOVES[node.kind](node, editor))
        except NotKnown:
            continue
        trials = [
            Trial(forest, [move]) for move in moves if forest.can_try(move.reads + move.makes, node.graph)
        ]
        if paying := [trial for trial in trials if trial.pays]:
            min(paying, key=lambda trial: trial.change).commit()


def _concat_moves(node: Node, _: Editor) -> Iterator[Move]:
    parts = node.given
    if sum(part.made_by(*KINDS) is not None for part in parts) < 2 or node.output.facts.sizes is not None:
        return
    if any(part.shape != parts[0].shape for part in parts):
        return
    frames = {movement.inverse: None for part in parts for _, movement in runs_to(part)}
    for frame in list(frames)[:MAX_FRAMES]:
        for axis, whole in _joined_frames(node.output, axis_of(node), len(parts), frame):

            def build(*moved: Value, axis: int = axis) -> list[Value]:
                return [op("Concat", *moved, axis=axis)]

            yield Move((node,), tuple((part, frame) for part in parts), ((node.output, whole),), build)


def _split_moves(node: Node, editor: Editor) -> Iterator[Move]:
    parts = node.outputs
    if any(part.shape != parts[0].shape for part in parts):
        return
    firsts = [reader for part in parts for reader in editor.readers(part) if step_of(reader)]
    lasts = [last for first in firsts for last in (first, *editor.readers(first.output))]
    frames = {movement: None for last in lasts for _, movement in runs_to(last.output, parts.__contains__)}
    for frame in list(frames)[:MAX_FRAMES]:
        yield from _splits((node,), list(parts), frame)


def _gather_moves(node: Node, editor: Editor) -> Iterator[Move]:
    """`x[0], x[1], x[2]` is a Split and three Squeezes."""
    x, axis = node.input(0), axis_of(node)
    count = x.size(axis)
    if node.input(1).shape != () or node.input(1).ints != (0,) or not 1 < count <= editor.use_count(x):
        return
    gathers = {}
    for other in editor.readers(x):
        if other.kind == "Gather" and other.input(0) is x and other.graph is node.graph:
            index = other.input(1).constant
            if axis_of(other) == axis and index is not None and index.ndim == 0 and -count <= index < count:
                gathers[int(index) % count] = other
    if len(gathers) == count:
        nodes = tuple(gathers[index] for index in range(count))
        shape = node.output.shape
        yield from _splits(nodes, [each.output for each in nodes], Movement.reshape(shape, shape))


def _splits(nodes: tuple[Node, ...], parts: list[Value], frame: Movement) -> Iterator[Move]:
    x = nodes[0].input(0)
    for axis, whole in _joined_frames(x, axis_of(nodes[0]), len(parts), frame):
        size = frame.target[axis]
        # Runtimes differ on splitting an axis of size 0 into equal parts.
        if isinstance(size, int) and size:

            def build(moved: Value, axis: int = axis, size: int = size) -> tuple[Value, ...]:
                return multi("Split", len(parts), moved, [size] * len(parts), axis=axis)

            yield Move(nodes, ((x, whole),), tuple((part, frame) for part in parts), build, 1 - len(nodes))


def _joined_frames(whole: Value, axis: int, count: int, part: Movement) -> Iterator[tuple[int, Movement]]:
    """For each axis of the moved parts: the movement that makes `whole` their concatenation along it."""
    shape, target = whole.shape, part.target
    before, after = sizes.product(shape[:axis]), sizes.exact_quotient(sizes.product(shape[axis:]), count)
    if after is None:
        return
    stacked = (count, *target)
    apart = Movement.of(shape, (before, count, after), (1, 0, 2), (count, *part.source))
    order = (0, *(block + 1 for block in part.order))
    each = Movement.of(apart.target, (count, *part.blocks), order, stacked)
    if (moved := apart.then(each)) is None:
        return
    for new_axis in range(len(target)):
        blocks = (count, sizes.product(target[:new_axis]), sizes.product(target[new_axis:]))
        joined = (*target[:new_axis], count * target[new_axis], *target[new_axis + 1 :])
        if frame := moved.then(Movement.of(stacked, blocks, Permutation((1, 0, 2)), joined)):
            yield new_axis, frame


_MOVES = {"Concat": _concat_moves, "Gather": _gather_moves, "Split": _split_moves}
