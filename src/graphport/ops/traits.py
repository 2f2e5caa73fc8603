"""Families of operators, by kind."""

from collections.abc import Callable
from typing import Any

import ml_dtypes

from graphport.graph import DType, Node
from graphport.graph.protos import type_name
from graphport.graph.schemas import schema
from graphport.graph.traversal import own_nodes


def kinds(words: str) -> frozenset[str]:
    return frozenset(words.split())


#: One tensor in; one of the same shape and type out; each element on its own.
UNARY = kinds("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid
    HardSwish Identity LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""")
#: Operands broadcast against each other; the result has the first one's type.
ARITHMETIC = kinds("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow PRelu Sub Sum Xor""")
#: Operands broadcast against each other; the result is boolean.
PREDICATES = kinds("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual")
#: Each element of the result depends only on the elements at the same place of the broadcast operands.
ELEMENTWISE = UNARY | ARITHMETIC | PREDICATES | kinds("Cast Clip Where")
COMMUTATIVE = kinds("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Xor")

#: They take `axes` as their second input, and `keepdims`.
REDUCTIONS = kinds("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""")
SOFTMAXES = kinds("Hardmax LogSoftmax Softmax")
#: They change the shape and leave the elements in their order.
RESHAPES = kinds("Flatten Reshape Squeeze Unsqueeze")
RANDOM = kinds("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
#: They mark a tensor as quantized, so they stay even where their inputs are constant.
QUANTIZERS = kinds(
    "DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear graphport.DequantizeDynamic"
)

#: Where a model spends its time. No rewrite may add one. Other vocabularies add their own.
HEAVY = set(
    kinds("""
    Attention Conv ConvInteger ConvTranspose DeformConv Einsum Gemm GRU Loop LSTM MatMul MatMulInteger
    QLinearConv QLinearMatMul RNN Scan""")
)
#: Operators outside the standard domain whose outputs depend on their inputs alone. `@infers` adds to it.
KNOWN_PURE: set[str] = set()


#: `numpy.finfo`, for bfloat16 and the 8-bit floats too.
float_format: Callable[[DType], Any] = ml_dtypes.finfo


def is_pure(node: Node) -> bool:
    """Whether running it twice gives the same result. An operator that we do not know may have state."""
    return not has_effects(node) and all(
        is_pure(inner) for graph in node.subgraphs for inner in own_nodes(graph)
    )


def has_effects(node: Node) -> bool:
    """Whether this node itself, its subgraphs aside, may draw random numbers or keep state."""
    if node.domain or schema(node.op_type) is None:
        return node.kind not in KNOWN_PURE
    if node.kind == "Dropout" and (training := node.optional(2)) is not None:
        return training.constant is None or bool(training.constant.any())
    return node.kind in RANDOM


def is_float(dtype: DType) -> bool:
    """Whether it is a floating-point type that arithmetic is done in: 16 bits or more."""
    return (dtype.kind == "f" and dtype.itemsize > 1) or type_name(dtype) == "bfloat16"


#: For an operator of another vocabulary, the standard one that computes the same from the same first inputs.
COUNTERPARTS: dict[str, str] = {}


def meaning(node: Node) -> str:
    """The kind of standard operator that a node stands for. A quantized builtin stands for none."""
    return node.kind if "writes" in node.attributes else COUNTERPARTS.get(node.kind, node.kind)
