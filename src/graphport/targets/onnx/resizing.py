"""TensorFlow's nearest neighbour, where no Resize picks the same rows."""

import numpy as np

from graphport.graph import Node
from graphport.ops import cast, op
from graphport.ops.lengths import element, length, positions
from graphport.rewrite import Outcome, rule


@rule("tensorflow.ResizeNearestNeighbor", exact=True, required=True)
def spell_out_nearest_resize(node: Node) -> Outcome:
    """TensorFlow's nearest neighbour = a Gather along each axis, at places computed as TensorFlow does"""
    x, size = node.given
    for axis in (1, 2):
        old, new = length(x, axis), element(size, axis - 1)
        places, last = cast(positions(new), np.float32), op("Sub", old, 1)
        if node.attr("align_corners"):
            old, new = last, op("Max", op("Sub", new, 1), 1)
        places = op("Add", places, 0.5) if node.attr("half_pixel_centers") else places
        places = op("Mul", places, op("Div", cast(old, np.float32), cast(new, np.float32)))
        if node.attr("align_corners"):  # a half rounds up, and nothing less does
            places = op("Div", op("Add", cast(op("Mul", places, 2), np.int64), 1), 2)
        x = op("Gather", x, op("Min", cast(places, np.int64), last), axis=axis)
    return x
