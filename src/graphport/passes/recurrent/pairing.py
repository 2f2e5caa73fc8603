"""Recurrent operators that run backward, that run both ways, or of which only the last step is read."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, NotKnown, Value, sizes
from graphport.graph.traversal import upstream
from graphport.ops import cast, constant, op, rebuild, reshape, traits, transpose
from graphport.ops.parameters import ENDLESS, axis_of, cuts
from graphport.passes.recurrent.integers import is_index
from graphport.passes.recurrent.lengths import origin
from graphport.passes.recurrent.views import view
from graphport.rewrite import NO_MATCH, Editor, Outcome, graph_pass, rule

RECURRENT = ("GRU", "LSTM", "RNN")
#: Positions of the inputs.
_X, _W, _R, _B, _LENGTHS, _H, _C, _P = range(8)
#: Axes of the output Y.
_TIME, _DIRECTION, _BATCH, _HIDDEN = range(4)


class _Reversal(NamedTuple):
    time: int
    batch: int | None = None
    lengths: Value | None = None


def _reversal(node: Node | None) -> _Reversal | None:
    if node and node.kind == "ReverseSequence":
        return _Reversal(node.attr("time_axis"), node.attr("batch_axis"), _uncast(node.input(1)))
    if node and node.kind == "Slice" and all(bound.constant is not None for bound in node.given[1:]):
        (axis, cut), *others = cuts(node).items()
        size = node.input(0).shape[axis]
        from_last = (
            cut.start == -1
            or sizes.is_nonnegative(cut.start - size + 1)
            or sizes.is_nonnegative(cut.start - ENDLESS)
        )
        through_first = sizes.is_nonnegative(-cut.end - size - 1) or sizes.is_nonnegative(-cut.end - ENDLESS)
        if not others and cut.step == -1 and from_last and through_first:
            return _Reversal(axis)
    return None


def _uncast(lengths: Value) -> Value:
    """No length that a sequence can have is changed by a Cast between integers."""
    while (node := origin(lengths).made_by("Cast")) and is_index(node.input(0)):
        lengths = node.input(0)
    return origin(lengths)


def _lengths(node: Node) -> Value | None:
    """The tensor that an operator's lengths come from. A Clip that spares all valid lengths does not count."""
    given = node.optional(_LENGTHS)
    clip = given and _uncast(given).made_by("Clip")
    if clip and [bound.elements for bound in clip.given[1:]] == [(0,), node.input(_X).shape[:1]]:
        return _uncast(clip.input(0))
    return given and _uncast(given)


def _same_lengths(a: Value | None, b: Value | None) -> bool:
    if a is None or b is None or a.constant is None or b.constant is None:
        return a is b
    return a.ints == b.ints


def _runs(node: Node, direction: str) -> bool:
    is_recurrent = node.kind in RECURRENT and node.input(_X).facts.shape is not None
    return is_recurrent and node.attr("direction") == direction and not node.attr("layout")


def _operators(editor: Editor, direction: str) -> Iterator[Node]:
    return (node for node in editor.nodes() if _runs(node, direction) and editor.is_live(node))


@graph_pass(exact=True, ties=True)
def run_recurrence_backward(editor: Editor) -> None:
    """reverse(GRU(reverse(x))) = GRU(x) with direction "reverse", and likewise for LSTM and RNN"""
    for node in _operators(editor, "forward"):
        with suppress(NotKnown):
            editor.replace(_backward(editor, node))


def _backward(editor: Editor, node: Node) -> dict[Value, Value]:
    x, lengths = view(node.input(_X)), _lengths(node)
    before = _reversal(x.base.node)
    if x.base.node is None or before is None or not _same_lengths(before.lengths, lengths):
        return {}
    if x.axes[0] != before.time or (lengths and x.axes[1] not in (before.batch, None)):
        return {}
    replacements: dict[Value, Value] = {}
    reversed_steps: dict[Value, Value] = {}

    def turn(layer: Node, x: Value) -> None:
        inputs = [x, *layer.inputs[1:]]
        if (
            lengths and lengths.rank == 1
        ):  # the ReverseSequence accepted only valid lengths, so no Clip is needed
            inputs[_LENGTHS] = cast(lengths, np.int32)
        reversed_steps[layer.output], *states = rebuild(layer, *inputs, direction="reverse")
        replacements.update(zip(layer.outputs[1:], states, strict=True))
        pending.append(layer.output)

    pending: list[Value] = []
    turn(node, x.on(x.base.node.input(0)))
    while pending:
        seen = view(value := pending.pop())
        for reader in editor.readers(value) if seen.base in reversed_steps else ():
            is_layer = _runs(reader, "forward") and reader.input(_X) is value  # the next one of a stack
            after = _Reversal(0, 1, _lengths(reader)) if is_layer else _reversal(reader)
            if reader.kind in ("Transpose", *traits.RESHAPES):
                pending.append(reader.output)
            elif after and seen.axes[after.time] == _TIME and _same_lengths(after.lengths, lengths):
                if after.batch is not None and seen.axes[after.batch] not in (_BATCH, None):
                    continue
                if is_layer:
                    turn(reader, seen.on(reversed_steps[seen.base]))
                else:
                    replacements[reader.output] = seen.on(reversed_steps[seen.base])
    return replacements


