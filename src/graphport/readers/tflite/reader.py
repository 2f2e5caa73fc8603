"""TFLite as a source format."""

import re
from pathlib import Path

from graphport.formats.tflite import FILE_IDENTIFIER
from graphport.readers import SUFFIXES, Outline, Reader, Reference
from graphport.readers.tflite import read
from graphport.readers.tflite.file import unpack


def _outline(path: Path) -> Outline:
    file = unpack(path)
    signatures = {
        signature.signatureKey: {
            "inputs": [tensor.name for tensor in signature.inputs],
            "outputs": [tensor.name for tensor in signature.outputs],
        }
        for signature in file.signatureDefs
    }
    return Outline([operator.kind for graph in file.subgraphs for operator in graph.operators], signatures)


READER = Reader(
    "tflite",
    SUFFIXES["tflite"],
    read,
    _outline,
    reference=lambda path, options, new_folder: Reference(path, "tflite", "LiteRT", stands_alone=True),
    mark=re.compile(rb"(?s)\A.{4}" + FILE_IDENTIFIER),
    flags=("signature",),
)
