"""Small uses of every TensorFlow operator. TensorFlow's own answers to them are stored beside this file.

After a change, record them again where TensorFlow is installed:

    PYTHONPATH=tests python -m support.tensorflow_answers
"""

import itertools

import numpy as np

from support.tensorflow_graphs import Variable, bools, fed, floats, ints, tf, weights

f = floats
EXAMPLES = []  # each is a list of results
NEED_SIZES = []  # those of them that cannot be converted while sizes are unknown


def example(*results, needs_sizes=False):
    EXAMPLES.append(results)
    if needs_sizes:
        NEED_SIZES.append(results)


def each(names, *inputs, **attributes):
    for name in names.split():
        example(getattr(tf, name)(*inputs, **attributes))


def positive(*shape):
    return f(*shape, low=0.1)


def image(channels=3):
    return f(2, 6, 7, channels)


# Arithmetic
each(
    "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv LeakyRelu LogSoftmax Neg Reciprocal",
    f(2, 5),
)
each("Relu Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Square Tan Tanh", f(2, 5))
each("Log Log1p Rsqrt Sqrt", positive(2, 5))
each("Acos Asin Atanh", f(2, 5, low=-0.9, high=0.9))
each("Acosh Relu6", f(2, 5, low=1, high=9))
each("Expm1 Log1p", f(9, low=-1e-6, high=1e-6))
each("Rint Round", fed([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.7]))
each("IsFinite IsInf IsNan", fed([0, np.inf, -np.inf, np.nan, 3e38]))
each("Abs Invert Neg Relu Round Sign Square", ints(2, 5))
each(
    "Add AddV2 Atan2 Div FloorDiv FloorMod Maximum Minimum Mod Mul RealDiv SquaredDifference Sub",
    f(2, 1, 4),
    f(3, 4),
)
each("TruncateDiv TruncateMod", f(2, 4), f(4))
each("Div FloorDiv FloorMod Maximum Mod TruncateDiv TruncateMod", ints(6, 4), fed([-3, -2, 2, 5]))
each(
    "BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterEqual Less LessEqual NotEqual",
    ints(5, 4, low=-2, high=3),
    ints(4, low=-2, high=3),
)
each("LeftShift RightShift", fed([[-7], [7], [2**30]]), fed([0, 1, 30, 31, 40]))
each("DivNoNan MulNoNan", fed([1.0, 0, np.inf, 3]), fed([0.0, 0, 0, 2]))
each("Xdivy Xlog1py Xlogy", fed([0.0, 0, 2]), fed([0.0, -1, 3]))
each("Atan2", fed([0.0, 0, 0, 1, -1, -0.0]), fed([0.0, 1, -1, 0, 0, -1]))
each("Pow", positive(2, 3), f(3))
each("Equal LogicalAnd LogicalOr", bools(3, 4), bools(4))
each("LogicalNot", bools(3, 4))
each("ApproximateEqual", fed([1.0, 2]), fed([1.000001, 2.1]))
each("NotEqual", ints(3), ints(2), incompatible_shape_error=False)
each("AddN", (f(2, 3), f(2, 3), f(2, 3)))
each("LeakyRelu", f(7), alpha=-1.5)
each("ClipByValue", f(2, 5), -0.5, 1.0)
each("Select", bools(3), f(3, 3, 3), f(3, 3, 3))
each("Select SelectV2", bools(3, 3), bools(3, 3), bools(3, 3))
each("SelectV2", bools(3), ints(3, 3, dtype=np.int64), np.int64(4))
for dtype in (np.int32, np.bool_, np.float16, np.float64):
    each("Cast", fed([-1.7, 0, 0.4, 2.5]), DstT=dtype)
each("FakeQuantWithMinMaxArgs", f(4, 9, low=-8, high=8))
each("FakeQuantWithMinMaxVars", f(4, 9), -0.3, 1.1, num_bits=4, narrow_range=True)
each("FakeQuantWithMinMaxVars", f(4, 9), 0.0, 0.0)
each("FakeQuantWithMinMaxVarsPerChannel", f(9, 3), [-1.0, 0.2, -2], [1.0, 1.5, -0.5])
for settings in ({}, {"signed_input": False, "num_bits": 4, "round_mode": "HALF_UP"}, {"narrow_range": True}):
    each("QuantizeAndDequantizeV2", f(4, 9), -1.0, 0.7, range_given=True, **settings)
