"""The contents of Constant nodes and of sparse tensors."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from graphport.errors import InputError
from graphport.graph import Array

#: A sparse tensor is stored densely, and ONNX holds no larger tensor in one file.
MAX_SPARSE_BYTES = 2**31

#: By the attribute of a Constant. A tensor has a type of its own.
_TYPES = {
    **dict.fromkeys(("value_float", "value_floats"), np.float32),
    **dict.fromkeys(("value_int", "value_ints"), np.int64),
    **dict.fromkeys(("value_string", "value_strings"), object),
}


def constant_contents(attributes: Mapping[str, Any]) -> Array:
    if len(attributes) != 1:
        raise InputError("a Constant must have exactly one attribute")
    ((name, value),) = attributes.items()
    return np.asarray(value, _TYPES.get(name))


def dense(sparse: onnx.SparseTensorProto, array_of: Callable[[onnx.TensorProto], Array]) -> Array:
    name, values, indices = sparse.values.name, array_of(sparse.values), array_of(sparse.indices)
    if math.prod(sparse.dims) * values.itemsize > MAX_SPARSE_BYTES:
        raise InputError(f"the sparse tensor {name!r} would fill more than {MAX_SPARSE_BYTES:,} bytes")
    try:
        array = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim > 1:
            indices = np.ravel_multi_index(tuple(indices.T), array.shape)
        array.reshape(-1)[indices] = values
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"the indices of the sparse tensor {name!r} do not fit it ({error})") from None
    return array
