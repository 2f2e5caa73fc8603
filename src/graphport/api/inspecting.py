"""Reading a model to describe it, and trying each target to see what would block it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from graphport import graph, targets
from graphport.api import formats, pipeline
from graphport.api.options import Options
from graphport.errors import InputError, UnsupportedError
from graphport.ops.validity import blaming_invalid_nodes
from graphport.report.inspection import Inspection, Signatures

#: What a file says in its own terms, even if its graph cannot be read: its signatures, and each node's operator.
Outline = tuple[Signatures, Iterable[str]]


def inspect(path: Path, options: Options) -> Inspection:
    format_ = formats.format_of(path)
    found = Inspection(str(path), format_, {})
    try:
        model = formats.read(path, options)
    except UnsupportedError as error:
        found = replace(found, blockers=dict.fromkeys(targets.SUFFIXES.values(), str(error)))
    else:
        with blaming_invalid_nodes(model):
            found = replace(found.with_contents(model), blockers=_blockers(model, options))
    signatures, operators = _OUTLINES[format_](path)
    return replace(found, signatures=signatures, source_operators=dict(Counter(operators).most_common()))


def _blockers(model: graph.Model, options: Options) -> dict[str, str]:
    def obstacle(attempt: Callable[[], object]) -> str:
        try:
            attempt()
        except InputError as error:
            return str(error)
        return ""

    return {
        "onnx": obstacle(lambda: pipeline.literal(model)),
        "tflite": obstacle(lambda: pipeline.transform(model, options, "tflite"))
        or obstacle(lambda: targets.named("tflite").check_installed()),
    }


def _caffe_outline(path: Path) -> Outline:
    from graphport.formats import caffemodel, prototxt

    net = caffemodel.read_net(path) if path.suffix.lower() == ".caffemodel" else prototxt.read(path)
    return {}, [layer.text("type") for field in ("layer", "layers") for layer in net.messages(field)]


def _tensorflow_outline(path: Path) -> Outline:
    """The main graph of a SavedModel is little but calls and savers, so its operators would mislead."""
    from graphport.formats.tensorflow.sources import open_source

    source = open_source(path)
    signatures = {
        key: _io_names(signature.inputs, signature.outputs) for key, signature in source.signatures.items()
    }
    return signatures, [] if signatures else [node.op for node in source.graph.nodes.values()]


def _tflite_outline(path: Path) -> Outline:
    from graphport.readers.tflite.file import unpack

    file = unpack(path)
    signatures = {
        signature.signatureKey: _io_names(
            (tensor.name for tensor in signature.inputs), (tensor.name for tensor in signature.outputs)
        )
        for signature in file.signatureDefs
    }
    return signatures, [operator.kind for subgraph in file.subgraphs for operator in subgraph.operators]


def _io_names(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, list[str]]:
    return {"inputs": list(inputs), "outputs": list(outputs)}


_OUTLINES: dict[formats.Format, Callable[[Path], Outline]] = {
    "onnx": lambda path: ({}, []),
    "caffe": _caffe_outline,
    "tensorflow": _tensorflow_outline,
    "tflite": _tflite_outline,
}
