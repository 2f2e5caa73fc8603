"""The bias of a MatMul goes into its weights, where a LayerNormalization comes before it.

Normalized features `n` add up to zero. So a constant `c` equals `(n + 1) @ (c / width)`, where `c / width`
stands in every row, and columns of weights that add up to zero do not notice the 1.
"""

import numpy as np

from graphport.graph import Array, Node
from graphport.graph.nodes import Deferred
from graphport.ops import rebuild
from graphport.ops.parameters import axis_of
from graphport.passes.affine.maps import affine_of, narrowed
from graphport.passes.affine.weights import vector_times
from graphport.rewrite import NO_MATCH, Outcome, Refused, rule

#: Weights with a larger share of zeros were pruned, and stay sparse.
MAX_ZEROS = 0.1


@rule("Add", exact=False, tuning=True)
def fold_bias_after_layer_norm(node: Node) -> Outcome:
    """LayerNormalization(x, g, b) @ W + c = LayerNormalization(x, 1, 1) @ V"""
    bias = affine_of(node.output)
    product = bias and bias.x.made_by("MatMul")
    norm = product and product.input(0).made_by("LayerNormalization")
    if not (bias and product and norm) or node.output.dtype != np.float32:
        return NO_MATCH
    weights = product.input(1)
    vectors = bias.along(-1)
    if vectors is None or weights.rank != 2 or axis_of(norm) != norm.output.rank - 1:
        return NO_MATCH
    matrix, width = weights.array, weights.size(0)
    gain, *offset = (value.array for value in norm.given[1:])
    if not matrix.size or any(array.shape != (width,) for array in (gain, *offset)):
        return NO_MATCH

    def folded() -> Array:
        if np.count_nonzero(matrix) < (1 - MAX_ZEROS) * matrix.size:
            raise Refused("the weights are sparse, and would not stay so")
        with np.errstate(all="ignore"):
            # What each column is to add up to, less what it adds up to once it is scaled.
            missing = vectors[1] + vector_times(sum(offset) - gain, matrix)
            result = matrix * gain[:, None]
            result += (missing / width).astype(np.float32)
        return narrowed(result, weights.dtype)

    ones = np.ones(width, np.float32)
    return rebuild(product, rebuild(norm, norm.input(0), ones, ones)[0], Deferred(weights, folded))
