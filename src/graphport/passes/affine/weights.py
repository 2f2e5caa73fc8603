"""How each operator with weights takes in a scale and an offset, on its result or on its input."""

from collections.abc import Callable

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.graph.nodes import Deferred
from graphport.graph.storage import LARGE_BYTES
from graphport.ops import rebuild
from graphport.ops.parameters import axis_of, window
from graphport.passes.affine.maps import AffineMap, affine_of, narrowed
from graphport.rewrite import Refused

Absorber = Callable[[Node, AffineMap], Value | None]

#: A table of embeddings is not rewritten for one Mul if it is larger than this.
MAX_TABLE_BYTES = 1 << 24


def _scaled(weights: Value, factors: Array) -> Value | Array:
    """The weights as they are if all factors are 1, so that they need not even be constant."""
    if (factors == 1).all():
        return weights
    working = np.promote_types(weights.dtype, np.float32)
    array, factors = weights.array, narrowed(factors, working, each=True)

    def compute() -> Array:
        with np.errstate(all="ignore"):
            return narrowed(array * factors, weights.dtype)

    return Deferred(weights, compute) if array.nbytes >= LARGE_BYTES else compute()


def _bias(node: Node, scale: Array, shift: Array) -> Array | None:
    """The node's bias, which is its third input, after the map."""
    old = node.optional(2)
    if old is None and not shift.any():
        return None
    return narrowed(shift if old is None else old.array * scale + shift, node.output.dtype)


def _per_kernel(vector: Array, weights: Value) -> Array:
    return vector.reshape(-1, *[1] * (weights.rank - 1))


