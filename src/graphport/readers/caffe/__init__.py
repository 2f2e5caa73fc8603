"""The Caffe reader: `definition` normalizes the file's syntax, `wiring` its blobs, and `net` builds `layers`."""

import glob
from pathlib import Path

from graphport.errors import InputError
from graphport.formats import caffemodel, prototxt
from graphport.graph import Model
from graphport.options import ReadOptions
from graphport.readers.caffe import layers  # noqa: F401 (registers the built-in layers)
from graphport.readers.caffe.definition import about, define
from graphport.readers.caffe.net import build
from graphport.readers.caffe.registry import LAYER_TYPES
from graphport.readers.caffe.weights import Weights

#: They come from DetectionOutput, Filter, ROIPooling and Pooling's mask, which Caffe defines for a whole batch.
ANY_BATCH = ("Compress", "MaxPool", "MaxRoiPool", "NonMaxSuppression")
_WEIGHTS_SUFFIX = ".caffemodel"


def read(path: Path, options: ReadOptions) -> Model:
    """Read a prototxt with its weights, or a `.caffemodel` that holds its net."""
    is_snapshot = path.suffix.lower() == _WEIGHTS_SUFFIX
    message = caffemodel.read_net(path) if is_snapshot else prototxt.read(path)
    weights_path = options.weights or (path if is_snapshot else _weights_beside(path))
    stored = caffemodel.read_layers(weights_path) if weights_path else []
    try:
        with about(str(path)):
            net = define(message, LAYER_TYPES, is_snapshot=is_snapshot)
            return build(net, Weights(net.layers, stored, weights_path), options)
    except InputError as error:
        if not is_snapshot:
            raise
        raise InputError(
            f"{error}\nA .caffemodel alone must hold a whole net of Caffe 1.0 layers. "
            "Otherwise convert its .prototxt, and give this file as --weights."
        ) from None


def _weights_beside(path: Path) -> Path | None:
    if (usual := path.with_suffix(_WEIGHTS_SUFFIX)).exists():
        return usual
    namesakes = sorted(path.parent.glob(f"{glob.escape(path.stem)}.*"))
    return next((file for file in namesakes if file.name.lower() == usual.name.lower()), None)
