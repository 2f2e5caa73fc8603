"""Builtins that do the same work in fewer passes over memory, or without leaving XNNPACK."""

from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Facts, Node, Value, sizes
from graphport.ops import constant
from graphport.rewrite import NO_MATCH, Outcome, rule
from graphport.targets.tflite.builtins import BUILTINS, WRITES, builtin, kinds, rebuild_builtin
from graphport.targets.tflite.lowering.elementwise import CLAMPS
from graphport.targets.tflite.lowering.extents import constant_target

_RESHAPES = kinds("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
#: A clamp may stand on either side of these.
_TRANSPARENT = (*_RESHAPES, *kinds("TRANSPOSE", "DEPTH_TO_SPACE", "SLICE", "STRIDED_SLICE"))
_MAX_DISTANCE = 4


@rule(*kinds(*CLAMPS.values()), exact=True)
def fuse_activation(node: Node) -> Outcome:
    """RELU(op(x)) = op(x) with that activation"""
    between: list[Node] = []
    x = node.input(0)
    while len(between) < _MAX_DISTANCE and (move := x.made_by(*_TRANSPARENT)):
        between.append(move)
        x = move.input(0)
    source = x.node
    if source is None or not BUILTINS[source.op_type].activation:
        return NO_MATCH
    if source.attr("activation") or source.attr(WRITES) != node.attr(WRITES):
        return NO_MATCH
    x = rebuild_builtin(source, activation=node.op_type)[0]
    for move in reversed(between):
        x = rebuild_builtin(move, [x, *move.inputs[1:]])[0]
    return x


@rule("tflite.ADD", exact=False)
def fuse_bias(node: Node) -> Outcome:
    """ADD(layer(x, w, a), b) = layer(x, w, a + b)"""
    for y, bias in (node.given, node.given[::-1]):
        layer = y.made_by(*kinds("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"))
        # A layer that sums nothing gives zeros, without its bias.
        if layer is None or layer.attr("activation") or 0 in layer.input(1).shape:
            continue
        vector, own = _per_channel(bias, y), layer.optional(2)
        if vector is not None:
            total = constant(np.broadcast_to(vector + own.array if own else vector, y.size(-1)))
            return rebuild_builtin(layer, [*layer.given[:2], total], activation=node.attr("activation"))
    return NO_MATCH


@rule("tflite.DIV", exact=False, ties=True)
def multiply_by_reciprocal_root(node: Node) -> Outcome:
    """DIV(x, SQRT(y)) = MUL(x, RSQRT(y))"""
    root = node.input(1).made_by("tflite.SQRT")
    if root is None:
        return NO_MATCH
    factor = builtin("RSQRT", root.input(0), facts=root.output.facts)
    x = node.input(0)
    if x.constant is not None and x.array.size == 1 and x.array == 1 and not node.attr("activation"):
        return factor if x.rank <= factor.rank else NO_MATCH
    return builtin("MUL", x, factor, **node.attributes)


@rule(*_RESHAPES, exact=True, ties=True)
def merge_builtin_reshapes(node: Node) -> Outcome:
    """RESHAPE(RESHAPE(x)) = RESHAPE(x), or x"""
    x, y = node.input(0), node.output
    inner = x.made_by(*_RESHAPES)
    for source in (x, inner.input(0) if inner else x):
        if source.shape == y.shape:
            return source
    if inner is None:
        return NO_MATCH
    target = node.input(1) if node.op_type == "RESHAPE" else constant_target(y)
    if target is None:
        return NO_MATCH
    scales = node.attr(WRITES)
    return builtin("RESHAPE", inner.input(0), target, reads=scales and (scales, None), writes=scales)


@rule("tflite.TRANSPOSE", exact=True, ties=True)
def trade_depth_and_space(node: Node) -> Outcome:
    """The TRANSPOSE of an image's blocks = DEPTH_TO_SPACE or SPACE_TO_DEPTH, which delegates know"""
    grouping, target = node.input(0).made_by("tflite.RESHAPE"), constant_target(node.output)
    if not grouping or not target or node.input(1).ints != (0, 2, 1, 3) or grouping.input(0).rank != 4:
        return NO_MATCH
    x, (rows, second, third, last) = grouping.input(0), grouping.output.shape
    batch, height, width, channels = x.shape
    if x.dtype != np.float32:
        return NO_MATCH
    if (rows, second) == (batch * height, width) and last % third == 0:
        y = builtin("DEPTH_TO_SPACE", x, block_size=third)
    elif (last, third * second) == (second * channels, width) and height % second == 0:
        y = builtin("SPACE_TO_DEPTH", x, block_size=second)
    else:
        return NO_MATCH
    return builtin("RESHAPE", y, target)


@rule("tflite.CAST", exact=True, required=True)
def skip_widening_cast(node: Node) -> Outcome:
    """CAST(CAST(x)) = CAST(x), or x, if the first loses nothing"""
    x = node.input(0)
    inner = x.made_by("tflite.CAST")
    if inner is None or x.dtype.kind not in "iu" or not np.can_cast(inner.input(0).dtype, x.dtype):
        return NO_MATCH
    source = inner.input(0)
    return source if source.dtype == node.output.dtype else builtin("CAST", source)


class ChannelScaling(NamedTuple):
    """`x * scale + offset`, with one number of each for every element of the last axis, or for all."""

    x: Value
    scale: Array
    offset: Array
    operators: int


def _per_channel(factor: Value, x: Value) -> Array | None:
    """A constant as a vector along the last axis. It must be float32, which rules out quantized operators."""
    array = factor.constant
    if array is None or array.dtype != np.float32 or array.ndim > x.rank or x.rank == 0:
        return None
    fits = array.size == 1 or array.size == array.shape[-1] == x.shape[-1]
    return array.reshape(-1) if fits else None


def _with_constant(node: Node) -> tuple[Value, Array] | None:
    for x, other in [node.given, node.given[::-1]][: 1 if node.op_type == "SUB" else 2]:
        if (vector := _per_channel(other, x)) is not None:
            return x, vector
    return None


def affine_parts(node: Node) -> ChannelScaling | None:
    """What a MUL, ADD or SUB with constants computes, together with a MUL before it."""
    outer = _with_constant(node) if node.op_type in ("ADD", "SUB", "MUL") else None
    if outer is None:
        return None
    (x, vector), one = outer, np.ones(1, np.float32)
    if node.op_type == "MUL":
        return ChannelScaling(x, vector, 0 * one, 1)
    offset, product = vector if node.op_type == "ADD" else -vector, x.made_by("tflite.MUL")
    inner = None if product is None or product.attr("activation") else _with_constant(product)
    return ChannelScaling(*inner, offset, 2) if inner else ChannelScaling(x, one, offset, 1)


@rule(*kinds("CONV_2D", "FULLY_CONNECTED"), exact=False, ties=True)
def absorb_scale_before_layer(node: Node) -> Outcome:
    """layer(x * a + b, w) = layer(x, w * a), with b in its bias, unless it pads"""
    source, w, bias = node.input(0).node, node.input(1).array, node.optional(2)
    parts = affine_parts(source) if source and not source.attr("activation") else None
    if parts is None or w.shape[-1] != parts.x.shape[-1]:
        return NO_MATCH
    if node.attr("padding") == "SAME" and w.shape[1:3] != (1, 1):
        return NO_MATCH
    shift = (w * parts.offset).reshape(len(w), -1).sum(axis=1, dtype=np.float64) + (bias.array if bias else 0)
    return rebuild_builtin(node, [parts.x, constant(w * parts.scale), constant(shift, np.float32)])


def as_depthwise(node: Node, parts: ChannelScaling) -> Value:
    x, channels = parts.x, parts.x.size(-1)
    scale, offset = (np.broadcast_to(vector, channels) for vector in (parts.scale, parts.offset))
    if x.rank != 4:
        rows = Facts(x.dtype, (1, 1, sizes.product(x.shape[:-1]), channels))
        x = builtin("RESHAPE", x, [1, 1, -1, channels], facts=rows)
    options = {"stride_h": 1, "stride_w": 1, "depth_multiplier": 1, "activation": node.attr("activation")}
    y = builtin(
        "DEPTHWISE_CONV_2D",
        x,
        constant(scale.reshape(1, 1, 1, -1)),
        constant(offset),
        padding="VALID",
        **options,
    )
    if x is parts.x:
        return y
    target = constant_target(node.output) or builtin("SHAPE", parts.x, out_type="INT32")
    return builtin("RESHAPE", y, target, facts=node.output.facts)
