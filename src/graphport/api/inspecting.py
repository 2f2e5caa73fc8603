"""Reading a model to describe it, and trying each target to see what would block it."""

from dataclasses import replace
from pathlib import Path

from graphport import graph
from graphport.api import formats
from graphport.errors import InputError, UnsupportedError
from graphport.ops.validity import blaming_invalid_nodes
from graphport.options import Options
from graphport.passes import pipeline
from graphport.report.inspection import Inspection


def inspect(path: Path, options: Options) -> Inspection:
    found = Inspection(str(path), formats.format_of(path), {})
    if found.format == "tensorflow":
        from graphport.formats.tensorflow.sources import open_source

        signatures = open_source(path).signatures.items()
        found = replace(
            found, signatures={key: {"inputs": [*s.inputs], "outputs": [*s.outputs]} for key, s in signatures}
        )
    try:
        model = formats.read(path, options)
    except UnsupportedError as error:
        return replace(found, blockers=dict.fromkeys(formats.TARGET_SUFFIXES.values(), str(error)))
    with blaming_invalid_nodes(model):
        return replace(found.with_contents(model), blockers=_blockers(model, options))


def _blockers(model: graph.Model, options: Options) -> dict[str, str]:
    blockers = {"onnx": "", "tflite": ""}
    try:
        pipeline.literal(model)
    except InputError as error:
        blockers["onnx"] = str(error)
    try:
        pipeline.transform(model, options, "tflite")
    except InputError as error:
        blockers["tflite"] = str(error)
    return blockers
