"""Picking and reordering along one axis, done by one Gather: a channel shuffle, a roll, a Slice and its Squeeze.

A Gather pays for each row that it copies, so it is chosen only where rows are long or few. LiteRT's delegates
do not take it at all, so this is for ONNX alone.
"""

from typing import NamedTuple, cast

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value, sizes
from graphport.ops import constant, op, traits
from graphport.ops.parameters import axis_of, cuts, indices_of
from graphport.passes.movement.regions import runs_to
from graphport.rewrite import NO_MATCH, Editor, Outcome, graph_pass, rule

#: From rows of about this many bytes, ONNX Runtime's Gather is faster than the nodes that it replaces.
LONG_ROW = 192
#: So many rows take less time than one more node does.
FEW_ROWS = 32
#: Longer axes would need long lists of indices.
MAX_INDICES = 2048


class Selection(NamedTuple):
    source: Value
    axis: int
    indices: Array


@graph_pass(exact=True, ties=True, late=True)
def gather_selections(editor: Editor) -> None:
    """A shuffle, a roll, or a Slice or Split of a Gather, all along one axis = one Gather per result, if faster"""
    for node in editor.nodes() if editor.target == "onnx" else ():
        if node.kind in _COMPOSERS and editor.is_live(node):
            try:
                found = {value: _COMPOSERS[node.kind](node, value) for value in node.outputs}
                edit = {
                    old: _gathered(chosen) for old, chosen in found.items() if chosen and _is_quick(chosen)
                }
            except NotKnown:
                continue
            if len(edit) == len(found):
                editor.replace(edit)


@rule(*traits.RESHAPES, exact=True)
def reshape_indices(node: Node) -> Outcome:
    """Reshape(Gather(x, i)) = Gather(x, Reshape(i)), where i is constant and the other axes stay"""
    gather = node.input(0).made_by("Gather")
    if gather is None or not gather.input(1).is_stored:
        return NO_MATCH
    x, axis, shape = gather.input(0), axis_of(gather), node.output.shape
    end = len(shape) - (x.rank - axis - 1)
    wanted = [size for size in shape[axis:end] if isinstance(size, int)]
    if end < axis or (*x.shape[:axis], *wanted, *x.shape[axis + 1 :]) != shape or len(wanted) > 1:
        return NO_MATCH
    indices = gather.input(1).array
    return (
        op("Gather", x, indices.reshape(wanted), axis=axis) if indices.size == np.prod(wanted) else NO_MATCH
    )


def _of_reshape(node: Node, value: Value) -> Selection | None:
    return _shuffle(value) or _single_index(node)


def _shuffle(value: Value) -> Selection | None:
    """A movement that keeps the shape and reorders one axis within itself."""
    for source, movement in runs_to(value):
        cut = movement.cut(source.shape) if movement.blocks and source.shape == value.shape else None
        if cut is None:
            continue
        pieces, order = cut
        axes = {pieces[piece].left for place, piece in enumerate(order) if place != piece}
        if len(axes) == 1 and source.size(axis := axes.pop()) <= MAX_INDICES:
            own = [place for place, piece in enumerate(pieces) if piece.left == axis]
            cells = np.arange(source.size(axis)).reshape(
                cast("list[int]", [pieces[place].size for place in own])
            )
            return Selection(source, axis, cells.transpose([order[place] - own[0] for place in own]).ravel())
    return None


def _single_index(node: Node) -> Selection | None:
    """A Slice of one element, whose axis is then dropped."""
    part = node.input(0)
    found = _selection(part) if part.made_by("Slice") else None
    if found is None or len(found.indices) != 1:
        return None
    is_dropped = node.output.shape == part.shape[: found.axis] + part.shape[found.axis + 1 :]
    return found._replace(indices=found.indices.reshape(())) if is_dropped else None


def _of_part(_: Node, value: Value) -> Selection | None:
    """A part of what a Gather along the same axis took."""
    outer = _selection(value)
    inner = _selection(outer.source) if outer and outer.source.made_by("Gather") else None
    if outer is None or inner is None or inner.axis != outer.axis:
        return None
    return inner._replace(indices=inner.indices[outer.indices])


def _of_concat(node: Node, _: Value) -> Selection | None:
    parts: list[Selection] = []
    axis = axis_of(node)
    for value in node.given:
        part = _selection(value)
        if part is None or part.axis != axis or (parts and part.source is not parts[0].source):
            return None
        parts.append(part)
    return parts[0]._replace(indices=np.concatenate([part.indices for part in parts]))


def _selection(value: Value) -> Selection | None:
    """What one Slice, Split or Gather takes."""
    node = value.node
    if node is None or node.kind not in ("Gather", "Slice", "Split"):
        return None
    x = node.input(0)
    if node.kind == "Slice":
        (axis, cut), *others = cuts(node).items() or [(0, None)]
        if others or cut is None or not (isinstance(cut.start, int) and isinstance(cut.end, int)):
            return None
        if cut.step < 0 <= cut.end - x.size(axis):  # runtimes disagree on what that takes
            return None
        taken = indices_of(cut, x.size(axis))
    elif node.kind == "Split":
        axis = axis_of(node)
        start = sum(part.size(axis) for part in node.outputs[: value.index])
        taken = range(start, start + value.size(axis))
    else:
        axis, indices = axis_of(node), node.input(1).array
        inside = indices.ndim == 1 and ((-x.size(axis) <= indices) & (indices < x.size(axis))).all()
        return Selection(x, axis, indices % x.size(axis)) if inside else None
    return Selection(x, axis, np.array(taken, np.int64)) if len(taken) <= MAX_INDICES else None


def _is_quick(selection: Selection) -> bool:
    source, axis, indices = selection
    rows = sizes.product(source.shape[:axis]) * indices.size
    row = [size for size in source.shape[axis + 1 :] if isinstance(size, int)]
    is_long = np.prod(row) * source.dtype.itemsize >= LONG_ROW
    return 0 < indices.size <= MAX_INDICES and bool(is_long or (isinstance(rows, int) and rows <= FEW_ROWS))


def _gathered(selection: Selection) -> Value:
    return op("Gather", selection.source, constant(selection.indices, np.int64), axis=selection.axis)


_COMPOSERS = {
    **dict.fromkeys(traits.RESHAPES, _of_reshape),
    **dict.fromkeys(("Gather", "Slice", "Split"), _of_part),
    "Concat": _of_concat,
}
