"""Convolutions, pools, matrix products and resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphport.errors import InputError
from graphport.graph import Permutation, Value
from graphport.ops import constant, op, rebuild, transpose
from graphport.ops.lengths import element, length, positions, reshaped, unsqueezed
from graphport.ops.quantization import INT4, quantization
from graphport.readers.tensorflow.operators.convolutions import spread
from graphport.readers.tensorflow.operators.pools import pool
from graphport.readers.tensorflow.operators.resizing import whole_factors
from graphport.readers.tensorflow.operators.windows import Sliding, in_fewest_axes
from graphport.readers.tflite.operator import Operator, builtin
from graphport.readers.tflite.operators.borrowed import borrow
from graphport.readers.tflite.tensors import is_int4

#: The place of the weights among the inputs of every layer.
_KERNEL = 1
_FIXED_ONE = 1 << 16
#: From the order in which a builtin stores its kernel to ONNX's.
_KERNEL_ORDERS = {
    "CONV_2D": (0, 3, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
}

borrow(
    {
        "RESIZE_BILINEAR": "align_corners half_pixel_centers",
        "BATCH_MATMUL=BatchMatMulV2": "adj_x adj_y",
        "LOCAL_RESPONSE_NORMALIZATION=LRN": "depth_radius=radius bias alpha beta",
    },
    "Layers",
)


@builtin("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", family="Layers")
def convolution(operator: Operator) -> Value:
    kernel = weights(operator, _KERNEL_ORDERS[operator.kind])
    slide, bias = _sliding(operator, kernel.rank), _bias(operator)

    def build(x: Value, slide: Sliding, dropped: int | None) -> Value:
        has_groups = isinstance(x.shape[1], int) or operator.kind == "DEPTHWISE_CONV_2D"
        groups, left = divmod(x.size(1), kernel.size(1)) if has_groups else (1, 0)
        if left or not groups or kernel.size(0) % groups:
            raise InputError(f"its input has {x.shape[1]} channels, which do not fit its kernel")
        taps = kernel if dropped is None else op("Squeeze", kernel, [2 + dropped])
        x, attributes = slide.padded(x, taps.static_shape[2:])
        return operator.activated(
            op("Conv", x, taps, bias, group=groups if groups > 1 else None, **attributes)
        )

    x = operator.input(0)
    if kernel.made_by("DequantizeLinear"):  # no Squeeze would fold into it
        return slide.leaving(build(slide.entering(x), slide, None))
    return in_fewest_axes(x, kernel.static_shape[2:], slide, build)


@builtin("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", family="Layers")
def transposed_convolution(operator: Operator) -> Value:
    kernel = weights(operator, _KERNEL_ORDERS[operator.kind], data=2)
    space = [element(operator.input(0), axis) for axis in range(1, kernel.rank - 1)]
    slide = _sliding(operator, kernel.rank)
    return operator.activated(
        spread_with_bias(operator.input(2), kernel, _bias(operator, data=2, index=3), space, slide)
    )


def spread_with_bias(
    x: Value, kernel: Value, bias: Value | None, space: Sequence[Value], slide: Sliding
) -> Value:
    y = spread(slide.entering(x), kernel, space, slide, 1)
    if bias and (node := y.made_by("ConvTranspose")):
        (y,) = rebuild(node, *node.inputs, bias)
    elif bias:
        y = op("Add", y, unsqueezed(bias, *range(1, y.rank - 1)))
    return slide.leaving(y)


@builtin("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D", family="Layers")
def pooling(operator: Operator) -> Value:
    x, slide = operator.input(0), _sliding(operator, 4)
    window = operator.option("filterHeight"), operator.option("filterWidth")
    if min(window) < 1:
        raise InputError(f"its window {list(window)} is empty")
    if operator.kind == "L2_POOL_2D":
        return operator.activated(op("Sqrt", pool("AveragePool", op("Mul", x, x), window, slide)))
    return operator.activated(
        pool("MaxPool" if operator.kind == "MAX_POOL_2D" else "AveragePool", x, window, slide)
    )


@builtin("RESIZE_NEAREST_NEIGHBOR", family="Layers")
def resize_nearest(operator: Operator) -> Any:
    """For uint8 without either option, LiteRT has a kernel of its own, with a ratio of 16 fractional bits."""
    x, size = operator.items
    corners, centres = operator.option("alignCorners"), operator.option("halfPixelCenters")
    if operator.raw(0).dtype != np.uint8 or corners or centres or _is_doubled(x, size):
        return operator.tensorflow(
            "ResizeNearestNeighbor", [x, size], align_corners=corners, half_pixel_centers=centres
        )
    for axis in (1, 2):
        old, new = length(x, axis), element(size, axis - 1)
        ratio = op("Add", op("Div", op("Mul", old, _FIXED_ONE), new), 1)
        places = op("Div", op("Mul", positions(new), ratio), _FIXED_ONE)
        x = op("Gather", x, op("Min", places, op("Sub", old, 1)), axis=axis)
    return x


def _is_doubled(x: Value, size: Value) -> bool:
    """Whether each axis doubles some number of times, for which every kernel picks the same."""
    factors = whole_factors(x, size)
    return bool(factors) and all(factor.bit_count() == 1 for factor in factors)


@builtin("FULLY_CONNECTED", family="Layers")
def fully_connected(operator: Operator) -> Value:
    """Unless it keeps the axes, it takes its input as rows of the weights' width, whatever its shape."""
    if operator.option("weightsFormat"):
        raise InputError("its weights are shuffled for one kind of processor. Export the model without that")
    bias = _bias(operator)
    x, raw = operator.input(0), operator.raw(0)
    if operator.option("keepNumDims") and x.rank != 2:
        y = op("MatMul", x, weights(operator, (1, 0)))
        return operator.activated(y if bias is None else op("Add", y, bias))
    matrix = weights(operator, (0, 1))
    if x.facts.shape is None or x.shape[1:] != matrix.shape[1:]:
        x, scales = reshaped(raw, -1, matrix.size(1)), operator.quantization(0)
        x = scales.dequantize(x) if scales else x
    return operator.activated(op("Gemm", x, matrix, bias, transB=1))


