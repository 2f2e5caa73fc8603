"""The order of work on a QONNX model."""

from graphport.passes.qonnx.expanding import expand
from graphport.passes.simplify import simplify
from graphport.rewrite import OPTIMIZE, Editor, steps_of


def convert_qonnx(editor: Editor) -> None:
    _tidy(editor)


def expand_qonnx(editor: Editor) -> None:
    expand(editor)
    _tidy(editor)


def _tidy(editor: Editor) -> None:
    """A rounding error before a quantizer can grow to a whole step, so only bit-exact rules run."""
    simplify(editor, without=[step.name for step in steps_of(OPTIMIZE) if not step.exact])
