"""Layers that pick values. Caffe keeps indices as floats, like all else."""

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import cast, multi, op
from graphport.ops.lengths import flipped, lengths
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import require_rank, require_shape, rows, with_rank


@layer("ArgMax", block="argmax_param")
def argmax(layer: Layer) -> Value:
    """Indices or values of the `top_k` largest, along `axis` or over each item. The last of equals wins."""
    count = layer.parameters.integer("top_k", 1, least=1)
    wants_values = layer.parameters.flag("out_max_val", False)
    if "axis" in layer.parameters:
        indices, values = _largest(layer.bottom, count, layer.axis())
        return values if wants_values else indices
    indices, values = _largest(op("Unsqueeze", rows(require_rank(layer.bottom, 1)), [1]), count, axis=2)
    return with_rank(op("Concat", indices, values, axis=1) if wants_values else indices, layer.bottom.rank)


def _largest(x: Value, count: int, axis: int) -> tuple[Value, Value]:
    length = x.shape[axis]
    if isinstance(length, int) and count > length:
        raise InputError(f"its top_k is {count}, but there are only {length} values.")
    if count == 1:
        return cast(op("ArgMax", x, axis=axis, select_last_index=1), np.float32), op("ReduceMax", x, [axis])
    # TopK prefers the first of equal values, so it must see them in reverse.
    _, from_end = multi("TopK", 2, flipped(x, axis), [count], axis=axis)
    indices = op("Sub", op("Sub", lengths(x, axis, axis + 1), 1), from_end)
    return cast(indices, np.float32), multi("TopK", 2, x, [count], axis=axis)[0]


@layer("BatchReindex", bottoms=2)
def batch_reindex(layer: Layer) -> Value:
    """Picks items by the indices in the second bottom."""
    x, indices = layer.bottoms
    return op("Gather", require_rank(x, 1), cast(require_rank(indices, 1, 1), np.int32), axis=0)


@layer("Filter", bottoms=(2, None))
def filter_(layer: Layer) -> list[Value]:
    """Keeps the items for which the last bottom is not 0."""
    *blobs, selector = layer.bottoms
    for x in blobs:
        require_shape("selector", selector, (require_rank(x, 1).shape[0], *[1] * (selector.rank - 1)))
    kept = cast(rows(selector, 0), np.bool_)
    return [op("Compress", x, kept, axis=0) for x in blobs]
