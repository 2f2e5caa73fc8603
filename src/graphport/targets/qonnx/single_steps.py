"""Steps that only `graphport.finn` offers, for build scripts that arrange a graph by hand.

`--streamline` has no need of them: there the layout solver places the Transposes, and each rule copies at a fork
what it needs.
"""

from dataclasses import replace

import numpy as np

from graphport.graph import Node, Permutation, Value
from graphport.ops import constant, op, rebuild, reshape, transpose
from graphport.ops.matching import in_rank
from graphport.ops.parameters import axis_of, permutation
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import DATATYPE
from graphport.ops.qonnx.thresholds import Thresholds
from graphport.ops.ranges.bounds import only_copies
from graphport.rewrite import NO_MATCH, Editor, Outcome, graph_pass, rule, steps
from graphport.targets.qonnx.linear import LINEAR, Linear, compact, scaled, signs


@graph_pass(exact=True, checks_cost=False)
def copy_past_fork(editor: Editor) -> None:
    """An operator with one computed input and several readers = one copy for each reader"""
    for node in reversed(editor.nodes()):
        is_simple = len(node.outputs) == 1 and sum(value.constant is None for value in node.given) == 1
        if not (is_simple and editor.is_live(node)) or node.subgraphs:
            continue
        readers = [reader for reader in editor.readers(node.output) if not reader.subgraphs]
        is_read_otherwise = any(reader not in readers for reader, _ in editor.uses(node.output))
        for reader in readers if is_read_otherwise else readers[1:]:
            copy = rebuild(node)[0]
            copy.notes = node.output.notes
            inputs = (copy if value is node.output else value for value in reader.inputs)
            editor.replace(dict(zip(reader.outputs, rebuild(reader, *inputs), strict=True)))


@rule("Mul", exact=True, checks_cost=False)
def split_sign_from_factor(node: Node) -> Outcome:
    """x * a = (x * sign(a)) * abs(a)"""
    linear = Linear.of(node)
    if not linear or (linear.constant >= 0).all() or (np.abs(linear.constant) == 1).all():
        return NO_MATCH
    sign = constant(signs(linear.constant))
    sign.notes = {DATATYPE: "BIPOLAR"}
    return scaled(op("Mul", linear.x, sign), np.abs(linear.constant))


@rule(*LINEAR, "Concat", "Split", "Resize", kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def move_transpose_down(node: Node) -> Outcome:
    """f(Transpose(x), Transpose(y)) = Transpose(f(x, y)), with f's axis or constants permuted"""
    data = node.given if node.kind in (*LINEAR, "Concat") else node.given[:1]
    turns = [value.made_by("Transpose") for value in data if value.constant is None]
    orders = {permutation(turn) if turn else None for turn in turns}
    order = orders.pop() if len(orders) == 1 else None
    if order is None or len(order) != node.output.rank:
        return NO_MATCH
    inputs = [_before(value, order) for value in data]
    if node.kind == kinds.MULTI_THRESHOLD:
        steps = Thresholds.of(node)
        return transpose(replace(steps, x=inputs[0], axis=order[steps.axis]).build(), order)
    if node.kind == "Resize":
        resized = None if order == Permutation.channels_last(4) else _resized(node, inputs[0], order.inverse)
        return NO_MATCH if resized is None else transpose(resized, order)
    axis = None if node.kind in LINEAR else order[axis_of(node)]
    return [transpose(value, order) for value in rebuild(node, *inputs, *node.inputs[len(data) :], axis=axis)]


def _before(value: Value, order: Permutation) -> Value:
    if value.constant is None:
        assert value.node is not None
        return value.node.input(0)
    aligned = value.array.reshape(in_rank(value.array.shape, len(order)))
    return constant(aligned.transpose(order.inverse)) if value.rank else value


@rule("Transpose", exact=True, checks_cost=False)
def make_resize_nhwc(node: Node) -> Outcome:
    """Transpose(Resize(x)) = Resize(Transpose(x)), where the Transpose puts the channels last"""
    resize, order = node.input(0).made_by("Resize"), permutation(node)
    if not resize or order != Permutation.channels_last(4):
        return NO_MATCH
    return _resized(resize, transpose(resize.input(0), order), order) or NO_MATCH


def _resized(node: Node, x: Value, order: Permutation) -> Value | None:
    """A nearest Resize of its input with the axes in this order."""
    if not only_copies(node) or node.attr("axes"):
        return None
    return rebuild(node, x, None, *(value and value.array[list(order)] for value in node.inputs[2:]))[0]


@rule("Flatten", "Reshape", exact=True, checks_cost=False)
def absorb_transpose_into_reshape(node: Node) -> Outcome:
    """Reshape(Transpose(x)) = Reshape(x), where the Transpose only moves axes of size 1"""
    turn = node.input(0).made_by("Transpose")
    moved = [axis for axis in permutation(turn) if turn.input(0).shape[axis] != 1] if turn else []
    return reshape(turn.input(0), node.output.shape) if turn and moved == sorted(moved) else NO_MATCH


@rule("MatMul", "Mul", "Add", "TopK", exact=True, checks_cost=False)
def move_flatten_down(node: Node) -> Outcome:
    """f(Flatten(x)) = Flatten(f(x)), for an x of shape [N, 1, 1, C] and an f that works along C"""
    flatten, other = node.input(0).made_by("Flatten", "Reshape"), node.input(1).array
    if not flatten or node.input(0).rank != 2 or other.ndim > 2 or node.output.rank != 2:
        return NO_MATCH
    x, (batch, channels) = flatten.input(0), node.input(0).shape
    if node.kind in LINEAR:
        other = compact(other, 2)
    mixes_rows = axis_of(node) == 0 if node.kind == "TopK" else node.kind in LINEAR and len(other) > 1
    if x.shape != (batch, 1, 1, channels) or mixes_rows or node.output.shape[0] != batch:
        return NO_MATCH
    results = rebuild(node, x, other, axis=3 if node.kind == "TopK" else None)
    return [op("Flatten", value) for value in results]


#: No conversion runs them: each class of `graphport.finn` makes a stage of a few.
STEPS = steps(
    copy_past_fork,
    split_sign_from_factor,
    move_transpose_down,
    make_resize_nhwc,
    absorb_transpose_into_reshape,
    move_flatten_down,
)
