"""Expand TFLite's sparse tensors.

A sparse tensor is a tree with one level per dimension, in `traversalOrder`. A dense level lists every index;
a compressed one lists, for each node of the level above, the indices that are present. Dimensions past
the tensor's rank run within a block of the dimension that `blockMap` names.
"""

from typing import Any

import numpy as np

from graphport.formats.tflite import enum_names
from graphport.graph import Array


def densified(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """The full tensor, zero where `values` has no entry. Indices that do not fit raise `ValueError`."""
    indices: list[Array] = []  # for each level so far, the index of every node in the newest level
    count = 1
    for level in sparsity.dimMetadata:
        if enum_names("DimensionType")[level.format] == "DENSE":
            if count * level.denseSize > np.prod(shape, dtype=object):
                raise ValueError("the sparse structure is larger than the tensor")
            children, own = np.full(count, level.denseSize), np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(level.arraySegments.values.astype(np.int64))
            own = np.zeros(0, int) if level.arrayIndices.values is None else level.arrayIndices.values
            if children.sum() != len(own):
                raise ValueError("the sparse segments do not add up")
        indices = [*(np.repeat(index, children) for index in indices), own.astype(np.int64)]
        count = len(own)

    order = list(sparsity.traversalOrder)
    place = [indices[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(() if sparsity.blockMap is None else sparsity.blockMap):
        within = order.index(len(shape) + block)
        place[axis] = place[axis] * sparsity.dimMetadata[within].denseSize + indices[within]
    dense = np.zeros(shape, values.dtype)
    dense.flat[np.ravel_multi_index(place, shape)] = values.reshape(count)
    return dense
