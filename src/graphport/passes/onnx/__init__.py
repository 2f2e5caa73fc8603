"""Fits a model that is written as ONNX to the kernels of ONNX Runtime, in which most people will run it.

An ONNX source keeps the types that its author chose, perhaps for another runtime, unless a rewrite made
them harmful. Any other source has had no such choice made.
"""

from collections.abc import Callable

from graphport.graph import Model
from graphport.passes.onnx import false_fusions  # noqa: F401
from graphport.passes.onnx.element_types import lacks_kernel, use_types_of_onnx_runtime, widen_bfloat16
from graphport.passes.onnx.moving import move_signed_codes, put_vector_first
from graphport.passes.onnx.phase import KERNELS
from graphport.passes.onnx.unsigned import prefer_unsigned_integers, saturating_layers
from graphport.rewrite import Editor, run, steps_of
from graphport.rewrite.steps import STEPS


def before_rewriting(editor: Editor, source: Model) -> None:
    """Weights are best folded in float32."""
    if not _is_onnx(source):
        _run(editor, widen_bfloat16)


def fit_types(editor: Editor, source: Model) -> bool:
    """True if anything changed."""
    if not any(lacks_kernel(node, editor.model.opset) for node in editor.nodes()):
        return False
    if _is_onnx(source) and any(lacks_kernel(node, source.opset) for node in source.nodes()):
        return False
    return _run(editor, use_types_of_onnx_runtime)


def avoid_false_fusions(editor: Editor) -> bool:
    """True if anything changed."""
    return run(editor, [step for step in steps_of(KERNELS) if step.roots])


def avoid_saturation(editor: Editor, source: Model) -> None:
    """It is required, so that a model is right however it is written; but `--skip` may name it."""
    if prefer_unsigned_integers.__name__ in editor.options.skip:
        return
    if (count := len(saturating_layers(editor.nodes()))) and (
        not _is_onnx(source) or count > len(saturating_layers(source.nodes()))
    ):
        _run(editor, prefer_unsigned_integers)


def avoid_faulty_fusions(editor: Editor) -> None:
    """Those of ONNX Runtime's optimizer. The last bits of a sum matter less, but `--exact` asks for them."""
    if not editor.options.exact:
        _run(editor, put_vector_first)
    _run(editor, move_signed_codes)


def _is_onnx(source: Model) -> bool:
    return source.header is not None


def _run(editor: Editor, function: Callable[[Editor], None]) -> bool:
    editor.step, edits = STEPS[function.__name__], editor.edits
    function(editor)
    return editor.edits > edits
