"""A BatchNormalization with a large mean subtracts it first, as Caffe and TensorFlow do.

The runtimes of our results compute `x * scale + offset`, in which a large mean cancels after rounding.
"""

import numpy as np

from graphport.graph import Node
from graphport.ops import op, rebuild
from graphport.ops.ranges.origins import Noise, origin_of
from graphport.ops.ranges.regrouping import MAX_PIXEL_OFFSET
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("BatchNormalization", exact=False, required=True)
def subtract_large_mean_first(node: Node) -> Outcome:
    """BatchNormalization(x, g, b, m, v) = BatchNormalization(x - m, g, b, 0, v), for a large m"""
    x, gain, offset, mean, variance = node.given
    if mean.constant is None or variance.constant is None or node.attr("training_mode"):
        return NO_MATCH
    is_large = mean.array.astype(np.float64) ** 2 > MAX_PIXEL_OFFSET**2 * np.abs(
        variance.array + node.attr("epsilon")
    )
    if not is_large.any() or origin_of(x).noise >= Noise.RECTIFIED:
        return NO_MATCH
    centered = op("Sub", x, mean.array.astype(x.dtype).reshape(-1, *[1] * (x.rank - 2)))
    return rebuild(node, centered, gain, offset, np.zeros_like(mean.array), variance)
