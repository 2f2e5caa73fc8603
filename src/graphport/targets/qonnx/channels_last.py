"""QONNX's channels-last operators. Each goes between two Transposes, and the layout solver removes what it can."""

import numpy as np

from graphport.graph import Node, Permutation, Value
from graphport.ops import constant, op, rebuild, transpose
from graphport.ops.parameters import permutation, window
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.windows import between_transposes, channels_first_form
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.layers import explicit_window, split_gemm

_KINDS = {
    "Conv": kinds.LAST_CONV,
    "MaxPool": kinds.LAST_MAX_POOL,
    "BatchNormalization": kinds.LAST_BATCH_NORM,
}
_FIRST, _LAST = Permutation.channels_first(4), Permutation.channels_last(4)


@rule(*_KINDS, exact=True, required=True)
def put_channels_last(node: Node) -> Outcome:
    """Conv(x, w) = Transpose(channels-last Conv(Transpose(x), Transpose(w))); so for MaxPool and BatchNormalization"""
    x = node.input(0)
    if x.rank == 2:
        return NO_MATCH
    if x.rank > 4 or x.dtype != np.float32 or len(node.outputs) > 1:
        return Decline(
            "QONNX has it channels last only in one or two dimensions, in float32, and with one output"
        )
    if node.kind == "BatchNormalization":
        attributes = {name: node.attr(name) for name in ("epsilon", "momentum")}
    else:
        attributes = explicit_window(node)
    return between_transposes(node, _KINDS[node.kind], Permutation.channels_last(x.rank), attributes)


@rule(kinds.LAST_CONV, kinds.LAST_BATCH_NORM, exact=True, required=True)
def copy_repeated_operand(node: Node) -> Outcome:
    """A channels-last operator reads no tensor twice, as QONNX's executor cannot run it then"""
    inputs: list[Value] = []
    for value in node.given:
        if value in inputs:
            inputs.append(constant(value.array) if value.is_stored else op("Identity", value))
            inputs[-1].notes = value.notes
        else:
            inputs.append(value)
    return NO_MATCH if inputs == node.given else rebuild(node, *inputs)


@rule("Gemm", exact=False, required=True)
def split_gemm_for_hls4ml(node: Node) -> Outcome:
    """Gemm(x, w, b) = MatMul(x, w) + b, as hls4ml reads no Gemm"""
    return split_gemm(node)


@rule(*_KINDS.values(), exact=True, checks_cost=False)
def put_channels_first(node: Node) -> Outcome:
    """A channels-last operator = the standard one between Transposes, for as long as streamlining takes"""
    return channels_first_form(node)


@rule("MaxPool", "Transpose", exact=True, checks_cost=False)
def make_max_pool_nhwc(node: Node) -> Outcome:
    """MaxPool(Transpose(x)) = Transpose(MaxPoolNHWC(x)), and Transpose(MaxPool(x)) = MaxPoolNHWC(Transpose(x))"""
    is_pool = node.kind == "MaxPool"
    inner = node.input(0).made_by("Transpose" if is_pool else "MaxPool")
    if inner is None:
        return NO_MATCH
    pool, turn = (node, inner) if is_pool else (inner, node)
    if permutation(turn) != (_FIRST if is_pool else _LAST) or len(pool.outputs) > 1:
        return NO_MATCH
    if pool.output.dtype != np.float32 or window(pool).spans != window(pool).kernel:
        return NO_MATCH
    x = inner.input(0)
    return transpose(_pooled(pool, x), _FIRST) if is_pool else _pooled(pool, transpose(x, _LAST))


def _pooled(pool: Node, x: Value) -> Value:
    stated = explicit_window(pool)
    names = ("kernel_shape", "strides", "pads", "ceil_mode")
    return op(kinds.MAX_POOL_NHWC, x, **{name: stated.get(name) for name in names})
