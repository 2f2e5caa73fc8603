"""Operators that make, rearrange, cut or look up tensors."""

from typing import Any

import numpy as np

from graphport.graph import Value
from graphport.graph.nodes import NONNEGATIVE
from graphport.ops import cast, constant, op
from graphport.ops.lengths import element, int64, length
from graphport.readers.tensorflow.operators.slicing import Cut, sliced
from graphport.readers.tflite.operator import Operator, builtin
from graphport.readers.tflite.operators.borrowed import borrow
from graphport.readers.tflite.tensors import dtype_of, numbers

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")

borrow("BROADCAST_TO EXPAND_DIMS RANK REVERSE_V2 SHAPE SLICE TILE TRANSPOSE", "Arrays", copies=True)
borrow(
    {
        "PACK": "axis",
        "UNPACK": "num axis",
        "SPLIT": "num_split=numSplits",
        "SPLIT_V": "num_split=numSplits",
    },
    "Arrays",
    copies=True,
)
borrow(
    {
        **dict.fromkeys(("BATCH_TO_SPACE_ND=BatchToSpaceND", "SPACE_TO_BATCH_ND=SpaceToBatchND"), ""),
        **dict.fromkeys(("BROADCAST_ARGS", "FILL", "MATRIX_DIAG", "MATRIX_SET_DIAG", "PAD", "RANGE"), ""),
        **dict.fromkeys(("SCATTER_ND", "SPARSE_TO_DENSE", "UNIQUE", "WHERE", "ZEROS_LIKE"), ""),
        **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), "block_size"),
        "ONE_HOT": "axis",
        "REVERSE_SEQUENCE": "seq_dim batch_dim",
    },
    "Arrays",
)


@builtin("RESHAPE", family="Arrays", copies=True)
def reshape(operator: Operator) -> Any:
    """Old files have the target among the options, where [0] stands for a scalar."""
    target = operator.optional(1)
    if target is None or (target.facts.shape is not None and target.rank != 1):
        listed = numbers(getattr(operator.source.options, "newShape", None))
        target = constant(() if listed == (0,) else listed, np.int64)
    return operator.tensorflow("Reshape", [operator.item(0), target])


@builtin("SQUEEZE", family="Arrays", copies=True)
def squeeze(operator: Operator) -> Any:
    axes = numbers(getattr(operator.source.options, "squeezeDims", None))
    return operator.tensorflow("Squeeze", operator.items, squeeze_dims=list(dict.fromkeys(axes)))


@builtin("CONCATENATION", family="Arrays", copies=True)
def concatenation(operator: Operator) -> Any:
    if operator.option("fusedActivationFunction"):
        operator.is_raw = False
    joined = operator.tensorflow("ConcatV2", [*operator.items, constant(operator.option("axis"))])
    return operator.activated(joined)


@builtin("STRIDED_SLICE", family="Arrays", copies=True)
def strided_slice(operator: Operator) -> Any:
    """With `offset`, the ends count from the beginnings."""
    x, begin, end, strides = operator.items
    masks = {f"{word}_mask": operator.option(f"{word.replace('_axis', 'Axis')}Mask") for word in _MASKS}
    end = op("Add", begin, end) if operator.option("offset") else end
    return operator.tensorflow("StridedSlice", [x, begin, end, strides], **masks)


def _note_indices(operator: Operator, place: int) -> None:
    """LiteRT fails on a negative index. That says nothing of a tensor that only a branch or a loop looks up."""
    indices = operator.raw(place)
    if not operator.scope.importer.depth and isinstance(indices, Value) and indices.constant is None:
        indices.notes = {**indices.notes, NONNEGATIVE: "yes"}


@builtin("GATHER_ND", family="Arrays", copies=True)
def gather_nd(operator: Operator) -> Any:
    _note_indices(operator, 1)
    return operator.tensorflow("GatherNd", operator.items)


@builtin("GATHER", family="Arrays", copies=True)
def gather(operator: Operator) -> Any:
    _note_indices(operator, 1)
    items = [*operator.items, constant(operator.option("axis"))]
    return operator.tensorflow("GatherV2", items, batch_dims=operator.option("batchDims"))


@builtin("EMBEDDING_LOOKUP", family="Arrays")
def embedding_lookup(operator: Operator) -> Value:
    """Only the rows that are looked up are dequantized."""
    ids, table, quantization = operator.input(0), operator.raw(1), operator.quantization(1)
    _note_indices(operator, 0)
    rows = op("Gather", table, ids)
    if quantization is None or dtype_of(operator.result()) == table.dtype:
        return rows
    if quantization.is_per_tensor:
        return quantization.dequantize(rows)
    if quantization.axis != 0 or quantization.zeros.any():
        return op("Gather", operator.input(1), ids)
    scales = quantization.steps.reshape(-1, *[1] * (table.rank - 1))
    return op("Mul", cast(rows, np.float32), op("Gather", scales, ids))


@builtin("PADV2", family="Arrays")
def pad_with_value(operator: Operator) -> Any:
    x, paddings, value = operator.input(0), operator.input(1), operator.optional(2)
    if value is not None and value.shape:
        value = op("Squeeze", value)
    return operator.tensorflow("PadV2", [x, paddings] if value is None else [x, paddings, value])


@builtin("MIRROR_PAD", family="Arrays")
def mirror_pad(operator: Operator) -> Any:
    return operator.tensorflow("MirrorPad", operator.items, mode=operator.word("mode", "MirrorPadMode"))


@builtin("DYNAMIC_UPDATE_SLICE", family="Arrays", copies=True)
def update_slice(operator: Operator) -> Value:
    """Axis by axis, the update goes between what lies before and after it. Its start is moved so that it fits."""
    x, update, starts = operator.input(0), operator.input(1), int64(operator.input(2))
    around = []
    for axis in range(x.rank):
        if update.shape[axis] != x.shape[axis]:
            size = length(update, axis)
            start = op("Max", op("Min", element(starts, axis), op("Sub", length(x, axis), size)), 0)
            end = op("Add", start, size)
            around.append((axis, sliced(x, [Cut(axis, None, start)]), sliced(x, [Cut(axis, end, None)])))
            x = sliced(x, [Cut(axis, start, end)])
    for axis, before, after in reversed(around):
        update = op("Concat", before, update, after, axis=axis)
    return update


@builtin("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", family="Arrays")
def random(operator: Operator) -> Any:
    kind = "RandomUniform" if operator.kind == "RANDOM_UNIFORM" else "RandomStandardNormal"
    return operator.tensorflow(kind, operator.items, dtype=dtype_of(operator.result()))