each("QuantizeAndDequantizeV4", f(2, 3, 4), [0.0] * 3, [0.0] * 3, axis=1)
for mode, dtype in itertools.product(("MIN_COMBINED", "MIN_FIRST", "SCALED"), (np.uint8, np.int8)):
    each("Dequantize", np.array([0, 3, 127, 128, 255]).astype(dtype), -0.7, 2.1, mode=mode)
each("Bucketize", fed([[-1.0, 0], [0.5, 7]]), boundaries=[0.0, 0.5, 2.0])

# Reductions and products
for axes, keep in (([0, -1], False), (1, True), (np.zeros(0, np.int32), False), (fed([1]), False)):
    each("EuclideanNorm Max Mean Min Prod Sum", positive(2, 3, 4), axes, keep_dims=keep)
    each("All Any", bools(2, 2, 2), axes, keep_dims=keep)
each("Max Mean Prod Sum", ints(4, 3), [1])
each("All Any", bools(2, 0), [1])
each("L2Loss", f(3, 4))
each("ArgMax ArgMin", ints(4, 6, low=0, high=3), -1)
each("ArgMax", f(4, 6), 0, output_type=np.int32)
example(*tf.TopKV2(ints(3, 7, low=0, high=4), fed(4)).ports(2))
each("InTopKV2", f(6, 5), ints(6, low=0, high=5), 2)
each("LowerBound UpperBound", fed([[0, 3, 3, 9], [1, 2, 3, 4]]), fed([[3, 4, -1], [4, 9, 1]]))
for exclusive, reverse in itertools.product((False, True), repeat=2):
    each("Cumprod Cumsum", f(2, 4, 3), 1, exclusive=exclusive, reverse=reverse)
each("MatMul", f(3, 4), weights(4, 2))
each("MatMul", f(4, 3), f(2, 4), transpose_a=True, transpose_b=True)
each("BatchMatMul", f(2, 3, 4), f(2, 5, 4), adj_y=True)
each("BatchMatMulV2", f(2, 1, 4, 3), f(3, 4, 2), adj_x=True)
each("BatchMatMulV3", ints(2, 3, dtype=np.int8), ints(3, 2, dtype=np.int8), Tout=np.int32)
each("Einsum", (f(2, 3, 4), weights(4, 2, 5)), equation="aBc,cdE->aBdE")
each("Einsum", (f(2, 3, 4), f(2, 5, 4)), equation="...ij,...kj->...ki")
each("Einsum", (f(3, 3),), equation="ii->i")
each("BiasAdd BiasAddV1", image(), weights(3))
each("BiasAdd", f(2, 3, 3), weights(3), data_format="NCHW")

# Shapes
each(
    "DeepCopy GuaranteeConst Identity OnesLike PreventGradient Rank Shape Size Snapshot StopGradient ZerosLike",
    f(2, 3),
)
each("CheckNumerics CheckNumericsV2", f(3), message="")
each("EnsureShape PlaceholderWithDefault", f(2, 3), shape=(None, 3))
example(*tf.IdentityN((f(2), ints(3))).ports(2))
example(*tf.ShapeN((f(2, 3), f(4)), out_type=np.int64).ports(2))
each("Fill", fed([2, 3]), fed(1.5))
each("Fill", [2, 3], True)
each("Empty", fed([2, 3]), dtype=np.float32, init=True)
each("Range", fed(7), -2, -3)
each("Range", 0.5, fed(2.0), 0.25)
each("LinSpace", fed(1.0), 3.0, 5)
each("Reshape", f(2, 3, 4), [4, -1])
each("Reshape", f(2, 0), fed([0, 5]))
each("Reshape", f(1, 1), np.zeros(0, np.int32))
each("ExpandDims", f(2, 3), -2)
each("Squeeze", f(1, 3, 1), squeeze_dims=[-1])
each("Squeeze", f(1, 3, 1), squeeze_dims=[0, 2])
each("Tile", f(2, 3), [2, 3])
each("BroadcastTo", f(3, 1), fed([2, 3, 4]))
each("BroadcastArgs", fed([3, 1]), fed([2, 1, 0]))
each("ConjugateTranspose Transpose", f(2, 3, 4), [2, 0, 1])
each("ConcatV2", (f(2, 3), f(2, 0), f(2, 1)), -1)
each("Concat", 0, (f(2, 3), f(1, 3)))
each("Pack", (f(2, 3), f(2, 3)), axis=-2)
example(*tf.Unpack(f(2, 3, 4), num=3, axis=1).ports(3))
example(*tf.Split(-2, f(2, 6, 3), num_split=3).ports(3))
example(*tf.SplitV(f(7, 2), [1, -1, 2], 0, num_split=3).ports(3))
each("Pad", f(2, 3), fed([[1, 0], [2, 3]]))
each("PadV2", ints(2, 3), [[1, 0], [2, 3]], 7)
for mode, amounts in (
    ("REFLECT", [[1, 2], [0, 3]]),
    ("SYMMETRIC", [[1, 0], [1, 1]]),
    ("SYMMETRIC", [[3, 1], [0, 4]]),
):
    each("MirrorPad", f(3, 4), amounts, mode=mode)

