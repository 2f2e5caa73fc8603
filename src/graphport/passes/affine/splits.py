"""Scales on the parts of a Split go into the weights before it, as that of attention's queries does."""

import numpy as np

from graphport.graph import Node, NotKnown, Value
from graphport.ops import rebuild
from graphport.ops.parameters import axis_of
from graphport.passes.affine.folding import into_weights_before
from graphport.passes.affine.maps import Affine, movable_affine
from graphport.rewrite import Editor, Refused, graph_pass


@graph_pass(exact=False)
def fold_scales_before_split(editor: Editor) -> None:
    """Split(x @ W) with a part times a number = Split(x @ V)"""
    for node in editor.nodes():
        if node.kind == "Split" and editor.is_live(node):
            try:
                editor.replace(_folded(node, editor))
            except (NotKnown, Refused):
                continue


def _folded(split: Node, editor: Editor) -> dict[Value, Value]:
    ends, numbers = zip(*(_scaled(part, editor) for part in split.outputs), strict=True)
    if set(numbers) == {1}:
        return {}
    whole, axis = split.input(0), axis_of(split)
    scale = np.repeat(numbers, [part.size(axis) for part in split.outputs])
    scale = scale.reshape(-1, *[1] * (whole.rank - axis - 1))
    scaled = into_weights_before(Affine(whole, scale, np.zeros(())))
    return dict(zip(ends, rebuild(split, scaled, *split.inputs[1:]), strict=True)) if scaled else {}


def _scaled(part: Value, editor: Editor) -> tuple[Value, float]:
    """What a part becomes and by which factor, if it is read only to be scaled. Otherwise itself and 1."""
    readers = editor.readers(part) if editor.use_count(part) == 1 else []
    affine = movable_affine(readers[0].output) if readers else None
    if affine is None or affine.shifts or affine.scale.size != 1:
        return part, 1.0
    return readers[0].output, float(affine.scale.item())
