"""Operators whose axes are only known when the model runs. TFLite has them in the file, or wants all of them."""

from collections.abc import Callable, Sequence

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import branch, cast, constant, multi, op, rebuild
from graphport.ops.lengths import BEYOND, flat, joined, lengths, reshaped, scalar
from graphport.rewrite import NO_MATCH, Outcome
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative

#: Which operand holds the axes.
_AXES = {"CumProd": 1, "DFT": 2, "Pad": 3, "Slice": 3, "Squeeze": 1, "Unsqueeze": 1}


def _varying_axes(node: Node) -> Value | None:
    axes = node.optional(_AXES[node.kind])
    return flat(axes) if axes is not None and axes.constant is None else None


def _places(axes: Value, rank: int) -> Value:
    """For each axis of a tensor, its place in the list `axes` counted from 1, or 0."""
    matches = op("Equal", op("Unsqueeze", op("Mod", axes, rank), [1]), np.arange(rank))
    numbers = np.arange(1, axes.size(0) + 1)[:, None]
    return nonnegative(op("ReduceSum", op("Mul", cast(matches, np.int64), numbers), [0], keepdims=0))


@lowering("Pad", "Slice", exact=True)
def list_all_axes(node: Node) -> Outcome:
    """With axes that are computed, first the operands for every axis"""
    if (axes := _varying_axes(node)) is None:
        return NO_MATCH
    x, places = node.input(0), _places(axes, node.input(0).rank)

    def spread(vector: Value, others: int) -> Value:
        return op("Gather", joined(others, flat(vector)), places)

    if node.kind == "Pad":
        halves = multi("Split", 2, node.input(1), num_outputs=2)
        return rebuild(node, x, joined(*(spread(half, 0) for half in halves)), node.optional(2))
    steps = node.optional(4)
    return op(
        "Slice", x, spread(node.input(1), 0), spread(node.input(2), BEYOND), None, steps and spread(steps, 1)
    )


@lowering("Squeeze", "Unsqueeze", exact=True)
def compute_shape_from_axes(node: Node) -> Outcome:
    """With axes that are computed, a RESHAPE to a computed shape"""
    if (axes := _varying_axes(node)) is None:
        return NO_MATCH
    x, count = node.input(0), axes.size(0)
    stays = cast(op("Equal", _places(axes, x.rank + count * (node.kind == "Unsqueeze")), 0), np.int64)
    if node.kind == "Squeeze":
        _, kept = multi("TopK", 2, stays, [x.rank - count])
        return reshaped(x, op("Gather", lengths(x), kept))
    sources = op("Mul", op("CumSum", stays, np.int64(0)), stays)
    return reshaped(x, op("Gather", joined(1, lengths(x)), nonnegative(sources)))


@lowering("CumProd", "DFT", exact=True)
def branch_on_axis(node: Node) -> Outcome:
    """With an axis that is computed, an IF for each that it may be"""
    if (axes := _varying_axes(node)) is None:
        return NO_MATCH
    rank = node.input(0).rank
    chosen = op("Mod", scalar(axes), rank)

    def along(axis: int) -> Callable[[], Sequence[Value]]:
        return lambda: rebuild(node, *node.inputs[: _AXES[node.kind]], constant(axis, np.int64))

    def one_of(first: int, *others: int) -> Sequence[Value]:
        if not others:
            return along(first)()
        return branch(op("Equal", chosen, first), along(first), lambda: one_of(*others))

    if node.kind == "CumProd":
        return one_of(*range(rank))
    # The last axis holds the two parts of a number, and half a spectrum of one point stands for no signal.
    is_half = node.attr("inverse") and node.attr("onesided") and node.optional(1) is None
    possible = [axis for axis in range(rank - 1) if not (is_half and node.input(0).shape[axis] == 1)]
    return one_of(*possible) if possible else NO_MATCH
