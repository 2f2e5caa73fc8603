"""ONNX as a source format."""

import re
from collections.abc import Callable
from pathlib import Path

from google.protobuf.message import EncodeError

from graphport.options import ReadOptions
from graphport.readers import SUFFIXES, Reader, Reference
from graphport.readers.onnx.forms import is_text
from graphport.readers.onnx.model import read
from graphport.readers.onnx.tensors import external_files, self_contained


def _reference(path: Path, options: ReadOptions, new_folder: Callable[[], Path]) -> Reference | str:
    if is_text(path):  # ONNX Runtime loads only the binary form
        try:
            binary = self_contained(path).SerializeToString()
        except (EncodeError, ValueError):
            return "its binary form would exceed protobuf's 2 GB"
        path = new_folder() / "source.onnx"
        path.write_bytes(binary)
    return Reference(path, "onnx", "ONNX Runtime")


READER = Reader(
    "onnx",
    SUFFIXES["onnx"],
    read,
    reference=_reference,
    # Every form begins with the IR version. A SavedModel begins alike, with a 1.
    mark=re.compile(rb'\A\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]|\bir_?[vV]ersion"?\s*:'),
    data_files=external_files,
)
