"""From a model as it was read to one that a writer can map one to one."""

import importlib
from collections import Counter
from typing import Any, Literal

from graphport.graph import Model, schemas
from graphport.graph.model import DEFAULT_OPSET
from graphport.ops.control import retraced
from graphport.options import Options
from graphport.passes.simplify import simplify
from graphport.rewrite import Editor, Journal

Target = Literal["onnx", "tflite"]


def transform(
    source: Model, options: Options, target: Target = "onnx", journal: Journal | None = None
) -> Model:
    """The optimized model. `source` is left as it is."""
    editor = Editor(retraced(source), options, journal or Journal())
    if options.io_layout != "keep":
        editor.open(_package("layout").change_io_layout(editor.model, options.io_layout))
    editor.model.opsets[""] = (
        schemas.NEWEST_OPSET if target == "tflite" else source.opsets.get("", DEFAULT_OPSET)
    )
    is_qonnx = any(node.domain.startswith("qonnx.") for node in editor.nodes())
    editor.target = "qonnx" if is_qonnx and target == "onnx" else target
    if is_qonnx or options.streamline or options.qonnx_channels_last:
        _package("qonnx").convert_qonnx(editor)
        if options.expand_qonnx or target == "tflite":
            _package("qonnx").expand_qonnx(editor)
    else:
        simplify(editor)
    if target == "tflite":
        _package("tflite").convert_for_tflite(editor)
    return editor.model


def _package(name: str) -> Any:
    return importlib.import_module(f"graphport.passes.{name}")


def literal(source: Model) -> Model:
    """The model with no rewrite but those without which it cannot be written as ONNX."""
    return transform(source, Options(), "onnx", Journal(limit=0))


def check_options(options: Options, target: Target) -> None:
    pass


def account(result: Model, journal: Journal, target: Target) -> dict[str, Any]:
    live = set(result.nodes())
    return {
        "rewrites": dict(
            (Counter(rewrite.rule for rewrite in journal.rewrites) + journal.lowerings).most_common()
        ),
        "declined": [r for node, found in journal.refusals.items() if node in live for r in found.values()],
        "remarks": journal.remarks,
        "warnings": [*result.warnings, *journal.warnings],
    }
