"""How the results of a recurrent operator are read: its last step alone, or its two directions side by side."""

from graphport.graph import Node, Value
from graphport.ops import op, reshape, transpose
from graphport.ops.parameters import axis_of
from graphport.passes.recurrent.pairing import BATCH, HIDDEN, LENGTHS, RECURRENT, TIME
from graphport.passes.recurrent.views import view
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("Gather", exact=True, ties=True)
def take_final_state(gather: Node) -> Outcome:
    """The last step of a forward GRU, LSTM or RNN without lengths = its final hidden state"""
    index, axis = gather.input(1), axis_of(gather)
    if index.rank or index.elements[0] not in (-1, gather.input(0).shape[axis] - 1):
        return NO_MATCH
    steps = view(gather.input(0))
    node = steps.base.made_by(*RECURRENT)
    if node is None or node.attr("direction") != "forward" or node.attr("layout") or node.optional(LENGTHS):
        return NO_MATCH
    others = [source for place, source in enumerate(steps.axes) if place != axis]
    is_last_step = steps.axes[axis] == TIME and others in ([BATCH, HIDDEN], [None, HIDDEN])
    return op("Squeeze", node.outputs[1], [0]) if is_last_step and len(node.outputs) > 1 else NO_MATCH


@rule("Gather", exact=True, ties=True)
def take_only_step(gather: Node) -> Outcome:
    """x[0] = Squeeze(x), on an axis of size 1, as when a list holds the last step alone"""
    x, index, axis = gather.input(0), gather.input(1), axis_of(gather)
    is_whole = x.shape[axis] == 1 and index.rank == 0 and index.ints[0] in (0, -1)
    return op("Squeeze", x, [axis]) if is_whole else NO_MATCH


@rule("Concat", "Squeeze", exact=True)
def join_directions(root: Node) -> Outcome:
    """Concat(y[0], y[1]) along the features of a bidirectional operator = Reshape(Transpose(y))"""
    concat = root if root.kind == "Concat" else root.input(0).made_by("Concat")
    if concat is None or len(concat.inputs) != 2 or axis_of(concat) != concat.output.rank - 1:
        return NO_MATCH
    forward, backward = map(view, concat.given)
    halves = _halves(forward.base, backward.base)
    if halves is None or forward.axes != backward.axes:
        return NO_MATCH
    both, direction = halves
    is_dropped = forward.base.rank < both.rank
    *rows, features = (a + (a >= direction) if a is not None and is_dropped else a for a in forward.axes)
    if features != both.rank - 1:
        return NO_MATCH
    order = [axis for axis in rows if axis is not None]
    order += [axis for axis in range(features) if axis != direction and axis not in order]  # of size 1
    if root is not concat:  # the direction's own axis may be dropped only after the Concat
        squeezed = view(root.output)
        if squeezed.base is not concat.output:
            return NO_MATCH
        rows = [None if axis is None else rows[axis] for axis in squeezed.axes[:-1]]
    shape = [1 if axis is None else both.shape[axis] for axis in rows]
    return reshape(transpose(both, [*order, direction, features]), [*shape, 2 * both.shape[features]])


def _halves(forward: Value, backward: Value) -> tuple[Value, int] | None:
    """The result of a recurrent operator and its axis of size 2, if Gathers take these two from it in order."""
    first, second = forward.made_by("Gather"), backward.made_by("Gather")
    if first is None or second is None or first.input(0) is not second.input(0):
        return None
    both, axis = first.input(0), axis_of(first)
    if both.node is None or both.node.kind not in RECURRENT or axis == both.rank - 1 or both.size(axis) != 2:
        return None
    indices = [gather.input(1).array.tolist() for gather in (first, second)]
    return (both, axis) if axis_of(second) == axis and indices in ([0, 1], [[0], [1]]) else None
