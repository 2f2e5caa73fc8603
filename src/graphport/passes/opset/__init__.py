"""Fitting a model to an opset. Most differences are only spelling, which the writer handles; what is left
for here are the operators and attributes that the opset lacks, which are spelled out in those that it has."""

from collections.abc import Callable

from graphport.errors import InputError
from graphport.graph import schemas
from graphport.ops.spelling import obstacle
from graphport.ops.traits import QUANTIZERS
from graphport.passes.opset import attributes, operators  # noqa: F401
from graphport.passes.opset.phase import FIT_OPSET
from graphport.rewrite import Editor, run, steps_of

MAX_LISTED = 12
FIRST_OPSET_WITH_OPTIONALS = 15


def fit_opset(editor: Editor, *, may_raise: bool = False) -> bool:
    """Make every node fit the model's opset; with `may_raise`, raise the opset for those that cannot.

    True if the graph changed.
    """
    if may_raise:  # a quantizer that is spelled out is no longer one
        quantizers = [node for node in editor.nodes() if node.kind in QUANTIZERS]
        fitting = _lowest(editor.model.opset, lambda n: not any(obstacle(node, n) for node in quantizers))
        editor.model.opsets[""] = fitting or editor.model.opset
    opset = editor.model.opset
    if not _misfits(editor, opset):
        return False
    changed = run(editor, steps_of(FIT_OPSET))
    if misfits := _misfits(editor, opset):
        later = _lowest(opset + 1, lambda n: not _misfits(editor, n))
        if may_raise and later:
            editor.model.opsets[""] = later
            return changed
        lines = [f"Opset {opset} cannot hold these nodes:", *misfits[:MAX_LISTED]]
        if len(misfits) > MAX_LISTED:
            lines.append(f"... and {len(misfits) - MAX_LISTED} more")
        raise InputError("\n  ".join(lines) + (f"\nThe lowest that can is --opset {later}." if later else ""))
    return changed


def _lowest(first: int, fits: Callable[[int], bool]) -> int | None:
    return next(filter(fits, range(first, schemas.NEWEST_OPSET + 1)), None)


def _misfits(editor: Editor, opset: int) -> list[str]:
    found = [f"{node.label}: {reason}" for node in editor.nodes() if (reason := obstacle(node, opset))]
    for x in editor.model.graph.inputs if opset < FIRST_OPSET_WITH_OPTIONALS else ():
        if x.facts.container and x.facts.container.HasField("optional_type"):
            found.append(f"input {x.label}: it has no optional values")
    return found
