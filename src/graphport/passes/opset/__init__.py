"""Fitting a model to an opset. Most differences are only notation, which the writer handles; what is left
for here are the operators and attributes that the opset lacks, which are spelled out in those that it has."""

from collections.abc import Callable, Generator

from graphport.errors import InputError, listed
from graphport.graph import schemas
from graphport.ops.traits import QUANTIZERS
from graphport.ops.versions import obstacle
from graphport.passes.opset import attributes, operators
from graphport.rewrite import Editor, Stage, changes, steps

FIRST_OPSET_WITH_OPTIONALS = 15

_STEPS = steps(
    attributes.slice_whole_shape,
    attributes.drop_allowzero,
    attributes.pad_every_axis,
    attributes.resize_every_axis,
    attributes.drop_noop_flag,
    attributes.search_backward,
    attributes.time_major_recurrence,
    attributes.reorder_depth,
    attributes.spell_out_dequantize,
    attributes.clamp_integers,
    attributes.match_exponent_type,
    attributes.count_in_float32,
    operators.spell_out_layer_norm,
    operators.spell_out_group_norm,
    operators.spell_out_gelu,
    operators.softmax_on_last_axis,
    operators.flatten_old_softmax,
    operators.restate_old_batch_norm,
    operators.restate_old_resize,
    operators.spell_out_inclusive_comparison,
    operators.spell_out_trilu,
    operators.spell_out_cast_like,
    operators.drop_identity_of_container,
    operators.spell_out_near_one,
    # These come last, where no rule above applies.
    attributes.reduce_booleans,
    operators.spell_out_by_definition,
)
#: Each rule leaves only operators that came before its root, so the stage terminates.
FIT_OPSET = Stage("fit the opset", _STEPS)


def change_opset(editor: Editor, opset: int, *, may_raise: bool) -> Generator[Stage, None, bool]:
    """Go from the source's opset to this one. True if the graph may now be simplified further."""
    model = editor.model
    if opset == editor.source.opsets.get("") and not (editor.source.samples or editor.source.mixes_opsets):
        return False
    lowered, model.opsets[""] = opset < model.opset, opset
    if (header := model.header) is not None:  # the writer then takes the lowest IR version that fits
        model.header = type(header)()
        model.header.CopyFrom(header)
        model.header.ClearField("ir_version")
    return (yield from fit_opset(editor, may_raise=may_raise)) or lowered


def fit_device(editor: Editor) -> Generator[Stage, None, bool]:
    """Expand by their definitions the operators that the device refuses. True if the graph changed."""
    return any(map(editor.device.objection, editor.nodes())) and (yield from changes(editor, FIT_OPSET))


def fit_opset(editor: Editor, *, may_raise: bool = False) -> Generator[Stage, None, bool]:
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
    changed = yield from changes(editor, FIT_OPSET)
    if misfits := _misfits(editor, opset):
        later = _lowest(opset + 1, lambda n: not _misfits(editor, n))
        if may_raise and later:
            editor.model.opsets[""] = later
            return changed
        way_out = f"The lowest that can is --opset {later}." if later else ""
        raise InputError(listed(f"Opset {opset} cannot hold these nodes:", misfits, way_out))
    return changed


def _lowest(first: int, fits: Callable[[int], bool]) -> int | None:
    return next(filter(fits, range(first, schemas.NEWEST_OPSET + 1)), None)


def _misfits(editor: Editor, opset: int) -> list[str]:
    found = [f"{node.label}: {reason}" for node in editor.nodes() if (reason := obstacle(node, opset))]
    for x in editor.model.graph.inputs if opset < FIRST_OPSET_WITH_OPTIONALS else ():
        if x.facts.container and x.facts.container.HasField("optional_type"):
            found.append(f"input {x.label}: it has no optional values")
    return found
