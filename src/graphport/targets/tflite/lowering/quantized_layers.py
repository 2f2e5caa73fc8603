"""ONNX's layers on integers, restated as float layers between quantizers."""

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, op
from graphport.rewrite import Outcome
from graphport.targets.tflite.lowering.lowerings import lowering


def _real(codes: Value, step: Value, zero: Value | None, axis: int) -> Value:
    """An operand of a layer. In a stack of matrices each may have its own parameters, which no quantizer takes."""
    if zero is None or zero.rank < 2:
        return op("DequantizeLinear", codes, step, zero, axis=axis)
    return op("Mul", op("Sub", cast(codes, step.dtype), cast(zero, step.dtype)), step)


@lowering("QLinearConv", "QLinearMatMul")
def lower_quantized_layer(node: Node) -> Outcome:
    """The float operator between quantizers, and from there as any quantized layer"""
    x = _real(node.input(0), node.input(1), node.optional(2), -2)
    w = _real(node.input(3), node.input(4), node.optional(5), 0 if node.kind == "QLinearConv" else -1)
    bias = node.optional(8)
    bias = bias and op("Mul", cast(bias, np.float32), op("Mul", node.input(1), node.input(4)))
    y = op(node.kind.removeprefix("QLinear"), x, w, bias, **node.attributes)
    return op("QuantizeLinear", y, *node.inputs[6:8])


@lowering("ConvInteger", "MatMulInteger")
def lower_integer_layer(node: Node) -> Outcome:
    """The float operator on the same integers"""
    is_conv = node.kind == "ConvInteger"

    def centered(index: int, axis: int) -> Value:
        zero = node.optional(index + 2)
        steps = np.ones(zero.static_shape if zero else (), np.float32)
        return _real(node.input(index), constant(steps), zero, axis)

    x, w = centered(0, -2), centered(1, 0 if is_conv else -1)
    return cast(op("Round", op(node.kind.removesuffix("Integer"), x, w, **node.attributes)), np.int32)
