"""Each builtin on its own, in floats, against LiteRT."""

from typing import NamedTuple

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from graphport.readers.tflite.operator import BUILTINS
from support import assert_table_is_current
from support.tflite_files import File, assert_agrees

RANDOM = np.random.default_rng(0)
SAME, VALID = s.Padding.SAME, s.Padding.VALID
RELU, RELU6 = s.ActivationFunctionType.RELU, s.ActivationFunctionType.RELU6


class Fed(NamedTuple):
    """An operand that is an input of the model. All others are constants."""

    array: np.ndarray


def weights(*shape):
    return (RANDOM.standard_normal(shape) * 3).astype(np.float32)


def x(*shape):
    return Fed(np.asarray(weights(*shape)))


def positive(*shape):
    return Fed(np.abs(weights(*shape)) + 0.1)


def ints(contents):
    return Fed(np.array(contents, np.int32))


def flags(*shape):
    return Fed(RANDOM.random(shape) < 0.5)


def case(kind, *operands, options=None, gives=(np.float32,)):
    return pytest.param(kind, operands, options, gives, id=kind)


def each(kinds, *operands, **keywords):
    return [case(kind, *operands, **keywords) for kind in kinds.split()]


INT, LONG, BOOL = [np.int32], [np.int64], [bool]
IMAGE = x(2, 7, 6, 4)
CASES = [
    *each("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1", x(3, 5)),
    *each("RELU_N1_TO_1 SIGN SIN SQUARE TANH ZEROS_LIKE L2_NORMALIZATION MATRIX_DIAG", x(3, 5)),
    *each("LOG RSQRT SQRT", positive(3, 5)),
    case("ROUND", Fed(np.arange(-3, 3, 0.25, np.float32))),
    case("L2_NORMALIZATION", Fed(np.zeros((2, 3), np.float32))),
    *each(
        "ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL PRELU SQUARED_DIFFERENCE SUB", x(2, 3, 4), x(3, 1)
    ),
    *each("DIV FLOOR_DIV FLOOR_MOD", ints([7, -7, 7, -7]), ints([2, 2, -2, -2]), gives=INT),
    *each("BITWISE_XOR RIGHT_SHIFT", ints([7, -7, 100]), ints([1, 2, 3]), gives=INT),
    case("ADD", x(3, 4), x(4), options=s.AddOptionsT(RELU6)),
    case("POW", positive(3, 4), x(4)),
    *each("ADD_N ATAN2", x(3, 4), x(3, 4)),
    *each("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL", ints([1, 2, 3]), 2, gives=BOOL),
    *each("LOGICAL_AND LOGICAL_OR", flags(3, 4), flags(4), gives=BOOL),
    case("LOGICAL_NOT", flags(5), gives=BOOL),
    case("SELECT", flags(3), x(3, 3), x(3, 3)),
    case("SELECT_V2", flags(3), x(3, 3), x(3, 1)),
    case("GELU", x(3, 5), options=s.GeluOptionsT(False)),
    case("GELU", x(3, 5), options=s.GeluOptionsT(True)),
    case("LEAKY_RELU", x(3, 5), options=s.LeakyReluOptionsT(0.3)),
    case("SOFTMAX", x(2, 3, 5), options=s.SoftmaxOptionsT(0.5)),
    case("BUCKETIZE", x(3, 5), options=s.BucketizeOptionsT([-1.0, 0.0, 2.0]), gives=INT),
    case("CAST", x(3, 5), gives=INT),
    case("CAST", ints([0, 3]), gives=BOOL),
    case("FAKE_QUANT", x(3, 5), options=s.FakeQuantOptionsT(-2.0, 3.0, 8)),
    *each(
        "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", x(2, 3, 4), [0, -1, 2], options=s.ReducerOptionsT(False)
    ),
    case("MEAN", IMAGE, [1, 2], options=s.ReducerOptionsT(True)),
    *each("REDUCE_ALL REDUCE_ANY", flags(6, 2), 1, gives=BOOL),
    case("ARG_MAX", x(3, 4), [1], options=s.ArgMaxOptionsT(s.TensorType.INT32), gives=INT),
    case("ARG_MIN", x(3, 4), 0, options=s.ArgMinOptionsT(s.TensorType.INT64), gives=LONG),
    case("TOPK_V2", x(3, 6), 2, gives=[np.float32, np.int32]),
    case("CUMSUM", x(3, 4), 1, options=s.CumsumOptionsT(True, True)),
    case("SEGMENT_SUM", x(4, 2), ints([0, 0, 1, 2])),
    *(
        case(f"UNSORTED_SEGMENT_{word}", x(4, 2), ints([2, 0, 2, 1]), 3)
        for word in ("MAX", "MIN", "PROD", "SUM")
    ),
    case("RESHAPE", x(2, 6), [3, -1]),
    case("RESHAPE", x(2, 6), options=s.ReshapeOptionsT([4, 3])),
    case("RESHAPE", x(1, 1), options=s.ReshapeOptionsT([0])),
    case("RESHAPE", x(2, 6), ints([-1, 4])),
    case("SQUEEZE", x(1, 3, 1), options=s.SqueezeOptionsT([-1])),
    case("SQUEEZE", x(1, 3, 1), options=s.SqueezeOptionsT()),
    case("EXPAND_DIMS", x(2, 3), -1),
    case("TRANSPOSE", x(2, 3, 4), [2, 0, 1]),
    case("BROADCAST_TO", x(3, 1), [2, 3, 4]),
    case("BROADCAST_ARGS", ints([3, 1]), ints([2, 1, 4]), gives=INT),
    case("TILE", x(2, 3), [2, 2]),
    case("RANK", x(2, 3), gives=INT),
    case("SHAPE", x(2, 3), options=s.ShapeOptionsT(s.TensorType.INT32), gives=INT),
    case("REVERSE_V2", x(2, 3), [1]),
    case("REVERSE_SEQUENCE", x(2, 4, 3), ints([2, 4]), options=s.ReverseSequenceOptionsT(1, 0)),
    case("SLICE", x(4, 5), [1, 2], [2, -1]),
    case("SLICE", x(4, 5), ints([1, 2]), ints([2, -1])),
    case(
        "STRIDED_SLICE",
        x(4, 5, 6),
        [1, 0, -1],
        [2, 0, 1],
        [1, 2, -2],
        options=s.StridedSliceOptionsT(2, 2, 0, 0, 1),
    ),
    case(
        "STRIDED_SLICE",
        x(4, 5),
        [0, 0, 1],
        [0, 0, 3],
        [1, 1, 1],
        options=s.StridedSliceOptionsT(0, 0, 1, 2, 0),
    ),
    case("STRIDED_SLICE", x(4, 5), [1, 2], [2, 2], [1, 1], options=s.StridedSliceOptionsT(offset=True)),
    case("CONCATENATION", x(2, 3), weights(2, 1), x(2, 2), options=s.ConcatenationOptionsT(-1)),
    case("PACK", x(2, 3), x(2, 3), options=s.PackOptionsT(2, -1)),
    case("UNPACK", x(3, 2), options=s.UnpackOptionsT(2, 1), gives=[np.float32] * 2),
    case("SPLIT", 1, x(3, 4), options=s.SplitOptionsT(2), gives=[np.float32] * 2),
    case("SPLIT_V", x(3, 4), [-1, 1], 1, options=s.SplitVOptionsT(2), gives=[np.float32] * 2),
    case("GATHER", x(3, 4), ints([[3, 0]]), options=s.GatherOptionsT(1)),
    case("GATHER", x(2, 3, 4), ints([[3, 0], [1, 1]]), options=s.GatherOptionsT(2, 1)),
    case("GATHER_ND", x(3, 4, 2), ints([[2, 3], [0, 1]])),
    case("EMBEDDING_LOOKUP", ints([2, 0, 2]), weights(3, 4)),
    case("SCATTER_ND", ints([[2], [0], [2]]), x(3, 2), [4, 2]),
    case("SPARSE_TO_DENSE", ints([[0, 1], [2, 0]]), [3, 2], x(2), 0.5, options=s.SparseToDenseOptionsT()),
    case("DYNAMIC_UPDATE_SLICE", x(4, 5, 2), x(2, 3, 2), ints([3, 1, 0])),
    case("ONE_HOT", ints([2, -1, 0]), 3, 1.5, -1.0, options=s.OneHotOptionsT(0)),
    case("FILL", ints([2, 3]), x()),
    case("RANGE", 1, ints(8), 3, gives=INT),
    case("WHERE", flags(3, 4), gives=LONG),
    case("UNIQUE", ints([4, 1, 4, 2]), options=s.UniqueOptionsT(s.TensorType.INT32), gives=INT * 2),
    case("MATRIX_SET_DIAG", x(2, 3, 3), x(2, 3)),
    case("PAD", x(2, 3), [[0, 1], [2, 0]]),
    case("PADV2", x(2, 3), [[0, 1], [2, 0]], [1.5]),
    *(case("MIRROR_PAD", x(3, 4), [[2, 1], [0, 2]], options=s.MirrorPadOptionsT(mode)) for mode in (0, 1)),
    case("DEPTH_TO_SPACE", x(2, 3, 2, 8), options=s.DepthToSpaceOptionsT(2)),
    case("SPACE_TO_DEPTH", x(2, 4, 6, 3), options=s.SpaceToDepthOptionsT(2)),
    case("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[1, 0], [1, 2]]),
    case("BATCH_TO_SPACE_ND", x(6, 3, 2, 2), [2, 3], [[1, 0], [1, 2]]),
    case("CONV_2D", IMAGE, weights(3, 3, 2, 4), weights(3), options=s.Conv2DOptionsT(SAME, 1, 2, RELU6)),
    case("CONV_2D", IMAGE, weights(6, 2, 3, 2), weights(6), options=s.Conv2DOptionsT(VALID, 1, 1, 0, 1, 3)),
    case("CONV_2D", IMAGE, x(3, 3, 3, 4), x(3), options=s.Conv2DOptionsT(SAME, 2, 2, 0, 2, 2)),
    case(
        "DEPTHWISE_CONV_2D",
        IMAGE,
        weights(1, 3, 2, 8),
        weights(8),
        options=s.DepthwiseConv2DOptionsT(SAME, 2, 2, 2),
    ),
    case(
        "CONV_3D",
        x(1, 4, 5, 6, 2),
        weights(2, 3, 1, 2, 3),
        weights(3),
        options=s.Conv3DOptionsT(SAME, 1, 2, 3, RELU),
    ),
    *(
        case(
            "TRANSPOSE_CONV",
            shape,
            weights(3, 3, 4, 4),
            IMAGE,
            weights(3),
            options=s.TransposeConvOptionsT(*options),
        )
        for shape, options in (
            ([2, 14, 12, 3], (SAME, 2, 2, RELU)),
            ([2, 13, 16, 3], (SAME, 3, 2)),
            ([2, 16, 14, 3], (VALID, 2, 2)),
        )
    ),
    case(
        "CONV_3D_TRANSPOSE",
        [1, 4, 6, 4, 3],
        weights(2, 3, 1, 3, 2),
        x(1, 2, 3, 4, 2),
        options=s.Conv3DOptionsT(SAME, 2, 1, 2),
    ),
    *each("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", IMAGE, options=s.Pool2DOptionsT(SAME, 2, 1, 3, 2, RELU6)),
    case("FULLY_CONNECTED", x(2, 3, 4), weights(5, 6), weights(5), options=s.FullyConnectedOptionsT(RELU)),
    case("FULLY_CONNECTED", x(2, 3, 4), x(5, 4), None, options=s.FullyConnectedOptionsT(keepNumDims=True)),
    case("BATCH_MATMUL", x(2, 4, 3), x(5, 4), options=s.BatchMatMulOptionsT(True, True)),
    case(
        "LOCAL_RESPONSE_NORMALIZATION", IMAGE, options=s.LocalResponseNormalizationOptionsT(1, 2.0, 0.1, 0.75)
    ),
    *(
        case(kind, IMAGE, size, options=table(*mode))
        for kind, table in (
            ("RESIZE_BILINEAR", s.ResizeBilinearOptionsT),
            ("RESIZE_NEAREST_NEIGHBOR", s.ResizeNearestNeighborOptionsT),
        )
        for mode in ((False, False), (True, False), (False, True))
        for size in ([14, 12], [5, 9])
    ),
]


@pytest.mark.parametrize(("kind", "operands", "options", "gives"), CASES)
def test_builtin(kind, operands, options, gives, tmp_path):
    file = File()
    graph = file.main
    inputs = [
        -1
        if operand is None
        else graph.input(operand.array)
        if isinstance(operand, Fed)
        else graph.constant(operand)
        for operand in operands
    ]
    outputs = [graph.tensor(dtype) for dtype in gives]
    graph.add(kind, inputs, outputs, options)
    graph.output(*outputs)
    assert_agrees(file, tmp_path)


def test_the_documented_operators_are_current():
    families = {}
    for kind, entry in sorted(BUILTINS.items()):
        families.setdefault(entry.family, []).append(f"`{kind}`")
    rows = [f"| {family} | {', '.join(kinds)} |" for family, kinds in sorted(families.items())]
    assert_table_is_current(
        "tflite-reading.md", "operators", "\n".join(["| Family | Operators |", "| --- | --- |", *rows])
    )