def weights(operator: Operator, order: Sequence[int], data: int = 0) -> Value:
    """The kernel for the input `data`. It is transposed here, since folding leaves quantized weights alone."""
    permutation = Permutation(order)
    if (blocks := _in_blocks(operator, permutation)) is not None:
        return blocks
    value = operator.input(_KERNEL)
    if value.rank != len(order):
        raise InputError(f"its weights have {value.rank} axes, not {len(order)}")
    node = value.made_by("DequantizeLinear")
    if node is None or not node.input(0).is_stored:
        return transpose(value, permutation)
    stored, scale, zero_point = (each.array for each in node.given)
    if stored.dtype == np.uint8 and operator.quantization(_KERNEL) and not operator.quantization(data):
        # The first files with float activations called their int8 weights uint8.
        stored, zero_point = stored.view(np.int8), np.zeros_like(zero_point, np.int8)
    axis = permutation.index(node.attr("axis")) if scale.ndim else 0
    moved = constant(stored.transpose(permutation), name=node.input(0).name)
    dynamic = operator.quantization(_KERNEL) is not None and operator.quantization(data) is None
    return quantization(stored.dtype, scale, zero_point, axis, dynamic=dynamic).dequantize(moved)


def _in_blocks(operator: Operator, order: Permutation) -> Value | None:
    """A matrix of weights with a scale for each block of a row, if that is what the operator has."""
    tensor = operator.tensor(_KERNEL)
    details = tensor and tensor.quantization and tensor.quantization.details
    if not is_int4(tensor) or not hasattr(details, "blockSize"):
        return None
    codes, block, count = operator.raw(_KERNEL).array, details.blockSize, len(operator.scope.graph.tensors)
    if details.zeroPoints >= 0 or codes.ndim != len(order) or codes.ndim != 2:
        return None
    if block < 1 or codes.shape[1] % block or not 0 <= details.scales < count:
        raise InputError(f"the file is damaged: the blocks of {tensor.name!r} do not fit it")
    steps = operator.scope.value(details.scales).array.reshape(len(codes), codes.shape[1] // block)
    scales = quantization(INT4, steps.transpose(order), 0, order.index(1), block, dynamic=True)
    return scales.dequantize(constant(codes.transpose(order).astype(INT4), name=tensor.name))


def _bias(operator: Operator, data: int = 0, index: int = 2) -> Value | None:
    """An integer bias is added to the integer sum, so its scale is that of the products, whatever the file says."""
    bias = operator.optional(index)
    if bias is None or bias.facts.shape == (0,):
        return None
    if bias.dtype.kind == "f":
        return bias if bias.rank == 1 else reshaped(bias, -1)
    of_data, of_kernel = operator.quantization(data), operator.quantization(_KERNEL)
    if of_data is None or of_kernel is None:
        raise InputError("its bias is an integer, but its input or its weights have no scale")
    return quantization(bias.dtype, of_data.steps * of_kernel.steps).dequantize(bias)


def _sliding(operator: Operator, rank: int) -> Sliding:
    axes = "DHW"[5 - rank :]
    strides = tuple(operator.option(f"stride{axis}") for axis in axes)
    dilations = tuple(getattr(operator.source.options, f"dilation{axis}Factor", 1) for axis in axes)
    if min(strides + dilations) < 1:
        raise InputError(f"its strides {list(strides)} or its dilations {list(dilations)} are not positive")
    return Sliding(strides, dilations, (0,) * (2 * len(axes)), operator.word("padding", "Padding") == "SAME")
