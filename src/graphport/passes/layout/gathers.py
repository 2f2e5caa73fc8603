"""A channel shuffle that is split at once, as in ShuffleNet, copies every plane twice. Gathers copy it once."""

import math

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value
from graphport.ops import op
from graphport.ops.parameters import axis_of, permutation
from graphport.rewrite import Editor, graph_pass

#: A Gather copies what lies behind its axis in one piece. For shorter pieces it is slower than a Transpose.
_SHORTEST_PIECE = 16


@graph_pass(exact=True, late=True)
def gather_split_shuffles(editor: Editor) -> None:
    """Split(Reshape(Transpose(Reshape(x)))) = Gather(x), Gather(x), where all of it only reorders one axis"""
    if editor.target != "onnx":  # elsewhere the channels come last, or accelerators lack Gather
        return
    for split in (node for node in editor.nodes() if node.kind == "Split" and editor.is_live(node)):
        try:
            axis = axis_of(split)
            if (shuffle := _shuffle_behind(split, axis)) is not None:
                source, indices = shuffle
                parts = np.split(indices, np.cumsum([value.size(axis) for value in split.outputs[:-1]]))
                gathered = (op("Gather", source, part, axis=axis) for part in parts)
                editor.replace(dict(zip(split.outputs, gathered, strict=True)))
        except NotKnown:
            continue


def _shuffle_behind(split: Node, axis: int) -> tuple[Value, Array] | None:
    """The tensor that the Split's input is a shuffle of along `axis`, and which entry goes where."""
    merge = split.input(0).made_by("Reshape")
    transpose = merge and merge.input(0).made_by("Transpose")
    divide = transpose and transpose.input(0).made_by("Reshape")
    if not (transpose and divide) or divide.input(0).shape != split.input(0).shape:
        return None
    source, order = divide.input(0), permutation(transpose)
    moved = [place for place, old in enumerate(order) if place != old]
    if not moved or divide.output.shape[: moved[0]] != source.shape[:axis] or moved[0] != axis:
        return None
    factors = [divide.output.size(place) for place in range(axis, moved[-1] + 1)]
    piece = math.prod(size if isinstance(size, int) else _SHORTEST_PIECE for size in source.shape[axis + 1 :])
    if math.prod(factors) != source.size(axis) or piece < _SHORTEST_PIECE:
        return None
    inner = [old - axis for old in order[axis : moved[-1] + 1]]
    return source, np.arange(source.size(axis), dtype=np.int64).reshape(factors).transpose(inner).ravel()
