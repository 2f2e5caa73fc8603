"""Scales on the parts of a Split go into the weights before it, as that of attention's queries does."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, NotKnown, Value
from graphport.ops import rebuild, replayed
from graphport.ops.parameters import axis_of
from graphport.passes.affine.folding import into_weights_before
from graphport.passes.affine.maps import AffineMap, movable_affine
from graphport.passes.affine.passage import passable_run, passed
from graphport.rewrite import Editor, Refused, graph_pass


class _Scaled(NamedTuple):
    """`result` is a part, moved by `run`, times `factor`."""

    result: Value
    run: list[Node]
    factor: float


@graph_pass(exact=False)
def fold_scales_before_split(editor: Editor) -> None:
    """Split(x @ W) with a part times a number = Split(x @ V)"""
    scaled: dict[Node, dict[Value, _Scaled]] = {}
    for node in (node for node in editor.nodes() if node.kind in ("Mul", "Div")):
        for part, run in map(passable_run, node.given):
            if part.node and part.node.kind == "Split" and part.constant is None:
                with suppress(NotKnown):
                    affine = passed(movable_affine(node.output, editor.device), run, forward=False)
                    if affine and affine.scale.size == 1:
                        scaled.setdefault(part.node, {})[part] = _Scaled(
                            node.output, run, affine.scale.item()
                        )
    for split, parts in scaled.items():
        with suppress(NotKnown, Refused):
            editor.replace(_folded(split, [parts.get(part, _Scaled(part, [], 1)) for part in split.outputs]))


def _folded(split: Node, parts: list[_Scaled]) -> dict[Value, Value]:
    whole, axis = split.input(0), axis_of(split)
    scale = np.repeat([float(part.factor) for part in parts], [part.size(axis) for part in split.outputs])
    folded = into_weights_before(
        AffineMap(whole, scale.reshape(-1, *[1] * (whole.rank - axis - 1)), np.zeros(()))
    )
    if folded is None:
        return {}
    results = rebuild(split, folded, *split.inputs[1:])
    return {part.result: replayed(part.run, new) for part, new in zip(parts, results, strict=True)}
