"""Finding each layer's blobs, and checking them against the shapes that the layer needs.

Caffe matches blobs by the layer's name and leaves a layer that it does not find at its random start. Here
that is an error, unless the definition alone fixes the values.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphport.errors import InputError, MissingWeightsError, suggest
from graphport.formats.caffemodel import StoredLayer
from graphport.formats.prototxt import Message
from graphport.graph import Array, Size, sizes
from graphport.readers.caffe.definition import LayerDefinition, Sharing, block_shape

#: Caffe counts the values of a blob in an `int`.
MAX_BLOB_VALUES = 2**31 - 1
#: The most values that a blob may have if we compute it rather than read it.
MAX_COMPUTED_VALUES = 2**26
_UNSHARED = Sharing("", permissive=False, frozen=False)


class _Found(NamedTuple):
    blobs: list[Array]
    position: int  # in the file: of the owners of a shared blob, Caffe loads the last one last


class Weights:
    """The blobs of the layers of one net. `path` is `None` if there is no weights file."""

    def __init__(
        self,
        layers: Sequence[LayerDefinition],
        in_file: Sequence[StoredLayer],
        path: Path | None,
        *,
        made_up: bool = False,
    ) -> None:
        """With `made_up`, a blob that is not found holds ones."""
        self._path, self._made_up = path, made_up
        stored: dict[str, list[_Found]] = defaultdict(list)
        for position, (name, blobs) in enumerate(in_file):
            stored[name].append(_Found([blob.astype(np.float32, copy=False) for blob in blobs], position))
        self._stored_names = [name for name, found in stored.items() if found[-1].blobs]
        self._own = _match(layers, stored)
        self._shared: dict[str, Array] = {}
        self._permissive = {entry.name for layer in layers for entry in layer.sharing if entry.permissive}
        for layer in sorted(self._own, key=lambda layer: self._own[layer].position):
            pairs = zip(layer.sharing, self._own[layer].blobs, strict=False)
            self._shared |= {entry.name: blob for entry, blob in pairs if entry.name}

    def take(
        self, layer: LayerDefinition, parameters: Message, shapes: Sequence[Sequence[Size]]
    ) -> list[Array]:
        """The layer's blobs in the given shapes. A symbolic size takes whatever is stored."""
        own = self._own[layer].blobs if layer in self._own else _inline_blobs(layer.message)
        layer.message.ignore("blobs")
        if own and len(own) != len(shapes):
            raise InputError(
                f"it needs {_describe(shapes)}, but {self._source(layer)} has {_describe([b.shape for b in own])}."
            )
        blobs = []
        for index, shape in enumerate(shapes):
            entry = layer.sharing[index] if index < len(layer.sharing) else _UNSHARED
            blob = self._shared.get(entry.name, own[index] if own else None)
            if blob is None and entry.frozen and len(layer.bottoms) == 1:
                blob = _filled(parameters, index, shape)
            if blob is None and self._made_up:
                blob = np.broadcast_to(np.float32(1), [n if isinstance(n, int) else 1 for n in shape])
            if blob is None:
                error = InputError if self._path else MissingWeightsError
                raise error(f"it needs {_describe(shapes)}, but {self._absence(layer)}")
            fitted = _fit(blob, shape, by_count=bool(entry.name) and entry.name in self._permissive)
            if fitted is None:
                raise InputError(
                    f"its blob {index} must have shape {tuple(shape)}, but has {blob.shape} in "
                    f"{self._source(layer)}. Check that the weights and the input's size belong to this net."
                )
            blobs.append(fitted)
        return blobs

    def _source(self, layer: LayerDefinition) -> str:
        is_inline = "blobs" in layer.message and layer not in self._own
        return "the definition" if is_inline else str(self._path)

    def _absence(self, layer: LayerDefinition) -> str:
        if self._path is None:
            return "no .caffemodel of the same name lies beside it. Name the weights file with --weights."
        return f"{self._path} has none for a layer of this name.{suggest(layer.name, self._stored_names)}"


def check_computable(shape: Sequence[int]) -> None:
    """Refuse to compute a constant that would exhaust the memory."""
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_COMPUTED_VALUES:
        raise InputError(
            f"it makes a constant of shape {tuple(shape)}; the limit is 1 to {MAX_COMPUTED_VALUES:,} values."
        )


def _match(
    layers: Sequence[LayerDefinition], stored: dict[str, list[_Found]]
) -> dict[LayerDefinition, _Found]:
    """Layers of one name pair up in order. If the counts differ, the first gets the last entry, as in Caffe."""
    namesakes = defaultdict(list)
    for layer in layers:
        namesakes[layer.name].append(layer)
    matched: dict[LayerDefinition, _Found] = {}
    for name, group in namesakes.items():
        entries = stored.get(name, [])
        if len(entries) != len(group):
            entries = [entry for entry in entries if entry.blobs][-1:]
        matched |= {layer: entry for layer, entry in zip(group, entries, strict=False) if entry.blobs}
    return matched


def _fit(blob: Array, shape: Sequence[Size], by_count: bool) -> Array | None:
    """Leading axes of size 1 do not matter: old files give every blob four axes."""
    if by_count and sizes.product(shape) == blob.size:
        return blob.reshape([size for size in shape if isinstance(size, int)])
    stored = (1,) * len(shape) + blob.shape
    extra, own = stored[: blob.ndim], stored[blob.ndim :]
    differs = any(isinstance(size, int) and size != other for size, other in zip(shape, own, strict=True))
    return None if differs or math.prod(extra) != 1 else blob.reshape(own)


def _describe(shapes: Sequence[Sequence[Size]]) -> str:
    listed = ", ".join(str(tuple(shape)) for shape in shapes)
    if not shapes:
        return "no blobs"
    return f"1 blob of shape {listed}" if len(shapes) == 1 else f"{len(shapes)} blobs of shapes {listed}"


def _inline_blobs(layer: Message) -> list[Array]:
    blobs = []
    for blob in layer.messages("blobs"):
        old_shape = [blob.integer(name) for name in ("num", "channels", "height", "width") if name in blob]
        shape = old_shape or block_shape(blob.message("shape"))
        values = np.array(blob.numbers("double_data") or blob.numbers("data"), np.float32)
        check_computable(shape)
        if math.prod(shape) != values.size:
            raise InputError(
                f"its blob at line {blob.line} has shape {tuple(shape)} but {values.size} values."
            )
        blobs.append(values.reshape(shape))
    return blobs


def _filled(parameters: Message, index: int, shape: Sequence[Size]) -> Array | None:
    """A blob that is never trained keeps the value of its filler, if that is stated and not random."""
    names = {0: ("weight_filler", "filler", "scale_filler"), 1: ("bias_filler",)}.get(index, ())
    filler = next((parameters.message(name) for name in names if name in parameters), None)
    fixed = [size for size in shape if isinstance(size, int)]
    if filler is None or len(fixed) < len(shape):
        return None
    check_computable(fixed)
    kind = filler.text("type", "constant")
    if kind == "bilinear" and len(fixed) == 4 and fixed[2] == fixed[3]:
        factor = math.ceil(fixed[3] / 2)
        ramp = 1 - np.abs(np.arange(fixed[3]) / factor - (2 * factor - 1 - factor % 2) / (2 * factor))
        return np.full(fixed, np.outer(ramp, ramp), np.float32)
    return np.full(fixed, filler.number("value", 0), np.float32) if kind == "constant" else None