# Slices
each("Slice", f(4, 5, 3), [1, 0, 2], [2, -1, 1])
each("Slice", f(4, 5), fed([1, 2]), fed([-1, 2]))
for begin, end, strides, masks in (
    ([1, -2], [99, -99], [2, -1], {}),
    ([3, 0], [0, 0], [-1, -2], {"begin_mask": 2, "end_mask": 3}),
    (
        [0, 0, -1, 0],
        [0, 0, 0, 0],
        [1, 1, 1, 1],
        {"ellipsis_mask": 2, "new_axis_mask": 9, "shrink_axis_mask": 4},
    ),
    (
        [0, 1, 0, 1],
        [0, 2, 0, 3],
        [1, 1, 1, 1],
        {"new_axis_mask": 1, "shrink_axis_mask": 3, "ellipsis_mask": 4},
    ),
    ([-1, 1, 0], [0, 3, 1], [1, 1, 1], {"shrink_axis_mask": 5, "begin_mask": 1}),
    ([-1, -1, -99], [0, 0, 0], [1, 1, -1], {"shrink_axis_mask": 1, "end_mask": 6}),
    (fed([-1, 1]), fed([0, 4]), [1, 2], {"shrink_axis_mask": 1}),
    (fed([0, 2]), fed([0, 3]), [1, 1], {"shrink_axis_mask": 2, "begin_mask": 1, "end_mask": 1}),
):
    each("StridedSlice", f(4, 5, 3), begin, end, strides, **masks)
each("TensorStridedSliceUpdate", f(4, 5), [1, 4], [2, 0], [1, -2], f(2), shrink_axis_mask=1)
each("StridedSliceGrad", fed([4, 5]), [1, 0], [3, 0], [1, 2], f(2, 3), end_mask=2)
each("ReverseV2", f(2, 3, 4), [0, -1])
each("Reverse", f(2, 3, 4), [False, True, False])
each("ReverseSequence", f(3, 4, 2), fed([4, 1, 2]), seq_dim=1)
each("ReverseSequence", f(4, 2, 3), fed([3, 0, 2]), seq_dim=0, batch_dim=2)
each("Roll", f(4, 5), [-1, 12], [0, 1])
for band in ((-1, 0), (1, 2), (fed(0), fed(-1))):
    each("MatrixBandPart", f(2, 4, 5), *band)
each("MatrixDiag", f(2, 3))
each("MatrixDiagV2 MatrixDiagV3", f(2, 3), 0, 3, 5, 9.0)
each("MatrixDiagPart", f(2, 3, 4))
each("MatrixDiagPartV2 MatrixDiagPartV3", f(2, 4, 3), 0, 0.0)
each("MatrixSetDiag", f(2, 3, 4), f(2, 3))
each("MatrixSetDiagV2 MatrixSetDiagV3", f(2, 4, 3), f(2, 3), 0)

