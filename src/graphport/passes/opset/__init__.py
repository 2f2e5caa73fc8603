"""Fitting a model to an opset. Most differences are only spelling, which the writer handles; what is left
for here are the operators and attributes that the opset lacks, which are spelled out in those that it has."""

from collections.abc import Sequence

from graphport.errors import InputError
from graphport.graph import Node, schemas
from graphport.ops.spelling import obstacle
from graphport.ops.traits import QUANTIZERS
from graphport.passes.opset import attributes, operators  # noqa: F401
from graphport.passes.opset.phase import FIT_OPSET
from graphport.rewrite import Editor, run, steps_of

MAX_LISTED = 12


def fit_opset(editor: Editor, *, may_raise: bool = False) -> bool:
    """Make every node fit the model's opset; with `may_raise`, raise the opset for those that cannot.

    True if the graph changed.
    """
    if may_raise:  # a quantizer that is spelled out is no longer one
        quantizers = [node for node in editor.nodes() if node.kind in QUANTIZERS]
        editor.model.opsets[""] = _lowest_fit(quantizers, editor.model.opset) or editor.model.opset
    opset = editor.model.opset
    if not _misfits(editor.nodes(), opset):
        return False
    changed = run(editor, steps_of(FIT_OPSET))
    if misfits := _misfits(editor.nodes(), opset):
        later = _lowest_fit(editor.nodes(), opset + 1)
        if may_raise and later:
            editor.model.opsets[""] = later
            return changed
        lines = [f"Opset {opset} cannot hold these nodes:", *misfits[:MAX_LISTED]]
        lines += [f"... and {len(misfits) - MAX_LISTED} more"] * (len(misfits) > MAX_LISTED)
        raise InputError("\n  ".join(lines) + (f"\nThe lowest that can is --opset {later}." if later else ""))
    return changed


def _lowest_fit(nodes: Sequence[Node], first: int) -> int | None:
    return next((n for n in range(first, schemas.NEWEST_OPSET + 1) if not _misfits(nodes, n)), None)


def _misfits(nodes: Sequence[Node], opset: int) -> list[str]:
    return [f"{node.label}: {reason}" for node in nodes if (reason := obstacle(node, opset))]
