"""Lowers an optimized model to TFLite's builtins. `phases` says what each phase takes and leaves."""

import contextlib
from collections.abc import Callable
from typing import Any

from graphport.graph import NotKnown
from graphport.passes.cleanup.duplicates import share_common_subexpressions, share_equal_constants
from graphport.passes.layout import note_reasons
from graphport.passes.recurrent.empty import keep_sizes_without_steps
from graphport.passes.simplify import simplify
from graphport.passes.tflite import (  # noqa: F401
    advice,
    aliases,
    control,
    convolutions,
    doubles,
    element_types,
    elementwise,
    ends,
    forms,
    formulas,
    half,
    high_ranks,
    indexing,
    infinities,
    int8,
    int8_limits,
    last_bits,
    margins,
    matrices,
    movement,
    narrowing,
    normalizations,
    pools,
    quantizers,
    ranks,
    recurrent,
    reductions,
    resampling,
    sampling,
    scatters,
    shuffles,
    sources,
    spectra,
    standard,
    suppression,
    wide_integers,
    zeros,
)
from graphport.passes.tflite.phases import (
    CONSTANTS,
    CONTROL,
    FORMS,
    FUSION,
    INTEGERS,
    LAYERS,
    PRIMITIVES,
    SELECTION,
)
from graphport.rewrite import ANY, Editor, Phase, Step, run_rules, steps_of
from graphport.rewrite.steps import STEPS

#: The general rules that would put together again what the phase `LAYERS` takes apart.
_UNDOING = ("fuse_recurrent_loop", "pairing")


def convert_for_tflite(editor: Editor) -> None:
    """Leave only builtins in the editor's model, or raise `InputError`."""
    options = editor.options
    ends.check_inputs(editor.model)
    if (plain := ends.with_plain_ends(editor.model, options.io_type)) is not editor.model:
        editor.open(plain)
        simplify(editor)

    _apply(editor, doubles.round_sizes_in_integers)
    _apply(editor, doubles.refuse_needed_float64, wide_integers.keep_integer_sums_exact)
    _apply(editor, element_types.compute_in_float32, shuffles.dissolve_channel_shuffles)
    _apply(editor, convolutions.tile_large_depthwise_kernel)
    _settle(editor, CONSTANTS, LAYERS)
    _choose_layouts(editor)
    note_reasons(editor)  # builtins no longer tell which layouts they could take
    _apply(editor, movement.read_sizes_from_the_inputs)
    _apply(editor, keep_sizes_without_steps)
    _settle(editor, CONSTANTS, LAYERS, CONTROL)
    _apply(editor, quantizers.quantize_after_moving, quantizers.dequantize_before_moving)
    _apply(editor, quantizers.give_each_tensor_one_scale, quantizers.prefer_signed_integers)
    _apply(editor, formulas.lower_mish)  # before the Softplus is lowered on its own
    _settle(editor, CONSTANTS, LAYERS, PRIMITIVES)
    _apply(editor, last_bits.round_correctly_before_steps)
    _apply(editor, infinities.keep_infinities)
    _apply(editor, ranks.reduce_ranks, high_ranks.work_axis_by_axis)
    _settle(editor, CONSTANTS, PRIMITIVES)
    _apply(editor, narrowing.index_in_32_bits, wide_integers.divide_wide_integers)
    _settle(editor, CONSTANTS, LAYERS, CONTROL, PRIMITIVES, SELECTION)
    _apply(editor, element_types.use_types_with_kernels)
    advice.check_lowered(editor.nodes(), editor.journal)

    for phase in (FUSION, INTEGERS, FUSION, FORMS):
        _apply(editor, share_equal_constants, share_common_subexpressions)
        _settle(editor, phase, SELECTION)
    _apply(editor, int8_limits.clamp_before_quantizing, high_ranks.broadcast_beforehand)
    _apply(editor, zeros.spread_zero_factor)
    if options.io_type in ("int8", "uint8"):
        _apply(editor, ends.drop_quantizers_at_the_ends)
    if options.float16_weights or half.has_half_weights(editor.nodes()):
        _apply(editor, half.halve_weights, share_common_subexpressions)
    ends.separate_outputs(editor.model)
    editor.open(editor.model)
    _apply(editor, aliases.copy_before_overwriting)
    editor.journal.warnings += advice.warnings(editor.model, editor.nodes())


def _choose_layouts(editor: Editor) -> None:
    general = editor.objection
    lowered = frozenset(kind for step in steps_of(LAYERS) for kind in step.roots) - {ANY}
    editor.objection = lambda node: "it has been lowered" if node.kind in lowered else general(node)
    simplify(editor, without=_UNDOING, also=steps_of(CONSTANTS))
    editor.objection = general


def _settle(editor: Editor, *phases: Phase) -> None:
    _run_rules(editor, [step for step in steps_of(*phases) if step.roots and step.is_enabled(editor.options)])


def _run_rules(editor: Editor, rules: list[Step]) -> None:
    edits = -1
    while rules and edits != editor.edits:
        edits = editor.edits
        run_rules(editor, rules)


def _apply(editor: Editor, *functions: Callable[..., Any]) -> None:
    """Run these passes once each, and these rules until they are done."""
    steps = [step for function in functions if (step := STEPS[function.__name__]).is_enabled(editor.options)]
    for step in (step for step in steps if not step.roots):
        editor.step = step
        with contextlib.suppress(NotKnown):  # as behind an unknown operator, which the final check names
            step.function(editor)
    _run_rules(editor, [step for step in steps if step.roots])