# Indices
each("Gather", f(4, 3), fed([[3, 0], [1, 1]]))
each("GatherV2", f(2, 4, 3), fed(2), -2)
each("GatherV2", f(2, 3, 4, 2), ints(2, 5, 1, low=0, high=4), 2, batch_dims=1)
each("GatherV2", f(2, 3, 4), ints(2, 3, 2, low=0, high=4), -1, batch_dims=-1)
each("GatherNd", f(3, 4, 2), ints(2, 5, 2, low=0, high=3))
each("OneHot", fed([[0, -1], [2, 3]]), 3, 1.0, 0.0)
each("OneHot", fed([[0, -1], [2, 3]], np.int64), fed(3), 5, -5, axis=1)
each("Where", bools(3, 4))
each(
    "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub",
    f(4, 2),
    fed([[1], [3], [1]]),
    f(3, 2),
)
each("TensorScatterUpdate", f(4, 2), fed([[1, 0], [3, 1]]), f(2))
each("ScatterNd", fed([[1], [3], [1]]), f(3, 2), [5, 2])
each("SparseToDense", fed([[0, 1], [2, 0]]), [3, 2], fed(4.0), -1.0)
each("InvertPermutation", fed([2, 0, 3, 1]))
each("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", f(5, 2), fed([0, 0, 2, 3, 3]))
each(
    "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
    f(2, 2, 3),
    fed([[2, -2], [0, 2]]),
    3,
)
each("SparseSegmentMean SparseSegmentSum", f(5, 2), fed([4, 0, 4]), fed([0, 0, 2]))
each("Bincount", fed([1, 7, 1, 3]), 5, np.zeros(0, np.int32))
for weighting in (np.zeros(0, np.float32), f(3, 4)):
    for bins in (5, 300, fed(5)):
        counts = tf.DenseBincount(ints(3, 4, low=0, high=7), bins, weighting)
        example(tf.Slice(counts, [0, 0], [3, 5]), tf.Shape(counts))
for bins in (5, fed(5)):
    each("DenseBincount", fed([1, 7, 1, 3]), bins, np.zeros(0, np.int64), binary_output=True)
for least in (4, 5):  # the count is fixed only if its lower limit reaches the upper one
    bins = tf.Minimum(5, tf.Maximum(least, fed(2)))
    each("DenseBincount", fed([[1, 4, 1, 3]]), bins, np.zeros(0, np.float32))
SPARSE = fed([[0, 0], [0, 2], [0, 3], [2, 1]], np.int64), fed([3, 1, 3, 6]), np.int64([3, 4])
for weighting, binary in ((f(4), False), (np.zeros(0, np.int32), True)):
    each("SparseBincount", *SPARSE, 5, weighting, binary_output=binary)
    splits, numbers = fed([0, 3, 3, 4], np.int64), fed([3, 1, 3, 6])
    each("RaggedBincount", splits, numbers, 7, weighting, binary_output=binary)
each("SparseBincount", np.int64([[0], [2]]), fed([1, 1]), np.int64([4]), 3, f(2))
for operation in ("intersection", "union", "a-b", "b-a"):
    first, second = ints(3, 5, low=-2, high=7), ints(3, 4, low=-2, high=7)
    example(*tf.DenseToDenseSetOperation(first, second, set_operation=operation).ports(3))
    example(*tf.DenseToSparseSetOperation(first, *SPARSE, set_operation=operation).ports(3))
other = np.int64([[0, 1], [1, 0]]), fed([3, 0]), fed([3, 2], np.int64)
example(*tf.SparseToSparseSetOperation(*SPARSE, *other, set_operation="a-b").ports(3))
wide = fed([[[2**40, 0], [1, 2**32 + 1]]], np.int64), fed([[[2**40], [1]]], np.int64)
example(*tf.DenseToDenseSetOperation(*wide, set_operation="a-b").ports(3))
example(
    *tf.DenseToDenseSetOperation(
        fed([[1]], np.uint8), fed([[2]], np.uint8), set_operation="intersection"
    ).ports(3)
)
each("SetSize", *SPARSE)
example(*tf.Unique(fed([4, 1, 4, 7, 1])).ports(2))
example(*tf.UniqueWithCounts(fed([4.0, 1, 4])).ports(3))
example(*tf.ListDiff(fed([4, 1, 5, 1]), [5, 0]).ports(2))
example(*tf.ListDiff([0, 1, 2], [1]).ports(2))
example(*tf.DynamicPartition(f(5, 2), fed([0, 2, 0, 2, 2]), num_partitions=3).ports(3))
each("DynamicStitch", ([0, 1, 2], 1), (f(3, 2), f(2)))
each("DynamicStitch ParallelDynamicStitch", (fed([3, 0]), fed([[1], [2]])), (f(2, 2), f(2, 1, 2)))

