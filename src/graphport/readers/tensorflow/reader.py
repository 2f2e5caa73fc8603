"""TensorFlow as a source format."""

import importlib.util
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from graphport.formats.files import holds_text
from graphport.formats.tensorflow.sources import checkpoint_prefix, is_graph_def, open_source
from graphport.options import ReadOptions
from graphport.readers import SUFFIXES, Outline, Reader, Reference
from graphport.readers.tensorflow import read


def _outline(path: Path) -> Outline:
    """The main graph of a SavedModel is little but calls and savers, so its operators would mislead."""
    source = open_source(path)
    signatures = {
        key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
        for key, signature in source.signatures.items()
    }
    return Outline([] if signatures else [node.op for node in source.graph.nodes.values()], signatures)


def _reference(path: Path, options: ReadOptions, new_folder: Callable[[], Path]) -> Reference | str:
    if importlib.util.find_spec("tensorflow") is None:
        return "TensorFlow is not installed"
    if options.weights:
        return "a graph with --weights is not run in TensorFlow"
    return Reference(_runnable(path, new_folder), "tensorflow", "TensorFlow")


def _runnable(path: Path, new_folder: Callable[[], Path]) -> Path:
    """The SavedModel folder, `.meta` file or GraphDef that a path stands for, with a suffix that tells which."""
    if is_graph_def(path):
        suffix = ".pbtxt" if holds_text(path) else ".pb"
        return (
            path if path.suffix.lower() == suffix else shutil.copyfile(path, new_folder() / f"graph{suffix}")
        )
    if path.name.lower().startswith("saved_model.pb"):
        return path.parent
    if path.suffix.lower() == ".meta" or any(path.glob("saved_model.pb*")):
        return path
    return Path(f"{checkpoint_prefix(path)}.meta")


READER = Reader(
    "tensorflow",
    SUFFIXES["tensorflow"],
    read,
    _outline,
    _reference,
    # A GraphDef begins with a node, and that with its name and its operator.
    mark=re.compile(rb"(?s)\A\n[\x80-\xff]*[\x00-\x7f]\n.[!-~]+\x12.[A-Z]|\bnode\s*\{\s*name:\s*\S+\s+op:"),
    flags=("weights", "signature"),
)
