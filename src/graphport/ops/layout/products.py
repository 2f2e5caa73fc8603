"""Matrix products."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from graphport.graph import Node, Value, sizes
from graphport.ops.build import constant, op
from graphport.ops.layout.broadcasting import aligned
from graphport.ops.layout.followers import OUTPUT, Follower, LayoutPlan, Listed, Pinned, Spelling
from graphport.ops.layout.labels import Axes, Order
from graphport.ops.layout.layouts import UNIT, Layout, plain
from graphport.ops.layout.registry import follows
from graphport.ops.layout.targets import Target

_MOST_STEPS_FROM_WEIGHTS = 3
_HIGHEST_CONV_RANK = 5
_ENOUGH_COLUMNS = 16
_SMALL_WEIGHTS = 2**14


@follows("MatMul", regroups=True)
def matmul(node: Node, target: Target) -> Axes | Follower | None:
    left, right = node.input(0), node.input(1)
    if min(left.rank, right.rank) < 2:
        return None
    if right.rank == 2 and _is_weights(right):
        return _pointwise(node, target)
    if left.rank == right.rank == 2 and target.may_replace_operators and left.dtype == np.float32:
        return gemm(node, target)
    axes = range(node.output.rank)
    rows, columns = axes[-2:]

    def adapt(order: Order) -> Spelling | None:
        if order[-2:] == (rows, columns):
            return Spelling()
        if order[-2:] != (columns, rows) or _is_weights(right):
            return None
        return Spelling(build=lambda a, b: op("MatMul", b, a), rounds=True)

    ties = [[(0, -2), (OUTPUT, -2)], [(0, -1), (1, -2)], [(1, -1), (OUTPUT, -1)]]
    by_rows = _pointwise(node, target) if right.rank == 2 else None
    operands = aligned(node.inputs, len(axes))
    return Axes(operands, [axes], adapt, axes[:-2], ties, broadcasts=True, regrouped=by_rows)


def _is_weights(value: Value) -> bool:
    """Whether this is a constant, or one behind a quantizer. Runtimes repack those ahead of time."""
    for _ in range(_MOST_STEPS_FROM_WEIGHTS):
        operands = value.node.given if value.node else []
        if operands and all(parameter.is_stored for parameter in operands[1:]):
            value = operands[0]
    return value.is_stored


def _pointwise(node: Node, target: Target) -> Axes:
    """Rows times weights. With the rows along axis 1 it is a 1x1 Conv."""
    weights = node.input(1)
    axes = range(node.output.rank)
    row = axes[-1]
    can_convolve = target.may_replace_operators and weights.is_stored and weights.dtype == np.float32

    def convolve(data: Value, weights: Value) -> Value:
        kernel = weights.array.T
        return op("Conv", data, kernel.reshape(kernel.shape + (1,) * (data.rank - 2)))

    def adapt(order: Order) -> Spelling | None:
        if order.place(row) == len(order) - 1:
            return Spelling() if len(order) > 1 else None
        if not can_convolve or _is_mostly_weights(node, order):
            return None
        spatial = [node.output.shape[label] for label in order[2:] if label != UNIT]
        filled = all(size > 0 if isinstance(size, int) else size in target.nonempty for size in spatial)
        if order.place(row) == 1 and len(order) <= _HIGHEST_CONV_RANK and filled:
            return Spelling(build=convolve, reluctant=True, rounds=True)
        if order.place(row) == len(order) - 2:
            return Spelling(build=lambda x, w: op("MatMul", w.array.T, x), reluctant=True, rounds=True)
        return None

    ties = [[(0, -1), (1, 0)], [(OUTPUT, -1), (1, 1)]]
    return Axes([axes], [axes], adapt, axes[:-1], ties, any_rank=target.may_replace_operators)


def _is_mostly_weights(node: Node, order: Order) -> bool:
    """Whether large weights would meet only a few columns at a time, which is up to three times slower."""
    shape = node.output.shape
    labels = [label for label in order if label != UNIT]
    place = labels.index(len(shape) - 1)
    columns = sizes.product(shape[label] for label in labels[place + 1 :])
    repeats = math.prod(size for label in labels[:place] if isinstance(size := shape[label], int))
    few = isinstance(columns, int) and columns < _ENOUGH_COLUMNS
    return few and repeats * node.input(1).array.size > _SMALL_WEIGHTS


@follows("Gemm", regroups=True)
def gemm(node: Node, target: Target) -> Follower:
    """Its flags read either operand either way, and swapping the operands transposes the result."""
    flags = [bool(node.attr("transA")), bool(node.attr("transB"))]
    bias = node.optional(2)
    ties = [
        [(0, 1 - flags[0]), (1, int(flags[1]))],
        [(0, int(flags[0])), (OUTPUT, 0), *([(2, 0)] if bias and bias.rank == 2 else [])],
        [(1, 1 - flags[1]), (OUTPUT, 1), *([(2, -1)] if bias and bias.rank else [])],
    ]
    if not target.may_replace_operators:
        return Pinned(ties, _as_matmul(node))

    def build(turns: Sequence[bool], a: Value, b: Value, *rest: Value) -> Value:
        turn_a, turn_b, turn_result = turns
        turned = [flags[0] ^ turn_a ^ turn_result, flags[1] ^ turn_b ^ turn_result]
        step = -1 if turn_result else 1
        attributes = dict(zip(("transA", "transB"), map(int, turned[::step]), strict=True))
        return op("Gemm", *[a, b][::step], *rest, **{**node.attributes, **attributes})

    plans = []
    fixed = [_is_weights(value) for value in node.given[:2]]
    quantized = fixed[1] and not node.input(1).is_stored  # such weights are only quick on the right
    for turns in itertools.product(*([False] if stays else [False, True] for stays in (*fixed, quantized))):
        operands = [*node.given[:2], *([bias] if bias else []), node.output]
        turned = [*turns, turns[2]][: len(operands)]
        layouts = tuple(_matrix(value, turn) for value, turn in zip(operands, turned, strict=True))
        plans.append(
            LayoutPlan(
                layouts, Spelling(build=partial(build, turns), reluctant=turns[2] and fixed[1], rounds=True)
            )
        )
    return Listed(plans, ties)


def _as_matmul(gemm: Node) -> Axes | None:
    """With its rows along several axes, a Gemm is a MatMul and an Add."""
    weights, bias = gemm.input(1), gemm.optional(2)
    is_plain = not gemm.attr("transA") and gemm.attr("alpha") == 1 and weights.is_stored
    adds_one_row = bias is None or (gemm.attr("beta") == 1 and bias.shape[:-1] in ((), (1,)))
    if not (is_plain and adds_one_row):
        return None

    def build(x: Value, *_: Value) -> Value:
        matrix = constant(weights.array.T, name=weights.name) if gemm.attr("transB") else weights
        product = op("MatMul", x, matrix)
        return product if bias is None else op("Add", product, bias)

    change, axes = Spelling(build=build, added_nodes=bias is not None), range(2)
    return Axes(
        [axes], [axes], lambda order: change if 0 < order.place(1) == len(order) - 1 else None, carried=[0]
    )


def _matrix(value: Value, turned: bool) -> Layout:
    layout = plain(value.shape)
    return (*layout[::-1], UNIT, UNIT)[:2] if turned else layout
