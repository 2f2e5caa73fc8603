"""Which reader and which writer a file needs. Each is imported only when it does."""

import importlib
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from graphport.api.pipeline import with_known_shapes
from graphport.errors import InputError
from graphport.graph import Model
from graphport.options import ReadOptions

if TYPE_CHECKING:
    import onnx

Format = Literal["onnx", "caffe", "tensorflow", "tflite"]

SOURCE_SUFFIXES: dict[str, Format] = {
    ".onnx": "onnx",
    ".prototxt": "caffe",
    ".caffemodel": "caffe",
    ".tflite": "tflite",
    ".lite": "tflite",
    **dict.fromkeys((".pb", ".pbtxt", ".meta", ".index", ".ckpt", ".h5", ".hdf5", ".keras"), "tensorflow"),
}
PYTORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".safetensors")
#: The flags that only some formats have a use for.
FORMAT_FLAGS = {"weights": ("caffe", "tensorflow"), "signature": ("tensorflow", "tflite")}


def format_of(path: Path) -> Format:
    try:
        if path.is_dir():
            return _format_of_folder(path)
        if Path(f"{path}.meta").exists():  # the prefix of a checkpoint
            return "tensorflow"
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if found := SOURCE_SUFFIXES.get(path.suffix.lower()):
        return found
    if path.suffix.lower() in PYTORCH_SUFFIXES:
        raise InputError(
            f"{path}: graphport does not read PyTorch's files. Export it with torch.onnx.export."
        )
    raise InputError(
        f"{path}: the name does not tell the format. graphport reads .onnx, .tflite, Caffe's .prototxt and "
        ".caffemodel, and TensorFlow's .pb, .pbtxt, .meta and SavedModel folders."
    )


def _format_of_folder(folder: Path) -> Format:
    """Only TensorFlow keeps a model as a folder."""
    models = {file: kind for file in folder.iterdir() if (kind := SOURCE_SUFFIXES.get(file.suffix.lower()))}
    if models and "tensorflow" not in models.values():
        raise InputError(
            f"{folder} is a folder, but no SavedModel. Name a file in it, such as {min(models)}."
        )
    return "tensorflow"


def read(path: Path, options: ReadOptions) -> Model:
    format_ = format_of(path)
    for name, formats in FORMAT_FLAGS.items():
        if format_ not in formats and getattr(options, name) is not None:
            raise InputError(
                f"--{name} applies only to {' and '.join(formats)} models, and {path} is {format_}."
            )
    reader = importlib.import_module(f"graphport.readers.{format_}")
    return _with_shapes(partial(reader.read, path), options, getattr(reader, "ANY_BATCH", ()))


def from_proto(proto: "onnx.ModelProto", options: ReadOptions) -> Model:
    from graphport.readers import onnx as reader

    return _with_shapes(partial(reader.from_proto, proto), options)


def _with_shapes(
    read: Callable[[ReadOptions], Model], options: ReadOptions, any_batch: Container[str] = ()
) -> Model:
    """Where `--input` changes a size that the file fixes, more has to change with it."""
    if not any(options.inputs.values()):
        return read(options)
    from graphport.readers.resizing import read_resized

    return read_resized(read, options, with_known_shapes, any_batch)