# Convolutions and pools
SLIDINGS = (
    {"strides": [1, 1, 1, 1], "padding": "VALID"},
    {"strides": [1, 2, 2, 1], "padding": "SAME"},
    {"strides": [1, 2, 2, 1], "padding": "VALID"},
    {"strides": [1, 4, 4, 1], "padding": "SAME"},  # wider than the window
)
EXPLICIT = {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
for sliding in (*SLIDINGS, EXPLICIT):
    x, kernel = image(), weights(3, 2, 3, 2)
    y = tf.Conv2D(x, kernel, **sliding)
    example(y, tf.Conv2DBackpropInput(tf.Shape(x), kernel, y, **sliding))
    example(tf.Conv2DBackpropFilter(x, [3, 2, 3, 2], y, **sliding))
    y = tf.DepthwiseConv2dNative(x, kernel, **sliding)
    example(y, tf.DepthwiseConv2dNativeBackpropInput(tf.Shape(x), kernel, y, **sliding))
    example(tf.DepthwiseConv2dNativeBackpropFilter(x, [3, 2, 3, 2], y, **sliding))
for sliding in SLIDINGS:
    x, window = image(2), {"ksize": [1, 3, 2, 1], **sliding}
    wide = sliding is SLIDINGS[-1]
    example(y := tf.AvgPool(x, **window), tf.AvgPoolGrad(tf.Shape(x), y, **window))
    example(y := tf.MaxPool(x, **window))
    example(tf.MaxPoolGrad(x, y, y, **window), needs_sizes=wide)
each("Conv2D", image(4), weights(3, 3, 2, 6), strides=[1, 2, 1, 1], padding="SAME", dilations=[1, 2, 1, 1])
each(
    "Conv Conv2D", image(), weights(3, 2, 3, 2), strides=[1, 1, 1, 1], padding="SAME", dilations=[1, 2, 3, 1]
)
each("Conv2DBackpropInput", [5, 8], weights(3, 3, 2, 3), f(2, 3, 4, 3), **SLIDINGS[1])
each("MaxPool", image(), ksize=[1, 3, 2, 1], **EXPLICIT)
single = f(1, 6, 7, 3)  # TensorFlow's fused kernels reuse the first image's rows for the next
mirrored = [[0, 0], [1, 2], [1, 1], [0, 0]], weights(3, 3, 3, 1)
each("FusedPadConv2D", single, *mirrored, mode="SYMMETRIC", **SLIDINGS[2])
each("FusedResizeAndPadConv2D", single, [8, 9], *mirrored, mode="REFLECT", **SLIDINGS[2])
each("MaxPoolV2", image(), [1, 2, 2, 1], [1, 2, 1, 1], padding="SAME")
example(
    tf.MaxPoolGradV2(
        x := image(),
        y := tf.MaxPool(x, ksize=[1, 2, 2, 1], **SLIDINGS[1]),
        y,
        [1, 2, 2, 1],
        [1, 2, 2, 1],
        padding="SAME",
    )
)
for batched in (False, True):
    example(
        *tf.MaxPoolWithArgmax(
            image(), ksize=[1, 2, 2, 1], include_batch_in_index=batched, **SLIDINGS[1]
        ).ports(2)
    )
x, kernel, sliding = f(1, 4, 5, 3, 2), weights(2, 3, 2, 2, 3), {"strides": [1, 2, 2, 1, 1], "padding": "SAME"}
example(y := tf.Conv3D(x, kernel, **sliding), tf.Conv3DBackpropInputV2(tf.Shape(x), kernel, y, **sliding))
example(tf.Conv3DBackpropFilterV2(x, [2, 3, 2, 2, 3], y, **sliding))
window = {"ksize": [1, 2, 3, 2, 1], **sliding}
example(y := tf.MaxPool3D(x, **window), tf.MaxPool3DGrad(x, y, y, **window))
example(y := tf.AvgPool3D(x, **window), tf.AvgPool3DGrad(tf.Shape(x), y, **window))
line = tf.ExpandDims(f(2, 7, 3), 1)
example(tf.Squeeze(tf.Conv2D(line, weights(1, 3, 3, 2), **SLIDINGS[1]), squeeze_dims=[1]))
example(tf.Conv2D(line, weights(2, 3, 3, 2), **SLIDINGS[1]))
example(
    tf.Conv2DBackpropInput([2, 1, 14, 2], weights(1, 3, 2, 3), line, strides=[1, 1, 2, 1], padding="SAME")
)
example(tf.AvgPool(tf.ExpandDims(f(2, 7, 3), 2), ksize=[1, 3, 1, 1], strides=[1, 2, 1, 1], padding="SAME"))
each("ExtractImagePatches", image(2), ksizes=[1, 2, 3, 1], rates=[1, 2, 1, 1], **SLIDINGS[1])
each("ExtractVolumePatches", x, ksizes=[1, 2, 2, 2, 1], strides=[1, 2, 1, 1, 1], padding="VALID")
each("Dilation2D", image(2), weights(2, 3, 2), rates=[1, 1, 2, 1], **SLIDINGS[1])

# Blocks
each("DepthToSpace", f(1, 2, 3, 8), block_size=2)
each("SpaceToDepth", f(1, 4, 6, 2), block_size=2)
each("SpaceToBatchND", f(2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]])
each("BatchToSpaceND", f(6, 2, 2), [3], [[1, 2]])
each("SpaceToBatch", f(1, 3, 4, 1), [[1, 0], [0, 2]], block_size=2)
each("BatchToSpace", f(4, 2, 2, 1), fed([[1, 0], [0, 0]]), block_size=2)
blocks = tf.SpaceToBatchND(image(), [2, 3], [[2, 2], [3, 5]])
plain = tf.Conv2D(blocks, weights(3, 3, 3, 2), **SLIDINGS[0])
for between in (
    plain,
    tf.Conv2D(tf.Relu(tf.BiasAdd(plain, weights(2))), weights(1, 1, 2, 2), **SLIDINGS[0]),
    tf.Mul(plain, weights(3, 1, 1)),  # differs within a block
    tf.Mul(plain, weights(12, 1, 1, 1)),  # differs between blocks
    tf.Conv2D(blocks, weights(3, 3, 3, 2), strides=[1, 1, 1, 1], padding="SAME"),
    tf.Transpose(plain, [0, 2, 1, 3]),
    tf.MaxPool(blocks, ksize=[1, 2, 2, 1], **SLIDINGS[0]),
):
    each("BatchToSpaceND", between, [2, 3], [[0, 0], [0, 2]])
