"""TensorFlow's element types, shapes and stored tensors, as NumPy's."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from graphport.errors import InputError
from graphport.formats.tensorflow.messages import REFERENCE_TYPES, TYPE_NAMES

Shape = tuple[int | None, ...] | None

LARGEST_TENSOR = 1 << 31
"""Bytes. No GraphDef can spell out a larger constant, but a few bytes can claim one."""
_HIGHEST_RANK = 32
#: NumPy refuses a shape whose bytes overflow, even if another of its sizes is 0.
_MOST_ELEMENTS = 1 << 56

# type -> (its dtype, the field that lists its values)
_TYPES: dict[str, tuple[Any, str]] = {
    "float": (np.float32, "float_val"),
    "double": (np.float64, "double_val"),
    "half": (np.float16, "half_val"),
    "bfloat16": (ml_dtypes.bfloat16, "half_val"),
    "complex64": (np.complex64, "scomplex_val"),
    "complex128": (np.complex128, "dcomplex_val"),
    "string": (object, "string_val"),
    **{name: (name, "int_val") for name in ("int8", "int16", "int32", "uint8", "uint16")},
    **{f"q{name}": (name, "int_val") for name in ("int8", "int16", "uint8", "uint16")},
    **{name: (name, f"{name}_val") for name in ("bool", "int64", "uint32", "uint64")},
}


def decode_type(code: int) -> np.dtype[Any] | str:
    """The dtype, or the name of a type that NumPy lacks."""
    name = _type_name(code)
    return np.dtype(_TYPES[name][0]) if name in _TYPES else name


def decode_shape(shape: Any) -> Shape:
    """None stands for an unknown size, and for the whole shape if the rank is unknown."""
    return None if shape.unknown_rank else tuple(axis.size if axis.size >= 0 else None for axis in shape.dim)


def stored_form(code: int, shape: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and shape of a stored tensor, checked."""
    dtype, sizes = decode_type(code), tuple(axis.size for axis in shape.dim)
    if isinstance(dtype, str):
        raise InputError(f"its tensor has the type {dtype}, which is not supported")
    if (
        len(sizes) > _HIGHEST_RANK
        or min(sizes, default=0) < 0
        or math.prod(filter(None, sizes)) >= _MOST_ELEMENTS
    ):
        raise InputError(f"its tensor has the impossible shape {list(sizes[:_HIGHEST_RANK])}")
    return dtype, sizes


def from_bytes(data: bytes | memoryview, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A view of raw little-endian elements."""
    if dtype.hasobject or len(data) != math.prod(shape) * dtype.itemsize:
        raise InputError(f"its {len(data):,} bytes do not make a {dtype} tensor of shape {list(shape)}")
    return np.frombuffer(data, dtype).reshape(shape)


def decode_tensor(tensor: Any, contents: list[memoryview]) -> NDArray[Any]:
    """A TensorProto as an array. `contents` are the parts of its file that were not copied."""
    dtype, shape = stored_form(tensor.dtype, tensor.tensor_shape)
    if content := _mapped(tensor.mapped, contents) or tensor.tensor_content:
        return from_bytes(content, dtype, shape)

    size = math.prod(shape)
    if size * dtype.itemsize > LARGEST_TENSOR:
        raise InputError(f"its tensor of shape {list(shape)} is over the limit of {LARGEST_TENSOR:,} bytes")
    field = _TYPES[_type_name(tensor.dtype)][1]
    if field == "float_val" and (floats := _mapped(tensor.mapped_floats, contents)):
        values = from_bytes(floats, dtype, (len(floats) // dtype.itemsize,))
    else:
        values = _listed(list(getattr(tensor, field)), field, dtype)
    if len(values) > size:
        raise InputError(f"its tensor of shape {list(shape)} lists {len(values)} values")
    if len(values) == size:
        return values.reshape(shape)
    # A short list repeats its last value, and an empty one means zeros.
    filler = values[-1:] if len(values) else np.array(["" if dtype.hasobject else 0], dtype)
    if len(values) <= 1:
        return np.broadcast_to(filler.reshape(()), shape)
    return np.concatenate([values, filler.repeat(size - len(values))]).reshape(shape)


def decode_text(data: bytes) -> str:
    """TensorFlow's strings are bytes; ours are text."""
    return data.decode("utf-8", "backslashreplace")


def _mapped(number: int, contents: list[memoryview]) -> memoryview | None:
    return contents[number - 1] if 0 < number <= len(contents) else None


def _listed(values: list[Any], field: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    if field == "string_val":
        return np.array([decode_text(value) for value in values], object)
    if field == "half_val":  # bit patterns
        return np.array(values).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return np.array(values[: len(values) // 2 * 2], np.float64).view(np.complex128).astype(dtype)
    return np.array(values, np.int32 if field == "int_val" else dtype).astype(dtype, copy=False)


def _type_name(code: int) -> str:
    plain = code - REFERENCE_TYPES if code > REFERENCE_TYPES else code
    return TYPE_NAMES[plain] if 0 <= plain < len(TYPE_NAMES) else f"number {code}"
