"""A sequence as three tensors: the elements of all items, their shapes, and their number."""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper

from graphport.graph import DType, Facts, Value
from graphport.graph.protos import code_of
from graphport.ops import constant, op
from graphport.ops.lengths import (
    element,
    joined,
    length,
    lengths,
    positions,
    reshaped,
    scalar,
    zeros,
)
from graphport.rewrite import Refused

PACKED = "graphport.Sequence"
#: The shape of every item, with -1 for a size that may differ. `None` if there is no item.
Item = tuple[int, ...] | None


class Parts(NamedTuple):
    elements: Value
    shapes: Value
    number: Value
    item: Item

    @staticmethod
    def of_stack(stack: Value) -> "Parts":
        shapes = op("Tile", lengths(stack, 1), length(stack, 0)) if stack.rank > 1 else lengths(stack, 1)
        item = tuple(size if isinstance(size, int) else -1 for size in stack.shape[1:])
        return Parts(op("Reshape", stack, [-1]), shapes, length(stack, 0), item)

    @staticmethod
    def empty(dtype: DType) -> "Parts":
        return Parts(constant([], dtype), constant([], np.int64), constant([0], np.int64), None)

    @property
    def tensors(self) -> list[Value]:
        return [self.elements, self.shapes, self.number]

    @property
    def sizes(self) -> tuple[int, ...]:
        if self.item is None:
            raise Refused("the rank of the sequence's items is not known")
        return self.item

    def packed(self) -> Value:
        sequence = op(PACKED, *self.tensors, item=self.item)
        shape = self.item and [size if size >= 0 else None for size in self.item]
        item = helper.make_tensor_type_proto(code_of(self.elements.dtype), shape)
        sequence.facts = Facts(container=helper.make_sequence_type_proto(item))
        return sequence

    def then(self, other: "Parts") -> "Parts":
        if self.item is None:
            return other
        elements, shapes = (
            op("Concat", *pair, axis=0) for pair in zip(self.tensors[:2], other.tensors, strict=False)
        )
        return Parts(elements, shapes, op("Add", self.number, other.number), either(self.item, other.item))

    def table(self) -> Value:
        """A row of sizes for each item."""
        return reshaped(self.shapes, self.number, len(self.sizes))

    def shape_at(self, index: Value) -> list[Value | int]:
        row = op("Gather", self.table(), scalar(index)) if -1 in self.sizes else self.shapes
        return [element(row, axis) if size < 0 else size for axis, size in enumerate(self.sizes)]

    def between(self, start: Value, end: Value) -> "Parts":
        """The items from one index up to another."""
        bounds = joined(start, end)
        if -1 in self.sizes:
            starts = op("CumSum", joined(0, op("ReduceProd", self.table(), [1], keepdims=0)), np.int64(0))
            offsets = op("Gather", starts, bounds)
        else:
            offsets = op("Mul", bounds, math.prod(self.sizes))
        cuts = ((self.elements, offsets), (self.shapes, op("Mul", bounds, len(self.sizes))))
        elements, shapes = (op("Slice", x, element(cut, 0), element(cut, 1)) for x, cut in cuts)
        return Parts(elements, shapes, op("Sub", end, start), self.item)


def either(a: Item, b: Item) -> Item:
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b):
        raise Refused("the items of its sequence differ in rank")
    return tuple(m if m == n else -1 for m, n in zip(a, b, strict=True))


def single(x: Value) -> Parts:
    return Parts.of_stack(op("Unsqueeze", x, [0]))


def ragged_concat(parts: Parts, shape: list[Value | int], axis: int) -> Value:
    """Of items whose lengths along the axis may differ."""
    widths = op("Gather", parts.table(), np.int64(axis), axis=1)
    total, elements = op("ReduceSum", widths), parts.elements
    if any(size != 1 for size in parts.sizes[:axis]):
        outer, inner = (op("ReduceProd", joined(1, *sizes)) for sizes in (shape[:axis], shape[axis + 1 :]))
        ends = op("CumSum", widths, np.int64(0))
        marks = zeros(op("Add", total, 1), widths), op("Unsqueeze", ends, [1]), op("Expand", 1, parts.number)
        owners = op("Slice", op("CumSum", op("ScatterND", *marks, reduction="add"), np.int64(0)), [0], [-1])
        width, first = (op("Gather", x, owners) for x in (widths, op("Sub", ends, widths)))
        top_row = op("Add", op("Mul", first, op("Sub", outer, 1)), positions(total))
        rows = op("Add", op("Mul", op("Unsqueeze", positions(outer), [1]), width), top_row)
        elements = op("Gather", reshaped(elements, op("Mul", outer, total), inner), rows)
    return reshaped(elements, *shape[:axis], total, *shape[axis + 1 :])
