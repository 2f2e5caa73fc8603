"""NonMaxSuppression, as a loop over images and classes around a builtin that takes one list of boxes.

The builtin takes boxes of equal score in no fixed order, and ONNX Runtime takes the earlier one first. So
the boxes are sorted beforehand, and their places in that order serve as scores.
"""

import numpy as np

from graphport.graph import Facts, Node, Value
from graphport.ops import cast, constant, loop, multi, op
from graphport.ops.lengths import length, positions, scalar
from graphport.rewrite import Outcome
from graphport.targets.tflite.builtins import builtins
from graphport.targets.tflite.lowering.extents import INT32, scalar_length
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative

_FLOAT32 = np.finfo(np.float32)


@lowering("NonMaxSuppression")
def lower_non_max_suppression(node: Node) -> Outcome:
    """TOPK_V2, then NON_MAX_SUPPRESSION_V4 for each image and class"""
    most, overlap, least = (value and scalar(value) for value in map(node.optional, (2, 3, 4)))
    images, classes, count = (scalar_length(node.input(1), axis) for axis in range(3))
    boxes, scores = _corners(node), op("Flatten", node.input(1), axis=2)
    if count.constant is None:  # GATHER fails on an empty list, so a box that has no merit is added
        boxes, scores = op("Pad", boxes, [0, 1], None, [1]), op("Pad", scores, [0, 1], -np.inf, [1])
    ranked, orders = multi("TopK", 2, scores, length(scores, 1))
    merits = cast(op("Sub", count, positions(length(scores, 1))), np.float32)
    is_candidate = op("GreaterOrEqual", ranked, -np.inf) if least is None else op("Greater", ranked, least)
    merits = op("Where", is_candidate, merits, 0)
    most = op("Min", most or constant(0, np.int64), count)
    slots = op("Max", most, 1)
    # The builtin also suppresses at the threshold itself.
    overlap = op("Max", op("Mul", overlap or constant(0, np.float32), 1 + _FLOAT32.eps), _FLOAT32.tiny)
    boxes, overlap = _set_apart(boxes, op("Greater", overlap, 1)), op("Min", overlap, 1)

    def suppress(row: Value, going: Value) -> list[Value]:
        """The boxes that stay for one image and class, and -1 in the other slots."""
        order = op("Gather", orders, row)
        own = op("Gather", op("Gather", boxes, op("Div", row, classes)), order), op("Gather", merits, row)
        results = [Facts(INT32, positions(slots).shape), Facts(INT32, ())]
        settings = cast(slots, np.int32), overlap, constant(0, np.float32)
        places, found = builtins("NON_MAX_SUPPRESSION_V4", results, *own, *settings)
        is_filled = op("Less", positions(slots), op("Min", cast(found, np.int64), most))
        return [going, op("Where", is_filled, op("Gather", order, nonnegative(places)), -1)]

    if (rows := op("Mul", images, classes)).constant == 1:
        _, chosen = suppress(constant(0, np.int64), constant(True))
    else:
        chosen = op("Reshape", *loop(rows, None, [], suppress), [-1])
    filled = op("Reshape", op("NonZero", op("GreaterOrEqual", chosen, 0)), [-1, 1])
    row = op("Div", filled, slots)
    return op(
        "Concat", op("Div", row, classes), op("Mod", row, classes), op("Gather", chosen, filled), axis=1
    )


def _set_apart(boxes: Value, all_of_them: Value) -> Value:
    """A square of its own for each box without area, or for all. ONNX neither suppresses such a box nor by it.

    The builtin picks a box again and again unless it suppresses itself.
    """
    top, left, bottom, right = multi("Split", 4, boxes, axis=2, num_outputs=4)
    is_flat = op("Equal", op("Mul", op("Sub", bottom, top), op("Sub", right, left)), 0)
    beyond = op("Add", op("ReduceMax", op("Abs", boxes), keepdims=0), 1)
    places = op("Unsqueeze", cast(positions(length(boxes, 1)), np.float32), [1])
    squares = op("Mul", op("Add", op("Mul", places, 2), np.array([1, 1, 2, 2], np.float32)), beyond)
    return op("Where", op("Or", is_flat, all_of_them), squares, boxes)


def _corners(node: Node) -> Value:
    if not node.attr("center_point_box"):
        return node.input(0)
    centers, extents = multi("Split", 2, node.input(0), axis=2, num_outputs=2)
    halves = op("Mul", extents, 0.5)
    return op("Concat", op("Sub", centers, halves), op("Add", centers, halves), axis=2)
