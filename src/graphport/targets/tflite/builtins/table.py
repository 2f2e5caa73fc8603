"""What is known about each TFLite builtin that we write: its options, its types, its int8 kernel, its versions.

A builtin is a node of the domain `tflite`, with the operands that the file holds, in their order. Its
attributes are the fields of its options table in snake case, with members of enumerations by name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from graphport.ops.quantization import Quantization, quantization

DOMAIN = "tflite"


#: Attributes of a quantized builtin: a `Quantization` or `None` for each operand, and that of its results.
READS, WRITES = "reads", "writes"


@dataclass(frozen=True)
class Builtin:
    options: str | None = None
    #: The types that its kernel takes as plain numbers. Most kernels read 8 bits as quantized.
    types: frozenset[str] = frozenset({"float32"})
    #: Whether its int8 kernel can give its result any scale, must keep its operand's, or has a fixed one.
    int8: Literal["any", "same"] | Quantization | None = None
    #: The version that introduced a type or a feature. `targets.tflite.writer.versions` names the features.
    versions: Mapping[str, int] = field(default_factory=dict)
    #: Which operand decides the kernel's type.
    data: int = 0
    #: Whether it can apply a ReLU to its result.
    activation: bool = False
    min_version: int = 1


FLOAT = frozenset({"float32"})
BOOL = frozenset({"bool"})
NARROW = FLOAT | {"int32"}
NUMBERS = NARROW | {"int64"}
BYTES = NUMBERS | {"int8", "uint8"}
ANY = BYTES | BOOL
WORDS = frozenset({"int8", "uint8", "int16", "uint16", "int32", "uint32"})
CASTABLE = ANY | {"int16", "uint16", "uint32", "float16", "bfloat16", "float64"}

_INT8 = {"int8": 2}
_UNIT = quantization(np.int8, 1 / 256, -128)
_DENSE = {"int8": 4, "keep_num_dims": 5, "operands 2": 6, "hybrid": 9, "weights int4": 10}
_DENSE |= {"hybrid per channel": 12, "blocks": 13}
_RANK_5 = {"int8": 2, "rank 5": 3}

#: The highest rank that LiteRT 2.1 runs. Those that stop at 6 fail only with XNNPACK, but for TRANSPOSE.
MAX_RANK = 8
MAX_RANKS: Mapping[str, int] = {
    **dict.fromkeys("BATCH_MATMUL PAD PADV2 SLICE STRIDED_SLICE".split(), 5),
    **dict.fromkeys("CONCATENATION MEAN REDUCE_MAX REDUCE_MIN SOFTMAX SPLIT SUM TRANSPOSE".split(), 6),
}
#: The same for operands that differ in shape. Past it, a kernel aborts or reads out of bounds.
BROADCAST_RANKS: Mapping[str, int] = {
    **dict.fromkeys("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL".split(), 4),
    **dict.fromkeys("BITWISE_XOR FLOOR_MOD LOGICAL_AND LOGICAL_OR POW PRELU RIGHT_SHIFT".split(), 4),
    **dict.fromkeys("DIV MAXIMUM MINIMUM SELECT_V2".split(), 5),
    **dict.fromkeys("ADD MUL SUB".split(), 6),
}

BUILTINS: Mapping[str, Builtin] = {
    # Layers
    "CONV_2D": Builtin(
        "Conv2D", FLOAT, "any", {"int8": 3, "hybrid": 5, "grouped": 6, "weights int4": 7}, activation=True
    ),
    "DEPTHWISE_CONV_2D": Builtin(
        "DepthwiseConv2D",
        FLOAT,
        "any",
        {"dilated": 2, "int8": 3, "hybrid": 6, "weights int4": 7},
        activation=True,
    ),
    "TRANSPOSE_CONV": Builtin(
        "TransposeConv", FLOAT, "any", {"int8": 2, "operands 4": 3, "activation": 4}, 2, activation=True
    ),
    "CONV_3D": Builtin("Conv3D", activation=True),
    "CONV_3D_TRANSPOSE": Builtin("Conv3D", data=2, activation=True),
    "FULLY_CONNECTED": Builtin("FullyConnected", FLOAT, "any", _DENSE, activation=True),
    "BATCH_MATMUL": Builtin("BatchMatMul", FLOAT, "any", _INT8),
    "AVERAGE_POOL_2D": Builtin("Pool2D", FLOAT, "same", _INT8, activation=True),
    "MAX_POOL_2D": Builtin("Pool2D", FLOAT, "same", _INT8, activation=True),
    "RESIZE_BILINEAR": Builtin("ResizeBilinear", FLOAT, "same", {"int8": 2, "half_pixel_centers": 3}),
    "RESIZE_NEAREST_NEIGHBOR": Builtin(
        "ResizeNearestNeighbor",
        ANY - {"int64", "uint8"},  # for uint8 it picks other rows, in fixed-point arithmetic
        "same",
        {"int8": 2, "half_pixel_centers": 3, "align_corners": 3},
    ),
    "DEPTH_TO_SPACE": Builtin("DepthToSpace", BYTES, "same", _INT8),
    "SPACE_TO_DEPTH": Builtin("SpaceToDepth", BYTES, "same", _INT8),
    "LOCAL_RESPONSE_NORMALIZATION": Builtin("LocalResponseNormalization"),
    "SOFTMAX": Builtin("Softmax", FLOAT, _UNIT, _INT8),
    "LOG_SOFTMAX": Builtin(None, FLOAT, quantization(np.int8, 16 / 256, 127), _INT8),
    # Elementwise
    "ADD": Builtin("Add", NUMBERS, "any", {"int8": 2, "int64": 4}, activation=True),
    "SUB": Builtin("Sub", NUMBERS, "any", {**_RANK_5, "int64": 4}, activation=True),
    "MUL": Builtin("Mul", NUMBERS, "any", {"int8": 2, "gain": 3, "int64": 5}, activation=True),
    "DIV": Builtin("Div", NARROW, None, {"rank 5": 2}, activation=True),
    "FLOOR_MOD": Builtin(None, NUMBERS),
    "POW": Builtin(None, NARROW),
    "ATAN2": Builtin(),
    "PRELU": Builtin(None, FLOAT, "any"),
    "ABS": Builtin(None, NARROW, None, {"int16": 3, "int32": 5}),
    "NEG": Builtin(None, NUMBERS),
    "SIGN": Builtin(None, NARROW, None, {"int32": 2}),
    "LOGISTIC": Builtin(None, FLOAT, _UNIT, _INT8),
    "TANH": Builtin(None, FLOAT, quantization(np.int8, 1 / 128), _INT8),
    "GELU": Builtin("Gelu", FLOAT, "any", {"int8": 2, "uint8": 2}),
    "LEAKY_RELU": Builtin("LeakyRelu", FLOAT, "any"),
    "RELU": Builtin(None, FLOAT, "any", {"int8": 2, "uint8": 2}),
    "RELU6": Builtin(None, FLOAT, "any", _INT8),
    **dict.fromkeys(("RELU_N1_TO_1", "HARD_SWISH"), Builtin(None, FLOAT, "any")),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), Builtin(None, NUMBERS, "same", _RANK_5)),
    **dict.fromkeys(("CEIL", "FLOOR", "ROUND", "SIN", "COS", "EXP", "LOG", "ELU"), Builtin()),
    **dict.fromkeys(("SQRT", "SQUARE"), Builtin()),
    "RSQRT": Builtin(versions={"int16": 3}),
    # Logic
    **dict.fromkeys(("EQUAL", "NOT_EQUAL"), Builtin(None, NUMBERS | BOOL)),
    **dict.fromkeys(("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), Builtin(None, NUMBERS)),
    **dict.fromkeys(("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"), Builtin(None, BOOL)),
    "SELECT_V2": Builtin(None, NUMBERS | BOOL, data=1),
    "WHERE": Builtin(None, BOOL),
    **dict.fromkeys(("BITWISE_XOR", "RIGHT_SHIFT"), Builtin(None, WORDS)),
    "BITCAST": Builtin(None, CASTABLE | {"uint64"}),
    # Fourier transforms
    "RFFT2D": Builtin(),
    **dict.fromkeys(("REAL", "IMAG"), Builtin(None, frozenset({"complex64"}))),
    # Reductions
    **dict.fromkeys(("SUM", "MEAN"), Builtin("Reducer", NUMBERS, "any", _INT8)),
    # On 8 bits they demand the operand's scale for the result, and plain numbers may have one for another reader.
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN"), Builtin("Reducer", NUMBERS, "same", _INT8)),
    **dict.fromkeys(("REDUCE_ANY", "REDUCE_ALL"), Builtin("Reducer", BOOL)),
    "REDUCE_PROD": Builtin("Reducer", NUMBERS),
    "ARG_MAX": Builtin("ArgMax", ANY - {"int64"}, None, {"int8": 2, "bool": 3}),
    "ARG_MIN": Builtin("ArgMin", ANY - {"int64"}, None, {"int8": 2, "bool": 3}),
    "TOPK_V2": Builtin(None, BYTES, None, _INT8),
    "NON_MAX_SUPPRESSION_V4": Builtin(),
    **dict.fromkeys(
        ("UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN", "UNSORTED_SEGMENT_PROD"), Builtin(None, NARROW)
    ),
    "UNIQUE": Builtin("Unique", BYTES),
    "CUMSUM": Builtin("Cumsum", NUMBERS),
    # Movement
    "RESHAPE": Builtin(None, CASTABLE, "same"),
    "SQUEEZE": Builtin("Squeeze", CASTABLE, "same"),
    "EXPAND_DIMS": Builtin(None, CASTABLE, "same"),
    "TRANSPOSE": Builtin(None, ANY, "same", {"int8": 2, "bool": 3, "rank 5": 4, "rank 6": 6, "rank 7": 8}),
    "CONCATENATION": Builtin("Concatenation", NUMBERS | BOOL, "same", _INT8),
    "SPLIT": Builtin("Split", BYTES, "same", {"int8": 2, "int32": 3}, data=1),
    "SPLIT_V": Builtin("SplitV", BYTES, "same", _INT8),
    "SLICE": Builtin(None, ANY, "same", {"int8": 2, "rank 5": 5}),
    "STRIDED_SLICE": Builtin("StridedSlice", ANY, "same", {"int8": 2, "bool": 3, "rank 5": 4}),
    **dict.fromkeys(
        ("PAD", "PADV2"),
        Builtin(None, NUMBERS | BOOL, "same", {"int8": 2, "rank 5": 4, "bool": 5}),
    ),
    "MIRROR_PAD": Builtin("MirrorPad", NUMBERS, "same", _INT8),
    "TILE": Builtin(None, ANY, "same", {"int8": 3}),
    "BROADCAST_TO": Builtin(None, ANY, "same", {"int8": 3}, min_version=2),
    "REVERSE_SEQUENCE": Builtin("ReverseSequence", NUMBERS),
    "GATHER": Builtin("Gather", ANY, "same", {"int8": 2, "bool": 3, "batch_dims": 5, "int4": 7}),
    "GATHER_ND": Builtin(None, ANY, None, {"bool": 5}),
    "SCATTER_ND": Builtin(None, NUMBERS, data=1),
    "SPARSE_TO_DENSE": Builtin("SparseToDense", NARROW, data=2),
    "DYNAMIC_UPDATE_SLICE": Builtin(None, ANY - {"uint8"}),
    # Sources, types and control flow
    "SHAPE": Builtin("Shape", CASTABLE),
    "BROADCAST_ARGS": Builtin(None, NUMBERS),
    "RANGE": Builtin(None, NUMBERS, None, {"int64": 2}),
    "FILL": Builtin(None, NUMBERS | BOOL, None, {"bool": 2}, data=1),
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"), Builtin("Random", NARROW)),
    "CAST": Builtin(
        None,
        CASTABLE,
        None,
        {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "bfloat16": 7},
    ),
    "QUANTIZE": Builtin(None, CASTABLE, None, {"per channel": 3}),
    "DEQUANTIZE": Builtin(
        None, CASTABLE | {"int4"}, None, {"int8": 2, "int16": 3, "float16": 3, "per channel": 5, "int4": 6}
    ),
    "IF": Builtin("If", BOOL),
    "WHILE": Builtin("While", CASTABLE),
}

#: The builtins that have a kernel for int16 with a zero point of 0, and the version that introduced it.
INT16_VERSIONS: Mapping[str, int] = {
    **dict.fromkeys("EXPAND_DIMS RESHAPE SQUEEZE".split(), 1),
    **dict.fromkeys("GELU LEAKY_RELU SPLIT_V SUM".split(), 2),
    **dict.fromkeys(
        """ADD AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD
        PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 SOFTMAX SUB TANH""".split(),
        3,
    ),
    **dict.fromkeys(
        "CONV_2D GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPLIT".split(), 4
    ),
    **dict.fromkeys("DEPTHWISE_CONV_2D STRIDED_SLICE TRANSPOSE".split(), 5),
    "TRANSPOSE_CONV": 3,
    "FULLY_CONNECTED": 7,
}
#: What the int16 kernels of LOGISTIC, TANH and SOFTMAX write.
INT16_UNIT = quantization(np.int16, 2**-15)
