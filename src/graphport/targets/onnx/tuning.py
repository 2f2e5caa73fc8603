"""Forms that ONNX Runtime runs faster."""

import numpy as np

from graphport.graph import Node
from graphport.passes.affine.runs import as_batch_norm, last_maps
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("Mul", "Add", "Sub", "Div", exact=False, tuning=True)
def batch_norm_for_pair(node: Node) -> Outcome:
    """x * s + t over the channels of an image = BatchNormalization(x, s, t, 0, 1)"""
    both = last_maps(node.output, 2)
    if (
        both is None
        or both.x.rank < 4
        or both.x.dtype != np.float32
        or both.scale.size == both.shift.size == 1
    ):
        return NO_MATCH
    return as_batch_norm(both) or NO_MATCH