@graph_pass(exact=True)
def pair_directions(editor: Editor) -> None:
    """A forward and a reverse GRU, LSTM or RNN on the same input = one bidirectional operator"""
    waiting: dict[Hashable, list[Node]] = {}
    for node in _operators(editor, "forward"):
        with suppress(NotKnown):
            waiting.setdefault(_pairing_key(node), []).append(node)
    for backward in list(_operators(editor, "reverse")) if waiting else ():
        with suppress(NotKnown):
            if partners := waiting.get(_pairing_key(backward)):
                editor.replace(_bidirectional(partners.pop(0), backward))


def _pairing_key(node: Node) -> Hashable:
    x, lengths = view(node.input(_X)), _lengths(node)
    settings = [node.attr(name) for name in ("hidden_size", "clip", "input_forget", "linear_before_reset")]
    numbers = lengths if lengths is None or lengths.constant is None else lengths.ints
    return node.kind, node.graph, x.base, x.axes, numbers, node.attr("activations"), *settings


def _bidirectional(forward: Node, backward: Node) -> dict[Value, Value]:
    pair = forward, backward
    starts = [start for node in pair for index in (_H, _C) if (start := node.optional(index))]
    if any(node.attr("activation_alpha") or node.attr("activation_beta") for node in pair):
        return {}
    if starts and not {forward, backward}.isdisjoint(upstream(starts)):  # one may start where the other ends
        return {}

    def both(index: int) -> Value | None:
        one, other = forward.optional(index), backward.optional(index)
        if index in (_X, _LENGTHS) or not (given := one or other):
            return other
        zeros = op("ConstantOfShape", op("Shape", given), value=np.zeros(1, given.dtype))
        if index in (_H, _C):
            return op("Concat", one or zeros, other or zeros, axis=0)
        return constant(
            np.concatenate([each.array if each else np.zeros_like(given.array) for each in (one, other)])
        )

    activations = forward.attr("activations")
    widest = max(pair, key=lambda node: len(node.outputs))
    inputs = map(both, range(max(len(node.inputs) for node in pair)))
    doubled = (
        activations[: 1 if forward.kind == "RNN" else None] * 2
        if "activations" in forward.attributes
        else None
    )
    outputs = rebuild(widest, *inputs, direction="bidirectional", activations=doubled)
    replacements = {}
    for direction, node in enumerate(pair):
        for old, new in zip(node.outputs, outputs, strict=False):
            axis = _DIRECTION if old.index == 0 else 0
            replacements[old] = op("Unsqueeze", op("Gather", new, np.int64(direction), axis=axis), [axis])
    return replacements


@rule("Gather", exact=True, ties=True)
def take_final_state(gather: Node) -> Outcome:
    """The last step of a forward GRU, LSTM or RNN without lengths = its final hidden state"""
    index, axis = gather.input(1), axis_of(gather)
    if index.rank or index.elements[0] not in (-1, gather.input(0).shape[axis] - 1):
        return NO_MATCH
    steps = view(gather.input(0))
    node = steps.base.made_by(*RECURRENT)
    if node is None or node.attr("direction") != "forward" or node.attr("layout") or node.optional(_LENGTHS):
        return NO_MATCH
    others = [source for place, source in enumerate(steps.axes) if place != axis]
    if (
        steps.axes[axis] != _TIME
        or len(node.outputs) < 2
        or others not in ([_BATCH, _HIDDEN], [None, _HIDDEN])
    ):
        return NO_MATCH
    return op("Squeeze", node.outputs[1], [0])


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
    gathers = [gather for half in (forward, backward) if (gather := half.base.made_by("Gather"))]
    if len(gathers) != 2 or forward.axes != backward.axes or gathers[0].input(0) is not gathers[1].input(0):
        return NO_MATCH
    both, direction = gathers[0].input(0), axis_of(gathers[0])
    is_recurrent = both.node is not None and both.node.kind in RECURRENT
    if not is_recurrent or direction == both.rank - 1 or both.size(direction) != 2:
        return NO_MATCH
    taken = [(axis_of(gather), gather.input(1).rank, gather.input(1).ints) for gather in gathers]
    keeps_axis = taken[0][1] == 1
    if taken != [(direction, int(keeps_axis), (index,)) for index in (0, 1)]:
        return NO_MATCH
    *rows, features = (a if a is None or keeps_axis else a + (a >= direction) for a in forward.axes)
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
