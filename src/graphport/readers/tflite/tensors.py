"""A tensor's type, shape, stored contents and quantization."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphport.errors import InputError
from graphport.formats.tflite import DTYPES, enum_names
from graphport.graph import Array, DType, Shape
from graphport.ops.quantization import Quantization, quantization
from graphport.readers.interface import open_shape
from graphport.readers.tflite.sparse import densified

#: Types that pack several elements into a byte, lowest bits first: their width, and the type they are read as.
_PACKED = {"INT2": (2, np.int8), "INT4": (4, np.int8), "UINT4": (4, np.uint8)}
#: A sparse tensor may expand to this many elements.
MAX_DENSE_ELEMENTS = 2**28


def dtype_of(tensor: Any) -> DType:
    name = enum_names("TensorType").get(tensor.type, tensor.type)
    if name not in DTYPES and name not in _PACKED:
        raise InputError(
            f"the tensor {tensor.name!r} has the type {name}, which is not supported. "
            "Cut that part off with --input or --output"
        )
    return np.dtype(_PACKED[name][1]) if name in _PACKED else DTYPES[name]


def is_int4(tensor: Any) -> bool:
    return tensor is not None and enum_names("TensorType").get(tensor.type) == "INT4"


def numbers(vector: Array | None) -> tuple[int, ...]:
    """A vector of the flatbuffer, which is absent if it is empty."""
    return () if vector is None else tuple(map(int, vector))


def declared_shape(tensor: Any, name: str) -> Shape:
    """Each size that the file leaves open is one of its own: the format cannot say that two are equal."""
    given = numbers(tensor.shapeSignature) or numbers(tensor.shape)
    return open_shape(name, (size if size >= 0 else None for size in given))


def contents(tensor: Any, data: Array) -> Array:
    """A stored tensor, as a view of `data` unless it is packed or sparse."""
    shape, dtype = numbers(tensor.shape), dtype_of(tensor)
    count = math.prod(shape)
    if packing := _PACKED.get(enum_names("TensorType")[tensor.type]):
        bits = packing[0]
        at_top = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        data = at_top.view(dtype).ravel() >> (8 - bits)
    values = data[: len(data) - len(data) % dtype.itemsize].view(dtype)
    if tensor.sparsity is not None:
        if count > MAX_DENSE_ELEMENTS:
            raise InputError(
                f"the sparse tensor {tensor.name!r} has over {MAX_DENSE_ELEMENTS:,} elements, our limit"
            )
        return densified(values, shape, tensor.sparsity)
    if min(shape, default=0) < 0 or len(values) < count:
        raise InputError(
            f"the file is damaged: {tensor.name!r} has shape {list(shape)}, but {len(values)} elements"
        )
    return values[:count].reshape(shape)


def quantization_of(tensor: Any) -> Quantization | None:
    given = tensor.quantization
    if given is not None and given.details is not None:
        raise InputError(
            f"the tensor {tensor.name!r} is quantized by a custom scheme, or in blocks that no FULLY_CONNECTED reads. "
            "Quantize the model per tensor or per channel"
        )
    if given is None or given.scale is None or not given.scale.any() or dtype_of(tensor).kind not in "iu":
        return None
    scale, shape = np.array(given.scale, np.float32), numbers(tensor.shape)
    listed = np.array(numbers(given.zeroPoint) or 0).astype(dtype_of(tensor))
    if len(scale) == 1:
        return quantization(dtype_of(tensor), scale, listed)
    axis = given.quantizedDimension if len(shape) > 1 else 0  # old files give a bias the axis of its weights
    if shape[axis:][:1] != scale.shape:
        raise InputError(
            f"the file is damaged: {tensor.name!r} has shape {list(shape)}, but {len(scale)} scales"
        )
    return quantization(dtype_of(tensor), scale, listed, axis % len(shape))
