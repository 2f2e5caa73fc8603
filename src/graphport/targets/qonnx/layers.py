"""Convolutions and matrix products: their plain forms, and how scales and offsets pass them."""

import math
from typing import Any

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import constant, op, rebuild, reshape, transpose
from graphport.ops.evaluation import evaluated
from graphport.ops.parameters import window
from graphport.ops.qonnx.ranges import range_of
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.linear import (
    FACTORS,
    OFFSETS,
    by_channel,
    compact,
    linear_at,
    scaled,
    shifted,
    varying_axes,
)

LAYERS = ("Conv", "ConvTranspose", "MatMul")
#: Behind a padded Conv an offset differs by position. It moves there only if it has at most so many.
MAX_OFFSET_MAP = 2**18


def product(node: Node, index: int, operand: Value) -> Value:
    """The layer without its bias, and with another operand."""
    operands = node.given[:2]
    operands[index] = operand
    return rebuild(node, *operands)[0]


def with_bias(node: Node, result: Value) -> Value:
    bias = node.optional(2)
    if bias is None:
        return result
    shape = (1, bias.size(0), *[1] * (result.rank - 2))
    return op("Add", result, reshape(bias, shape) if bias.constant is None else bias.constant.reshape(shape))


def factor_on_result(node: Node, index: int, factor: Array) -> Array | None:
    """The factor on a layer's result that does what this one does on an operand, if there is one."""
    factor = compact(factor, node.input(index).rank)
    axes = varying_axes(factor)
    if not axes:
        return factor.reshape(())
    if node.kind == "MatMul":
        has_matrices = min(value.rank for value in node.given) > 1
        return factor if has_matrices and factor.shape[-1 - index] == 1 else None
    if max(axes) > 1 or (index == 0 and 0 in axes):
        return None
    groups, channels = node.attr("group"), node.output.size(1)
    if index == 1 and node.kind == "Conv":
        grouped = factor.reshape(groups, 1, -1) if axes == [0] else None
    else:  # by group, input channel within it, and output channel within it
        grouped = factor.reshape(groups if factor.shape[1 - index] > 1 else 1, -1, factor.shape[index])
    if grouped is None or (grouped != grouped[:, :1]).any():
        return None
    return by_channel(np.broadcast_to(grouped[:, 0], (groups, channels // groups)), factor.ndim)


@rule("Gemm", exact=False, checks_cost=False)
def split_gemm(node: Node) -> Outcome:
    """Gemm(x, w, b) = MatMul(x, w) * alpha + b * beta"""
    if node.output.dtype != np.float32:
        return NO_MATCH
    x = transpose(node.input(0), (1, 0)) if node.attr("transA") else node.input(0)
    weights = transpose(node.input(1), (1, 0)) if node.attr("transB") else node.input(1)
    result, bias = scaled(op("MatMul", x, weights), node.attr("alpha")), node.optional(2)
    if bias is None or not node.attr("beta"):
        return result
    return op("Add", result, scaled(bias, node.attr("beta")))


@rule("Conv", "ConvTranspose", exact=False, checks_cost=False)
def extract_bias(node: Node) -> Outcome:
    """Conv(x, w, b) = Conv(x, w) + b"""
    return NO_MATCH if node.optional(2) is None else with_bias(node, product(node, 0, node.input(0)))


@rule("Conv", "MaxPool", exact=True, checks_cost=False)
def spell_out_window(node: Node) -> Outcome:
    """A Conv or MaxPool states its kernel_shape, strides and pads, because FINN and hls4ml read them"""
    wanted = explicit_window(node)
    is_complete = node.attr("auto_pad") == "NOTSET" and wanted.keys() <= node.attributes.keys()
    return NO_MATCH if is_complete else rebuild(node, auto_pad=None, **wanted)


def explicit_window(node: Node) -> dict[str, Any]:
    slide = window(node)
    stated = {name: value for name, value in node.attributes.items() if name != "auto_pad"}
    stated |= {
        "kernel_shape": slide.kernel,
        "strides": slide.strides,
        "pads": slide.explicit_pads(node.input(0)),
    }
    if node.kind == "Conv":
        stated |= {"dilations": slide.dilations, "group": node.attr("group")}
    return stated


@rule(*LAYERS, exact=False, checks_cost=False)
def move_factor_past_layer(node: Node) -> Outcome:
    """Conv(x * a, w) = Conv(x, w) * a, if a is the same within each sum; so for MatMul, on either side"""
    refusal = NO_MATCH
    for index in (0, 1):
        if factor := linear_at(node.input(index), FACTORS):
            moved = factor_on_result(node, index, factor.amount)
            if moved is not None:
                return with_bias(node, scaled(product(node, index, factor.x), moved))
            refusal = Decline("it sums over elements whose factors differ")
    return refusal


@rule("MatMul", exact=False, checks_cost=False)
def move_offset_past_matmul(node: Node) -> Outcome:
    """MatMul(x + b, w) = MatMul(x, w) + MatMul(b, w), and so for a constant on the left"""
    index = int(node.input(0).constant is not None)
    offset, weights = linear_at(node.input(index), OFFSETS), node.input(1 - index).constant
    if not offset:
        return NO_MATCH
    if weights is None:
        return Decline("an offset would have to be multiplied by its other operand, which is not constant")
    summed = -1 if index == 0 else -min(2, offset.x.rank)
    shape = list(offset.constant.shape)
    shape[summed] = offset.x.size(summed)
    full = np.broadcast_to(offset.amount, shape)
    moved = full @ weights if index == 0 else weights @ full
    return shifted(product(node, index, offset.x), moved)


@rule("Conv", exact=False, checks_cost=False)
def move_offset_past_conv(node: Node) -> Outcome:
    """Conv(x + b, w) = Conv(x, w) + Conv(b, w), for a b per channel and no padding"""
    offset = linear_at(node.input(0), OFFSETS)
    if not offset or any(window(node).explicit_pads(offset.x)) or set(varying_axes(offset.constant)) - {1}:
        return NO_MATCH
    weights, groups = node.input(1).array, node.attr("group")
    taps = weights.sum(tuple(range(2, weights.ndim)), np.float64).reshape(groups, -1, weights.shape[1])
    by_group = np.broadcast_to(offset.amount.ravel(), groups * weights.shape[1]).reshape(groups, -1, 1)
    moved = by_channel(taps @ by_group, weights.ndim)
    return with_bias(node, shifted(product(node, 0, offset.x), moved))


@rule("Conv", "ConvTranspose", exact=False, checks_cost=False)
def move_offset_past_padded_conv(node: Node) -> Outcome:
    """Conv(x + b, w) = Conv(x, w) + a map of offsets by position, if that leaves the Conv with integers"""
    offset = linear_at(node.input(0), OFFSETS)
    if not offset or 0 in varying_axes(offset.constant):
        return NO_MATCH
    factor, weights = linear_at(offset.x, FACTORS), node.input(1)
    passes = not factor or factor_on_result(node, 0, factor.amount) is not None
    gains = range_of(factor.x if factor else offset.x).integer and not range_of(node.input(0)).integer
    before, after = ([1, *map(value.size, range(1, value.rank))] for value in (offset.x, node.output))
    if not (passes and gains and range_of(weights).integer) or math.prod(after) > MAX_OFFSET_MAP:
        return Decline("behind it the offset would differ by position, as it reaches the border less")
    full = np.broadcast_to(offset.amount, before).astype(np.float32)
    moved = evaluated(rebuild(node, constant(full), constant(weights.array))[0])
    return NO_MATCH if moved is None else with_bias(node, shifted(product(node, 0, offset.x), moved))
