"""CumProd, for which TFLite has no builtin. Each step doubles the run of elements that a product covers."""

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, loop, op
from graphport.ops.lengths import flipped, joined, length, scalar
from graphport.ops.parameters import axis_in
from graphport.rewrite import Outcome
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative


@lowering("CumProd")
def lower_cumulative_product(node: Node) -> Outcome:
    """A MUL with a shifted copy for each power of two below the length; a WHILE if that is symbolic"""
    x = node.input(0)
    axis = axis_in(node.input(1).ints[0], x.rank)
    count = length(x, axis)

    def shifted(y: Value, by: Value) -> Value:
        return op("Slice", op("Pad", y, nonnegative(joined(by, 0)), 1, [axis]), [0], count, [axis])

    def double(_: Value, __: Value, y: Value, by: Value) -> list[Value]:
        twice = op("Mul", by, 2)
        return [scalar(op("Less", twice, count)), op("Mul", y, shifted(y, by)), twice]

    one = constant([1], np.int64)
    x = flipped(x, axis) if node.attr("reverse") else x
    x = shifted(x, one) if node.attr("exclusive") else x
    if count.constant is None:
        x, _ = loop(None, scalar(op("Less", one, count)), [x, one], double)
    else:
        for power in range(max(count.ints[0] - 1, 0).bit_length()):
            x = op("Mul", x, shifted(x, constant([2**power], np.int64)))
    return flipped(x, axis) if node.attr("reverse") else x