each("BatchToSpaceND", plain, [2, 3], [[3, 0], [4, 1]])
each("BatchToSpaceND", plain, [3, 2], [[0, 0], [0, 0]])

# Normalization
statistics = weights(3), weights(3), weights(3), weights(3, low=0.01)
each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", image(), *statistics, is_training=False)
each("FusedBatchNormV3", f(2, 3, 2, 4), *statistics, is_training=False, data_format="NCHW", epsilon=0.1)
each("FusedBatchNormV3", f(2, 2, 2, 2, 3), *statistics, is_training=False, data_format="NDHWC")
for version, training in (("", True), ("V2", False), ("V3", True)):
    x, mode = f(2, 2, 3, 3), {"is_training": training}
    y = getattr(tf, f"FusedBatchNorm{version}")(
        x, *statistics, exponential_avg_factor=0.3 if version else 1.0, **mode
    )
    reserved = [y[port] for port in range(3, 6 if version == "V3" else 5)]
    reserved = reserved if training else statistics[2:]
    back = getattr(tf, f"FusedBatchNormGrad{version}")(f(2, 2, 3, 3), x, statistics[0], *reserved, **mode)
    example(*y.ports(3), *back.ports(3))
each("FusedBatchNormV3", weights(1, 2, 2, 3), *statistics)
each("LRN", f(1, 2, 2, 8))
each("LRN", f(1, 2, 2, 8), depth_radius=2, bias=2.0, alpha=0.1, beta=0.75)

# Resizing
for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    for size in ([8, 15], [3, 7], [1, 2]):
        each("ResizeBilinear ResizeNearestNeighbor", f(1, 4, 5, 1), size, **mode)
    example(tf.ResizeBicubic(f(1, 5, 5, 1), [9, 17] if "align_corners" in mode else [10, 20], **mode))
    example(tf.ResizeBicubic(weights(1, 4, 5, 1), [7, 3], **mode))
    example(
        tf.ResizeNearestNeighbor(weights(1, 2, 14, 1), [82, 46], **mode)
    )  # float32 decides at the borders
each("ResizeBilinear", ints(1, 3, 3, 2, low=0, high=255, dtype=np.uint8), fed([4, 5]))
for aligned in (False, True):
    example(tf.ResizeArea(image(1), [4, 9], align_corners=aligned), needs_sizes=True)
for kernel in [
    "box",
    "gaussian",
    "keyscubic",
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "mitchellcubic",
    "triangle",
]:
    example(
        tf.ScaleAndTranslate(image(1), [3, 9], [0.55, 1.3], [0.0, 0.4], kernel_type=kernel), needs_sizes=True
    )

