"""Elementwise operators, changes of type, and reductions."""

from typing import Any

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import cast, constant, op
from graphport.readers.tflite.operator import ACTIVATIONS, Operator, builtin
from graphport.readers.tflite.operators.borrowed import borrow
from graphport.readers.tflite.tensors import dtype_of, numbers

#: L2_NORMALIZATION divides by at least this.
_SMALLEST_NORM = 1e-6

borrow(
    """ABS ADD ADD_N ATAN2 BITWISE_XOR CEIL COS DIV EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS
    LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW RIGHT_SHIFT ROUND RSQRT
    SELECT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB COMPLEX_ABS IMAG REAL""",
    "Elementwise",
)
borrow({"ELU": "", "LEAKY_RELU": "alpha", "LOGISTIC=Sigmoid": "", "LOG_SOFTMAX": ""}, "Activations")
borrow({"FAKE_QUANT=FakeQuantWithMinMaxArgs": "min max num_bits narrow_range"}, "Types")
borrow(
    {
        **dict.fromkeys(("MEAN", "SUM"), "keep_dims"),
        **{f"REDUCE_{word.upper()}={word}": "keep_dims" for word in ("All", "Any", "Max", "Min", "Prod")},
        **dict.fromkeys(("ARG_MAX", "ARG_MIN", "TOPK_V2=TopKV2", "SEGMENT_SUM"), ""),
        **{f"UNSORTED_SEGMENT_{word}": "" for word in ("MAX", "MIN", "SUM")},
        "CUMSUM": "exclusive reverse",
    },
    "Reductions",
)


@builtin("RELU", "RELU6", "RELU_N1_TO_1", "TANH", family="Activations")
def activation(operator: Operator) -> Value:
    return ACTIVATIONS[operator.kind](operator.input(0))


@builtin("RELU_0_TO_1", family="Activations")
def unit_clip(operator: Operator) -> Value:
    return op("Clip", operator.input(0), 0, 1)


@builtin("HARD_SWISH", family="Activations")
def hard_swish(operator: Operator) -> Value:
    return op("HardSwish", operator.input(0))


@builtin("GELU", family="Activations")
def gelu(operator: Operator) -> Value:
    return op("Gelu", operator.input(0), approximate="tanh" if operator.option("approximate") else None)


@builtin("PRELU", family="Activations")
def prelu(operator: Operator) -> Value:
    return op("PRelu", operator.input(0), operator.input(1))


@builtin("SOFTMAX", family="Activations")
def softmax(operator: Operator) -> Value:
    x, beta = operator.input(0), operator.option("beta")
    return op("Softmax", x if beta == 1 else op("Mul", x, beta), axis=-1)


@builtin("L2_NORMALIZATION", family="Reductions")
def l2_normalization(operator: Operator) -> Value:
    x = operator.input(0)
    return operator.activated(op("Div", x, op("Max", op("ReduceL2", x, [-1]), _SMALLEST_NORM)))


@builtin("UNSORTED_SEGMENT_PROD", family="Reductions")
def segment_product(operator: Operator) -> Any:
    """The converter multiplies sizes this way for an Einsum. Downgraded out, they can be followed as symbols."""
    x, ids, count = operator.items
    is_known = x.facts.sizes is not None and ids.constant is not None and count.constant is not None
    if not is_known or x.rank != 1 or count.array > x.size(0):
        return operator.tensorflow("UnsortedSegmentProd", operator.items)
    segments = (np.flatnonzero(ids.array == segment) for segment in range(count.ints[0]))
    return op("Concat", *(op("ReduceProd", op("Gather", x, members)) for members in segments), axis=0)


@builtin("BUCKETIZE", family="Elementwise")
def bucketize(operator: Operator) -> Any:
    return operator.tensorflow("Bucketize", operator.items, boundaries=list(operator.option("boundaries")))


@builtin("CAST", family="Types")
def convert(operator: Operator) -> Any:
    """It takes no notice of scales."""
    return operator.tensorflow("Cast", [operator.raw(0)], DstT=dtype_of(operator.result()))


@builtin("QUANTIZE", family="Types")
def quantize(operator: Operator) -> Value:
    return operator.input(0)


@builtin("DEQUANTIZE", family="Types")
def dequantize(operator: Operator) -> Value:
    """Half-precision weights are stored widened, since the operators that read them compute in float32."""
    x = operator.input(0)
    if x.dtype.kind in "iub":
        raise InputError("its input has no scale")
    if not x.is_stored:
        return cast(x, np.float32)
    widened = x.array.astype(np.float32, copy=False)
    return constant(operator.scope.importer.overflow.kept(widened), name=operator.name)


@builtin("DENSIFY", family="Types")
def densify(operator: Operator) -> Any:
    return operator.raw(0)


@builtin("RFFT2D", family="Signals")
def real_fft(operator: Operator) -> Any:
    """The converter writes a transform along one axis as one over a single row."""
    x, (rows, columns) = operator.input(0), numbers(operator.input(1).array)
    if rows != 1 or x.shape[-2] != 1:
        return operator.tensorflow("RFFT2D", [x, constant([rows, columns])])
    return operator.tensorflow("RFFT", [x, constant([columns])])