def _per_group_column(vector: Array, weights: Value, groups: int) -> Array:
    """A vector over the channels that lie on the weights' second axis, group after group."""
    rows, columns = weights.size(0), weights.size(1)
    spread = np.repeat(vector.reshape(groups, columns), rows // groups, axis=0)
    return spread.reshape(rows, columns, *[1] * (weights.rank - 2))


def _conv_result(node: Node, affine: AffineMap) -> Value | None:
    if (vectors := affine.along(1)) is None:
        return None
    (scale, shift), weights = vectors, node.input(1)
    bias = _bias(node, scale, shift)
    factors = (
        _per_kernel(scale, weights)
        if node.kind == "Conv"
        else _per_group_column(scale, weights, node.attr("group"))
    )
    return rebuild(node, node.input(0), _scaled(weights, factors), bias)[0]


def _conv_input(node: Node, affine: AffineMap) -> Value | None:
    if (vectors := affine.along(1)) is None:
        return None
    (scale, shift), weights, slide = vectors, node.input(1), window(node)
    is_plain, groups = node.kind == "Conv", node.attr("group")
    bias: Value | Array | None = node.optional(2)
    if affine.shifts:
        if not is_plain or any(slide.explicit_pads(affine.x)):
            raise Refused("the offset does not reach the padding")
        sums = weights.array.reshape(weights.size(0), weights.size(1), -1).sum(2, np.float64)
        offsets = sums * _per_group_column(shift, weights, groups).reshape(sums.shape)
        bias = _bias(node, np.ones(()), offsets.sum(1))
    factors = _per_group_column(scale, weights, groups) if is_plain else _per_kernel(scale, weights)
    return rebuild(node, affine.x, _scaled(weights, factors), bias)[0]


def _gemm_result(node: Node, affine: AffineMap) -> Value | None:
    vectors = affine.scale_only.along(1)
    if vectors is None:
        return None
    scale = vectors[0]
    bias = _bias(node, scale * node.attr("beta"), affine.shift)
    weights = _scaled(node.input(1), scale[:, None] if node.attr("transB") else scale)
    return rebuild(node, node.input(0), weights, bias, beta=None)[0]


def _gemm_input(node: Node, affine: AffineMap) -> Value | None:
    if (vectors := affine.along(0 if node.attr("transA") else 1)) is None:
        return None
    (scale, shift), weights = vectors, node.input(1)
    scaled = _scaled(weights, scale if node.attr("transB") else scale[:, None])
    if not affine.shifts:
        return rebuild(node, affine.x, scaled, node.optional(2))[0]
    offset = vector_times(shift, weights.array.T if node.attr("transB") else weights.array) * node.attr(
        "alpha"
    )
    bias = _bias(node, np.asarray(node.attr("beta")), offset)
    return rebuild(node, affine.x, scaled, bias, beta=None)[0]


def _matmul_result(node: Node, affine: AffineMap) -> Value | None:
    """MatMul has no bias, so an offset stays behind it."""
    a, b = node.given
    if not affine.scales or min(a.rank, b.rank) < 2:
        return None
    only_scale = affine.scale_only
    if b.constant is not None and (columns := only_scale.along(-1)):
        (product,) = rebuild(node, a, _scaled(b, columns[0]))
    elif a.constant is not None and (rows := only_scale.along(-2)):
        (product,) = rebuild(node, _scaled(a, rows[0][:, None]), b)
    else:
        return None
    return AffineMap(product, np.ones(()), affine.shift).build()


def _matmul_input(node: Node, affine: AffineMap) -> Value | None:
    weights = node.input(1)
    if weights.constant is None or weights.rank != 2 or (vectors := affine.along(-1)) is None:
        return None
    scale, shift = vectors
    if affine.shifts and not affine.scales:
        return None  # an Add would only change sides, and part from the operator that a runtime fuses it with
    (product,) = rebuild(node, affine.x, _scaled(weights, scale[:, None]))
    return AffineMap(product, np.ones(()), vector_times(shift, weights.array)).build()


def _biased_matmul_result(node: Node, affine: AffineMap) -> Value | None:
    bias = affine_of(node.output)
    matmul = bias and bias.x.made_by("MatMul")
    return _matmul_result(matmul, affine.after(bias)) if bias and matmul and affine.scales else None


def _channel_norm_result(node: Node, affine: AffineMap) -> Value | None:
    if (vectors := affine.along(1)) is None or len(node.outputs) > 1 or node.attr("training_mode"):
        return None
    scale, shift = vectors
    if node.input(1).dtype != node.output.dtype:
        return None
    return rebuild(
        node, node.input(0), _scaled(node.input(1), scale), _bias(node, scale, shift), *node.inputs[3:]
    )[0]


def _layer_norm_result(node: Node, affine: AffineMap) -> Value | None:
    shape = tuple(node.output.size(axis) for axis in range(axis_of(node), node.output.rank))
    arrays = []
    for array in (affine.scale, affine.shift):
        if array.size != np.prod(array.shape[-len(shape) :]):
            return None
        arrays.append(np.broadcast_to(array.reshape(array.shape[-len(shape) :]), shape))
    scale, shift = arrays
    if node.kind == "RMSNormalization":
        return None if affine.shifts else rebuild(node, node.input(0), _scaled(node.input(1), scale))[0]
    return rebuild(node, node.input(0), _scaled(node.input(1), scale), _bias(node, scale, shift))[0]


def _table_result(node: Node, affine: AffineMap) -> Value | None:
    table = node.input(0)
    if (
        table.constant is None
        or table.rank != 2
        or axis_of(node) != 0
        or table.array.nbytes > MAX_TABLE_BYTES
    ):
        return None
    if (vectors := affine.along(-1)) is None:
        return None
    return rebuild(node, narrowed(table.array * vectors[0] + vectors[1], table.dtype), node.input(1))[0]


def vector_times(vector: Array, matrix: Array) -> Array:
    return np.asarray(np.einsum("i,ij->j", vector, matrix, dtype=np.float64))


INTO_RESULT: dict[str, Absorber] = {
    "Add": _biased_matmul_result,
    "BatchNormalization": _channel_norm_result,
    "Conv": _conv_result,
    "ConvTranspose": _conv_result,
    "Gather": _table_result,
    "Gemm": _gemm_result,
    "GroupNormalization": _channel_norm_result,
    "InstanceNormalization": _channel_norm_result,
    "LayerNormalization": _layer_norm_result,
    "MatMul": _matmul_result,
    "RMSNormalization": _layer_norm_result,
}
INTO_INPUT: dict[str, Absorber] = {
    "Conv": _conv_input,
    "ConvTranspose": _conv_input,
    "Gemm": _gemm_input,
    "MatMul": _matmul_input,
}