# Detection
boxes, scores = f(12, 4, low=0, high=1.1), f(12, low=0, high=1)
each("NonMaxSuppression", boxes, scores, 9)
each("NonMaxSuppressionV2", boxes, scores, 5, 0.1)
each("NonMaxSuppressionV3", boxes, scores, 9, 0.1, 0.4)
example(*tf.NonMaxSuppressionV4(boxes, scores, 9, 0.1, 0.4, pad_to_max_output_size=True).ports(2))
example(*tf.NonMaxSuppressionV5(boxes, scores, 9, 0.1, 0.4, 0.0).ports(3))
for sets, most in ((1, 5), (3, 40)):
    boxes = weights(2, 6, sets, 4, low=-0.2)
    example(
        *tf.CombinedNonMaxSuppression(boxes, f(2, 6, 3), 3, most, 0.1, 0.2, pad_per_class=most > 9).ports(4)
    )
for method, size in (("bilinear", [3, 4]), ("nearest", [1, 3])):
    crops = f(3, 4, low=-0.1, high=1.1), fed([1, 0, 1]), size
    each("CropAndResize", image(2), *crops, method=method, extrapolation_value=7.0)

# Spectra
for size in (8, 13, 2048):
    z = tf.Slice(tf.RFFT(f(1, max(size, 10)), [size]), [0, size // 2 - 4], [1, 5])
    example(tf.Real(z), tf.Imag(tf.Conj(z)))
z = tf.Transpose(tf.RFFT(f(3, 8), [8]), [1, 0])
example(tf.ComplexAbs(z), tf.Angle(tf.Mul(z, tf.Complex(f(5, 3), f(3)))))
example(tf.Real(tf.Sub(tf.Mul(z, tf.Cast(f(5, 3), DstT=np.complex64)), np.complex64(1 + 2j))))
example(tf.Imag(tf.Exp(tf.Complex(0.5, f(4)))))
for size in (8, 7):
    each("IRFFT", tf.Complex(f(2, 5), f(2, 5)), [size])


def complexes(*shape):
    return tf.Complex(f(*shape), f(*shape))


def parts(z):
    example(tf.Real(z), tf.Imag(z))


for name in "FFT IFFT FFT2D IFFT2D FFT3D IFFT3D".split():
    parts(getattr(tf, name)(complexes(2, 3, 4)))
parts(tf.FFT2D(tf.Cast(f(2, 3, 5), DstT=np.complex64)))
parts(tf.FFT(complexes(5)))
parts(tf.Slice(tf.IFFT(complexes(2048)), [100], [6]))
parts(tf.RFFT2D(f(2, 5, 6), [4, 5]))
parts(tf.RFFT3D(f(2, 3, 4), [2, 3, 4]))
each("IRFFT2D", complexes(2, 5, 4), [4, 5])
each("IRFFT3D", complexes(2, 3, 3), [2, 3, 4])
z = complexes(2, 3)
parts(tf.RealDiv(z, tf.Complex(f(3, low=1e25, high=2e25), f(3, low=1e25, high=2e25))))
parts(tf.RealDiv(tf.Square(z), tf.Cast(positive(3), DstT=np.complex64)))
parts(tf.Pow(z, np.complex64(3)))
parts(tf.MatMul(z, complexes(4, 3), transpose_b=True))
parts(tf.BatchMatMulV2(z, complexes(2, 4), adj_x=True))
parts(tf.Einsum((z, np.complex64([1j, 2, 3 - 1j])), equation="ij,j->i"))
parts(tf.Sum(tf.Roll(tf.ConjugateTranspose(tf.Pack((z, tf.Neg(z)), axis=0), [0, 2, 1]), 1, 2), [1]))
parts(tf.SelectV2(bools(2, 1), tf.Split(1, z, num_split=3)[2], tf.GatherV2(z, [1], 1)))
each("AudioSpectrogram", f(40, 2), window_size=12, stride=7)
power = tf.AudioSpectrogram(f(900, 1), window_size=480, stride=160, magnitude_squared=True)
each("Mfcc", power, 16000)
each("Mfcc", power, 8000, filterbank_channel_count=9, dct_coefficient_count=4, upper_frequency_limit=3000.0)

# Gradients
each("EluGrad InvGrad LeakyReluGrad ReciprocalGrad ReluGrad RsqrtGrad SeluGrad SigmoidGrad", f(2, 5), f(2, 5))
each("Relu6Grad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad", f(2, 5), f(2, 5, high=9))
each("BiasAddGrad", image())
example(*tf.SoftmaxCrossEntropyWithLogits(f(3, 4), positive(3, 4)).ports(2))
example(*tf.SparseSoftmaxCrossEntropyWithLogits(f(3, 4), fed([3, 0, 1])).ports(2))
example(*tf.BroadcastGradientArgs(tf.Shape(f(2, 1, 3)), tf.Shape(f(4, 1))).ports(2))
example(*tf.BroadcastGradientArgs(tf.Shape(f(2, 3)), [3]).ports(2))
example(*tf.ConcatOffset(-1, (fed([2, 3]), fed([2, 1]), fed([2, 5]))).ports(3))


# Variables
def state(count):
    return [f(4, 2, low=0.1, kind=Variable, name=f"v{number}") for number in range(count)]


each("AssignAddVariableOp AssignSubVariableOp AssignVariableOp", *state(1), f(4, 2))
each("ReadVariableOp", *state(1), dtype=np.float32)
each("ResourceGather", *state(1), fed([3, 0]), dtype=np.float32)
each("ResourceGatherNd", *state(1), fed([[3, 0]]), dtype=np.float32)
each("VariableShape VarIsInitializedOp", *state(1))
for name in ("Add", "Max", "Min", "Sub", "Update"):
    each(f"ResourceScatter{name}", *state(1), fed([3, 0]), f(2, 2))
    each(f"ResourceScatterNd{name}", *state(1), fed([[3, 0], [1, 1]]), f(2))
each("ResourceScatterUpdate", *state(1), fed([3, 0]), 5.0)
gradient, rows = f(4, 2), (f(2, 2), fed([3, 0]))
each("ResourceApplyGradientDescent", *state(1), 0.1, gradient)
for nesterov in (False, True):
    each(
        "ResourceApplyKerasMomentum ResourceApplyMomentum",
        *state(2),
        0.1,
        gradient,
        0.8,
        use_nesterov=nesterov,
    )
    each("ResourceApplyAdam", *state(3), 0.7, 0.6, 0.1, 0.9, 0.8, 0.01, gradient, use_nesterov=nesterov)
each("ResourceSparseApplyKerasMomentum ResourceSparseApplyMomentum", *state(2), 0.1, *rows, 0.8)
each("ResourceApplyAdaMax", *state(3), 0.7, 0.1, 0.9, 0.8, 0.01, gradient)
for name, count, settings in (
    ("Adadelta", 3, (0.1, 0.9, 0.01)),
    ("Adagrad", 2, (0.1,)),
    ("AdagradV2", 2, (0.1, 0.01)),
    ("RMSProp", 3, (0.1, 0.9, 0.5, 0.01)),
):
    each(f"ResourceApply{name}", *state(count), *settings, gradient)
    each(f"ResourceSparseApply{name}", *state(count), *settings, *rows)

# Fused cells
cell = weights(5, 8), weights(2), weights(2), weights(2), weights(8)
for settings in ({}, {"use_peephole": True, "cell_clip": 0.5, "forget_bias": 0.3}):
    example(*tf.LSTMBlockCell(f(2, 3), f(2, 2), f(2, 2), *cell, **settings).ports(7))
for name, settings in (("BlockLSTM", {"cell_clip": -1.0, "use_peephole": True}), ("BlockLSTMV2", {})):
    run = getattr(tf, name)(np.int64(3), f(4, 2, 3), f(2, 2), f(2, 2), *cell, **settings)
    example(run[6])
    example(run[1], run[6])
each("BlockLSTM", np.int64(4), f(4, 2, 3), f(2, 2), f(2, 2), *cell, cell_clip=0.5)
example(*tf.GRUBlockCell(f(2, 3), f(2, 2), weights(5, 4), weights(5, 2), weights(4), weights(2)).ports(4))

# Corners
for how in ({}, {"align_corners": True}, {"half_pixel_centers": True}):  # where rounding picks a row
    example(tf.ResizeNearestNeighbor(f(1, 52, 1, 1), [224, 1], **how))
    example(tf.ResizeNearestNeighbor(f(1, 1, 2, 1), fed([1, 82]), **how))
example(tf.InTopKV2(fed([[1, 2, 3], [np.nan, 1, 2], [1, 2, 3], [1, 2, np.inf]]), fed([2, 2, 7, 2]), 2))
example(tf.Bucketize(fed([np.nan, 1, -np.inf]), boundaries=[0.0, 1.0]))
example(tf.Range(0.0, 0.3, 0.1))
example(tf.Range(fed(-1.7), fed(2.3), 0.5))
