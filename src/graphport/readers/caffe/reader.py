"""Caffe as a source format."""

import re
from functools import partial
from pathlib import Path

from graphport.readers import SUFFIXES, Outline, Reader
from graphport.readers.caffe import read, read_definition


def _outline(path: Path) -> Outline:
    net = read_definition(path)
    return Outline([layer.text("type") for field in ("layer", "layers") for layer in net.messages(field)])


READER = Reader(
    "caffe",
    SUFFIXES["caffe"],
    read,
    _outline,
    reference=lambda path, options, new_folder: "Caffe itself is not run",
    # A layer: as text, or in binary behind the net's name.
    mark=re.compile(rb"(?s)\A(\n.[ -~]*)?\xa2\x06|(\A|\s)layers?\s*:?\s*\{"),
    flags=("weights",),
    read_without_weights=partial(read, without_weights=True),
    # They come from DetectionOutput, Filter and Pooling's mask, which Caffe defines for a whole batch.
    any_batch=("Compress", "MaxPool", "NonMaxSuppression"),
)
