"""A tensor that a loop fills row by row is a scan output. As state, every step would copy all of it."""

from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Size, Value, sizes
from graphport.ops import op, traits
from graphport.ops.parameters import ENDLESS, axes_in, axis_of
from graphport.passes.recurrent.integers import Integers
from graphport.passes.recurrent.loops import Loop, Mismatch, Replacements, Scan, State, rewrite_loops
from graphport.rewrite import Editor, graph_pass


class _Write(NamedTuple):
    #: With a leading axis of size 1.
    row: Value
    #: Where the first step writes, or `None` for after the end.
    first: int | None


@graph_pass(exact=True, checks_cost=False)
def collect_scan_outputs(editor: Editor) -> None:
    """A state that each step only writes the next row of, or only appends a row to = a scan output

    Each edit takes a state out of a loop.
    """
    rewrite_loops(editor, _collected)


def _collected(loop: Loop) -> Replacements:
    integers = Integers(loop)
    writes: dict[State, _Write] = {}
    for state in loop.states:
        write = _write(state, integers)
        if write is None or write.row.shape[:1] != (1,) or not _keeps_sizes(state.initial, write, integers):
            continue
        others = [other.following for other in loop.states if other is not state]
        if state.current not in loop.sources([write.row, loop.again, *others, *(s.item for s in loop.scans)]):
            writes[state] = write
    if not writes:
        raise Mismatch
    scans = [Scan(_item(write.row), state.final) for state, write in writes.items()]
    kept = loop.keeping([state for state in loop.states if state not in writes], loop.scans + scans)
    return kept | {s.final: _whole(s.initial, write, kept[s.final], integers) for s, write in writes.items()}


def _fills_all(initial: Value, write: _Write, integers: Integers) -> bool:
    steps = integers.loop.limit if integers.loop.is_counted else None
    return write.first == 0 and steps is not None and integers.equals(steps, initial.shape[0])


def _keeps_sizes(initial: Value, write: _Write, integers: Integers) -> bool:
    """A loop that takes no step gives 0 for the open sizes of a scan output, which no Concat then accepts."""
    steps = integers.loop.limit if integers.loop.is_counted else None
    takes_a_step = steps is not None and integers.is_positive(steps)
    return write.row.is_static or takes_a_step or _fills_all(initial, write, integers)


def _item(row: Value) -> Value:
    """The row without its leading axis, or as it is if it never was without."""
    reshape = row.made_by(*traits.RESHAPES)
    return reshape.input(0) if reshape and reshape.input(0).facts.shape == row.shape[1:] else row


def _whole(initial: Value, write: _Write, rows: Value, integers: Integers) -> Value:
    """The tensor after the loop, from the rows that the steps wrote."""
    rows = op("Squeeze", rows, [1]) if _item(write.row) is write.row else rows
    if _fills_all(initial, write, integers):
        return rows
    if write.first is None:
        return op("Concat", initial, rows, axis=0)
    end = op("Add", op("Shape", rows, end=1), write.first)
    before, after = (
        op("Slice", initial, [0], [write.first]),
        op("Slice", initial, end, [np.iinfo(np.int64).max]),
    )
    return op("Concat", before, rows, after, axis=0)


def _write(state: State, integers: Integers) -> _Write | None:
    node = state.following.made_by("ScatterND", "Concat")
    if node is None or state.current.facts.shape is None:
        return None
    match node.kind, node.given:
        case "ScatterND", [state.current, place, row] if node.attr("reduction") == "none":
            first = integers.one(place) - integers.step if place.facts.shape == (1, 1) else None
            return _Write(row, first) if isinstance(first, int) and first >= 0 else None
        case "Concat", [state.current, row] if axis_of(node) == 0:
            return _Write(row, None)
        case "Concat", [before, row, after] if axis_of(node) == 0:
            spans = [_rows_taken(part.made_by("Slice"), state, integers) for part in (before, after)]
            return _Write(row, 0) if spans == [(0, integers.step), (integers.step + 1, None)] else None
    return None


def _rows_taken(cut: Node | None, state: State, integers: Integers) -> tuple[Size, Size | None] | None:
    """Where a Slice of whole rows of the state starts and ends. An end of `None` is that of the state."""
    if cut is None or cut.input(0) is not state.current:
        return None
    if (strides := cut.optional(4)) and set(strides.ints) != {1}:
        return None
    shape, given = state.current.shape, cut.optional(3)
    starts, ends = integers.elements(cut.input(1)), integers.elements(cut.input(2))
    axes = axes_in(given.ints if given else range(len(starts)), len(shape))
    spans: list[tuple[Size, Size | None]] = [(0, None)] * len(shape)
    for axis, start, end in zip(axes, starts, ends, strict=True):
        is_endless = sizes.is_nonnegative(end - shape[axis]) or sizes.is_nonnegative(end - ENDLESS)
        spans[axis] = start, None if is_endless else end
    return spans[0] if all(span == (0, None) for span in spans[1:]) else None
