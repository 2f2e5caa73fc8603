"""ONNX Runtime's quantized operators, as float operators between quantizers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphport.graph import Array, Facts, Node, Value
from graphport.ops.build import cast, constant, multi, op, transpose
from graphport.ops.lengths import lengths, reshaped
from graphport.ops.microsoft import fused
from graphport.ops.microsoft.registry import DOMAIN, Undefined, defines, refuse_unless
from graphport.ops.quantization import INT4, UINT4, is_integer, quantization, recoded
from graphport.ops.shapes.registry import infers, like

#: The `accuracy_level` at which MatMulNBits quantizes its input.
_INT8_ACCURACY = 4
_SOFTMAX_OF_ONE_AXIS = 13


@defines("DequantizeLinear")
def dequantize(x: Value, step: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return op("DequantizeLinear", x, step, zero, axis=axis)


@defines("QuantizeLinear")
def quantize(x: Value, step: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return op("QuantizeLinear", x, step, zero, axis=axis)


def _like(codes: Value, y: Value, step: Value, zero: Value | None) -> Value:
    """`y`, quantized to the type of `codes`."""
    return quantize(y, step, zero or constant(0, codes.dtype))


def _channels_first(function: Callable[[Value], Value], x: Value, channels_last: int) -> Value:
    if not channels_last:
        return function(x)
    return transpose(
        function(transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])), [0, *range(2, x.rank), 1]
    )


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    if opset >= _SOFTMAX_OF_ONE_AXIS or axis % x.rank == x.rank - 1:
        return op("Softmax", x, axis=axis)
    return reshaped(op("Softmax", op("Flatten", x, axis=axis)), lengths(x))


def _define_unary(name: str, function: Callable[..., Value] | None = None) -> None:
    @defines(f"QLinear{name}")
    def unary(
        x: Value,
        step: Value,
        zero: Value | None,
        y_step: Value,
        y_zero: Value | None = None,
        *,
        channels_last: int = 0,
        **options: Any,
    ) -> Value:
        def compute(real: Value) -> Value:
            return function(real, **options) if function else op(name, real, **options)

        return _like(x, _channels_first(compute, dequantize(x, step, zero), channels_last), y_step, y_zero)


def _define_binary(name: str) -> None:
    @defines(f"QLinear{name}")
    def binary(
        a: Value,
        a_step: Value,
        a_zero: Value | None,
        b: Value,
        b_step: Value,
        b_zero: Value | None,
        y_step: Value,
        y_zero: Value | None = None,
    ) -> Value:
        return _like(
            a, op(name, dequantize(a, a_step, a_zero), dequantize(b, b_step, b_zero)), y_step, y_zero
        )


for _name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    _define_unary(_name)
_define_unary("Softmax", _softmax)
_define_binary("Add")
_define_binary("Mul")


@defines("QLinearConcat")
def concat(y_step: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    parts = (dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3))
    return quantize(op("Concat", *parts, axis=axis), y_step, y_zero)


@defines("QLinearWhere")
def where(condition: Value, *operands: Value) -> Value:
    return quantize(
        op("Where", condition, dequantize(*operands[:3]), dequantize(*operands[3:6])), *operands[6:]
    )


@defines("QLinearConv")
def conv(x: Value, *operands: Value, channels_last: int = 0, **window: Any) -> Value:
    return _channels_first(lambda image: op("QLinearConv", image, *operands, **window), x, channels_last)


@defines("NhwcMaxPool")
def max_pool(x: Value, **window: Any) -> Value:
    return _channels_first(lambda image: op("MaxPool", image, **window), x, channels_last=1)


@defines("QGemm")
def gemm(
    a: Value,
    a_step: Value,
    a_zero: Value | None,
    b: Value,
    b_step: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
    y_step: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """The bias is added to the integer sum, so `alpha` scales it too."""
    b_step = b_step if alpha == 1 else op("Mul", b_step, alpha)
    bias = bias and op("Mul", cast(bias, np.float32), op("Mul", a_step, b_step))
    operands = dequantize(a, a_step, a_zero), dequantize(b, b_step, b_zero, axis=1 - transB)
    y = op("Gemm", *operands, bias, transA=transA, transB=transB)
    return _like(a, y, y_step, y_zero) if y_step else y


@defines("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_step: Value,
    b_step: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = cast(op("MatMulInteger", a, b, a_zero, b_zero), a_step.dtype)
    return fused.plus(op("Mul", sums, op("Mul", a_step, b_step)), bias)


@defines("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    x: Value, b: Value, b_step: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, step, zero = multi("DynamicQuantizeLinear", 3, x)
    return matmul_integer_to_float(codes, b, step, b_step, zero, b_zero, bias)


@defines("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    sequence_lengths: Value | None,
    first_h: Value | None,
    first_c: Value | None,
    peepholes: Value | None,
    w_step: Value,
    w_zero: Value,
    r_step: Value,
    r_zero: Value,
    *,
    direction: str = "forward",
    **options: Any,
) -> Sequence[Value]:
    """One LSTM for each direction, since a tensor has scales along one axis only."""
    directions = ("forward", "reverse") if direction == "bidirectional" else (direction,)
    lists = [options.get(name) for name in ("activations", "activation_alpha", "activation_beta")]
    refuse_unless(len(directions) == 1 or not any(lists), "a list of activations for two directions")

    def run(index: int) -> Sequence[Value]:
        def weights(codes: Value, step: Value, zero: Value) -> Value:
            scales = quantization(codes.dtype, step.array[index], zero.array[index], axis=1, dynamic=True)
            return scales.dequantize(constant(codes.array[index].T[None]))

        own = [v and op("Slice", v, [index], [index + 1]) for v in (bias, first_h, first_c, peepholes)]
        operands = weights(w, w_step, w_zero), weights(r, r_step, r_zero), own[0], sequence_lengths, *own[1:]
        return multi("LSTM", 3, x, *operands, direction=directions[index], **options)

    results = zip(*map(run, range(len(directions))), (1, 0, 0), strict=True)
    return [op("Concat", *parts, axis=axis) for *parts, axis in results]


@defines("QEmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value, segment_ids: Value | None, *operands: Value | None, epsilon: float = 1e-12
) -> Sequence[Value]:
    tables, mask, steps, zeros = operands[:5], operands[5], operands[6:11], operands[11:]
    real: list[Any] = [
        table and step and dequantize(table, step, zero)
        for table, step, zero in zip(tables, steps, zeros, strict=True)
    ]
    words, places, segments, gamma, beta = real
    return fused.embed_layer_normalization(
        ids, segment_ids, words, places, segments, gamma, beta, mask, epsilon=epsilon
    )


def _unpacked(packed: Array, bits: int) -> Array:
    """Bytes as the numbers of so many bits that they hold along the last axis, lowest first, less the middle one."""
    refuse_unless(bits in (2, 4, 8), f"a width of {bits} bits")
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return (fields - np.uint8(2 ** (bits - 1))).view(np.int8).reshape(*packed.shape[:-1], -1)


@infers(f"{DOMAIN}.MatMulNBits")
def _product_facts(node: Node) -> Facts:
    """Its definition would unpack the weights."""
    return like(node.input(0), (*node.input(0).shape[:-1], node.attributes["N"]))


@defines("MatMulNBits")
def matmul_n_bits(
    x: Value,
    packed: Value,
    steps: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    refuse_unless(not weight_prepacked, "a layout of weights for one kind of processor")
    refuse_unless(packed.array.size, "an empty matrix")
    codes, scales = _unpacked(packed.array.reshape(N, -1), bits)[:, :K], steps.array.reshape(N, -1)
    if zeros is None:
        points = np.zeros(scales.shape, np.int8)
    elif zeros.dtype == np.uint8:
        points = _unpacked(zeros.array.reshape(N, -1), bits)[:, : scales.shape[1]]
    else:
        points = zeros.array.reshape(N, -1).astype(np.float32) - 2 ** (bits - 1)
    in_order = np.arange(K) // block_size
    places = in_order if groups is None else groups.array[:K]
    if points.dtype == np.int8 and np.array_equal(places, in_order):
        dtype, dynamic = np.int8 if bits == 8 else INT4, accuracy_level == _INT8_ACCURACY
        blocks = quantization(dtype, scales, points, axis=1, block=block_size, dynamic=dynamic)
        w = blocks.dequantize(constant(codes.astype(dtype)))
    else:  # no quantized tensor has such zero points or blocks
        w = constant((codes.astype(np.float32) - points[:, places]) * scales[:, places], np.float32)
    return fused.plus(cast(op("MatMul", cast(x, np.float32), op("Transpose", w)), x.dtype), bias)


@infers(f"{DOMAIN}.GatherBlockQuantized")
def _rows_facts(node: Node) -> Facts:
    table, indices = node.given[:2]
    shape, axis = list(table.shape), node.attr("gather_axis", 0) % table.rank
    shape[-1] *= 8 // node.attr("bits", 4) if table.dtype == np.uint8 else 1
    return like(node.input(2), (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@defines("GatherBlockQuantized")
def gather_block_quantized(
    table: Value,
    indices: Value,
    steps: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if not is_integer(table.dtype):
        raise Undefined(f"a table of {table.dtype} is not supported")
    codes, points = table.array, zeros.array if zeros else np.zeros((), table.dtype)
    if table.dtype == np.uint8:
        codes = _unpacked(codes, bits).astype(np.int8 if bits == 8 else INT4)
        points = _unpacked(points, bits)[..., : steps.size(-1)] if zeros else points
    elif table.dtype == UINT4:
        codes, points = recoded(codes, INT4), recoded(points, INT4)
    blocks = quantization(codes.dtype, steps.array, points, quantize_axis % table.rank, block_size)
    return cast(op("Gather", blocks.dequantize(constant(codes)), indices, axis=gather_axis), steps.dtype)
