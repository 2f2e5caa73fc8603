"""The order of work on a QONNX model."""

import copy
from collections.abc import Iterable, Mapping, Sequence

from graphport.graph import Model, Node, Value
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import promised
from graphport.ops.qonnx.ranges import is_rounded_by_annotation
from graphport.passes.qonnx import streamlining
from graphport.passes.qonnx.annotations import annotate_datatypes, annotate_layouts
from graphport.passes.qonnx.channels_last import (
    CHANNELS_LAST,
    copy_repeated_operand,
    make_max_pool_nhwc,
    put_channels_first,
)
from graphport.passes.qonnx.expanding import expand
from graphport.passes.qonnx.leftovers import float_operators
from graphport.passes.qonnx.quantizers import rearrange_quantized_constant
from graphport.passes.qonnx.streamlining import run_stages, steps
from graphport.passes.simplify import simplify
from graphport.rewrite import OPTIMIZE, Editor, Step, run, steps_of
from graphport.rewrite.price import Effect

#: The newest that FINN's pinned onnx and onnxruntime load.
FINN_IR_VERSION, FINN_OPSET = 10, 21
NEWEST_OPSET_OF_FINN_IR = 22
#: General rules that are not bit-exact, but do no arithmetic in another order.
HARMLESS = ("drop_added_zero", "drop_unit_resize", "fuse_pad")


def convert_qonnx(editor: Editor) -> None:
    options = editor.options
    editor.target = "qonnx" if editor.target == "onnx" else editor.target
    had_channels_last = any(node.domain == kinds.CHANNELS_LAST for node in editor.nodes())
    stays_qonnx = editor.target == "qonnx" and not options.expand_qonnx
    wants_channels_last = options.qonnx_channels_last or (options.streamline and had_channels_last)
    channels_last = stays_qonnx and wants_channels_last
    if options.streamline:
        run(editor, steps(put_channels_first))
    _tidy(editor)
    if options.streamline:
        run_stages(editor, streamlining.STAGES)
        if _tidy(editor, steps(make_max_pool_nhwc) if stays_qonnx and not channels_last else ()):
            run_stages(editor, streamlining.STAGES)
        run_stages(editor, [streamlining.LAST_STAGE])
        editor.journal.remarks["Float operators left"] = float_operators(editor)
    if channels_last:
        run(editor, steps_of(CHANNELS_LAST))
        _tidy(editor)
        if options.streamline:
            run_stages(editor, [streamlining.FINISH])
    if stays_qonnx:
        finish(editor)
        _warn_of_limits(editor)


def expand_qonnx(editor: Editor) -> None:
    expand(editor)
    _tidy(editor)


def _tidy(editor: Editor, also: Iterable[Step] = ()) -> bool:
    """A rounding error before a quantizer can grow to a whole step, so only rules without one run."""
    editor.veto = _objection
    rounding = [step.name for step in steps_of(OPTIMIZE) if not step.exact and step.name not in HARMLESS]
    changed = simplify(editor, without=rounding, also=[*steps(rearrange_quantized_constant), *also])
    editor.veto = None
    return changed


def _objection(step: Step, replacements: Mapping[Value, Value], effect: Effect) -> str | None:
    added, dying = (
        sum(node.kind in kinds.QUANTIZERS for node in nodes) for nodes in (effect.added, effect.dying)
    )
    if step.name in ("share_common_subexpressions", "rearrange_quantized_constant") and added != dying:
        return "every quantizer stays as the source has it"
    if step.name == "make_max_pool_nhwc" and len(effect.added) > len(effect.dying):
        return ""  # a refusal that needs no mention
    # A replaced value hands on its annotation. One that dies on the way needs a new one that has it.
    bypassed = (value for node in effect.dying for value in node.outputs if value not in replacements)
    heirs = (value for node in effect.added for value in node.outputs if promised(value))
    if sum(map(is_rounded_by_annotation, bypassed)) > len(list(heirs)):
        return "it would skip a tensor that its annotation rounds"
    return None


def finish(editor: Editor) -> None:
    """Operands, annotations, versions and shapes as QONNX's tools need them."""
    run(editor, steps(copy_repeated_operand, annotate_datatypes))
    annotate_layouts(editor)
    _state_versions(editor.model, editor.nodes())
    _forget_stale_size_names(editor.model)


def _state_versions(model: Model, nodes: Sequence[Node]) -> None:
    if trunc := next((node for node in nodes if node.kind == kinds.TRUNC), None):
        is_first_version = len(trunc.inputs) == 5
        model.opsets[kinds.GENERAL] = 1 if is_first_version else max(2, model.opsets.get(kinds.GENERAL, 2))
    if any(node.domain == kinds.CHANNELS_LAST for node in nodes):
        # The executor runs the standard operator of this version.
        model.opsets[kinds.CHANNELS_LAST] = model.opset
    header = model.header
    if header is not None and header.ir_version > FINN_IR_VERSION and model.opset <= NEWEST_OPSET_OF_FINN_IR:
        model.header = copy.deepcopy(header)  # the source shares it
        model.header.ir_version = FINN_IR_VERSION


def _forget_stale_size_names(model: Model) -> None:
    """Exporters declare symbolic sizes on outputs that are static, and QONNX takes those for 0."""
    for name, value in zip(model.output_names, model.graph.outputs, strict=True):
        dims = model.declared[name].type.tensor_type.shape.dim if name in model.declared else ()
        if all(end.is_static for end in (value, *model.graph.inputs)) and any(dim.dim_param for dim in dims):
            del model.declared[name]


def _warn_of_limits(editor: Editor) -> None:
    model, warnings = editor.model, editor.journal.warnings
    if loose := next((value for value in model.graph.inputs if not value.is_static), None):
        warnings.append(f"FINN and hls4ml need static shapes. Give them with --input {loose.name}=1,...")
    if model.opset > FINN_OPSET:
        warnings.append(f"FINN's ONNX Runtime stops at opset {FINN_OPSET}. Choose a lower one with --opset.")
