"""Float operators that ONNX Runtime's optimizers fuse: layers with activations, Gelus and normalizations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphport.graph import Permutation, Value
from graphport.ops.build import cast, op, transpose
from graphport.ops.lengths import length, positions, zeros
from graphport.ops.microsoft.registry import defines, refuse_unless

#: The attributes of each activation, in the order in which a fused operator lists their values.
_ACTIVATIONS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def plus(x: Value, *terms: Value | None) -> Value:
    """`x` and those of the terms that are given."""
    for term in filter(None, terms):
        x = op("Add", x, term)
    return x


@defines("FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    y = plus(op("Conv", x, w, bias, **window), addend)
    if activation == "Clip":
        return op("Clip", y, *activation_params)
    refuse_unless(not activation or activation in _ACTIVATIONS, f"the activation {activation}")
    names = _ACTIVATIONS.get(activation, ())
    return op(activation, y, **dict(zip(names, activation_params, strict=False))) if activation else y


@defines("FusedGemm")
def fused_gemm(a: Value, b: Value, c: Value | None = None, *, activation: str = "", **options: Any) -> Value:
    refuse_unless(not activation or activation in _ACTIVATIONS, f"the activation {activation}")
    own = {name: options.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    y = op("Gemm", a, b, c, **options)
    return op(activation, y, **{name: own[name] for name in _ACTIVATIONS[activation]}) if activation else y


@defines("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, batch_inside: int) -> Value:
        if batch_inside:
            x = transpose(x, [*range(1, x.rank - 1), 0, x.rank - 1])
        return transpose(x, Permutation.swapping(x.rank, -1, -2)) if swaps and x.rank > 1 else x

    y = op("MatMul", arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else op("Mul", y, alpha)


@defines("Gelu", "BiasGelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return op("Gelu", plus(x, bias))


@defines("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return op("Gelu", plus(x, bias), approximate="tanh")


@defines("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return op("Mul", x, op("Sigmoid", x if alpha == 1 else op("Mul", x, alpha)))


@defines("SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Sequence[Value | None]:
    total = plus(x, bias, skip)
    return op("LayerNormalization", total, gamma, beta, epsilon=epsilon), None, None, total


@defines("SimplifiedLayerNormalization", domain="")
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Sequence[Value]:
    """Like ONNX Runtime it computes in float32 at least, whatever `stash_type` says."""
    wide = cast(x, np.promote_types(x.dtype, np.float32))
    squares = op("ReduceMean", op("Mul", wide, wide), list(range(axis % x.rank, x.rank)))
    factor = op("Reciprocal", op("Sqrt", op("Add", squares, epsilon)))
    return op("Mul", cast(op("Mul", wide, factor), scale.dtype), scale), factor


@defines("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> Sequence[Value | None]:
    total = plus(x, bias, skip)
    return simplified_layer_normalization(total, gamma, epsilon=epsilon)[0], None, None, total


@defines("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Sequence[Value]:
    """Its second result counts the tokens of each row, whatever `mask_index_type` says."""
    total = plus(
        op("Gather", words, ids),
        op("Gather", places, position_ids or positions(length(ids, 1))),
        segments and segment_ids and op("Gather", segments, segment_ids),
    )
    if mask is None:
        counts = zeros(length(ids, 0), ids)
    else:
        counts = op("ReduceSum", cast(op("Equal", mask, 1), np.int32), [1], keepdims=0)
    return op("LayerNormalization", total, gamma, beta, epsilon=epsilon), counts, total
