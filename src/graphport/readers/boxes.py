"""The steps that the detectors of all frameworks have in common."""

import numpy as np

from graphport.graph import Value
from graphport.ops import constant, op
from graphport.ops.lengths import filled, lengths

#: The score of a box that is out of the running.
DROPPED = np.float32(-np.inf)


def decoded(shift: Value, growth: Value, centre: Value, size: Value) -> Value:
    """The corners of anchors that move by a share of their size and grow by `exp(growth)`. Each is a pair."""
    moved = op("Add", op("Mul", shift, size), centre)
    reach = op("Mul", op("Exp", growth), op("Mul", size, 0.5))
    return op("Concat", op("Sub", moved, reach), op("Add", moved, reach), axis=-1)


def all_dropped(scores: Value) -> Value:
    return filled(lengths(scores), constant(DROPPED))


def surviving(scores: Value, rows: Value) -> Value:
    """`scores`, dropped for every box that is not among the `rows` of a NonMaxSuppression."""
    return op("ScatterND", all_dropped(scores), rows, op("GatherND", scores, rows))


def classes_in(rows: Value) -> Value:
    """A row of a NonMaxSuppression is (image, class, box)."""
    return op("Gather", rows, np.int64(1), axis=1)


def boxes_in(rows: Value) -> Value:
    return op("Gather", rows, np.int64(2), axis=1)
