"""Loops that take no step.

The forms that are fastest for a loop forget something then. A recurrent operator gives zeros for its initial
state, or ends ONNX Runtime's process, and a scan output has 0 for each size that is not a number.
"""

import numpy as np

from graphport.graph import Node, Size, Value, sizes
from graphport.graph.traversal import captures
from graphport.ops import cast, constant, op, rebuild
from graphport.ops.lengths import filled, joined, length, lengths, reshaped
from graphport.passes.recurrent.filling import collect_scan_outputs
from graphport.passes.recurrent.fusion import fuse_recurrent_loop
from graphport.passes.recurrent.loops import Loop, is_true
from graphport.passes.recurrent.pairing import INITIAL_H, RECURRENT, X
from graphport.rewrite import Editor, graph_pass

#: Marks a scan output that keeps its sizes when it is empty.
KEEPS_SIZES = "keeps_sizes"


def _may_be_ours(editor: Editor, maker: str) -> bool:
    """What an ONNX source has of its own stays as it is."""
    return editor.model.header is None or any(rewrite.rule == maker for rewrite in editor.journal.rewrites)


@graph_pass(exact=True, required=True)
def keep_state_without_steps(editor: Editor) -> None:
    """A GRU, LSTM or RNN that stands for a loop gives its initial state for an empty sequence"""
    for node in editor.nodes() if _may_be_ours(editor, fuse_recurrent_loop.__name__) else ():
        if node.kind in RECURRENT and not node.attr("layout") and _may_be_zero(_steps_of(node)):
            editor.replace(_guarded(node))


def _steps_of(node: Node) -> Size:
    shape = node.input(X).facts.shape
    return shape[0] if shape else sizes.unknown()


def _may_be_zero(size: Size) -> bool:
    return not sizes.is_nonnegative(size - 1)


def _guarded(node: Node) -> dict[Value, Value]:
    x, zero = node.input(X), constant(0, node.output.dtype)
    steps = length(x, 0)
    has_steps, (y, *finals) = cast(steps, bool), node.outputs
    if node.kind == "GRU":  # it gets a step of zeros, whose results are dropped
        filler = filled(joined(cast(op("Not", has_steps), np.int64), lengths(x, 1)), zero)
        y, *finals = rebuild(node, op("Concat", x, filler, axis=0), *node.inputs[1:])
        y = op("Slice", y, [0], steps)
    replacements = {node.output: y}
    for index, (old, new) in enumerate(zip(node.outputs[1:], finals, strict=True), INITIAL_H):
        if node.optional(index) or node.kind == "GRU":
            replacements[old] = op("Where", has_steps, new, node.optional(index) or zero)
    return replacements


@graph_pass(exact=True, required=True)
def keep_sizes_without_steps(editor: Editor) -> None:
    """A scan output that stands for a list keeps the sizes of its items when it is empty"""
    for node in editor.nodes() if _may_be_ours(editor, collect_scan_outputs.__name__) else ():
        for _, stack in Loop(node).scans if node.kind == "Loop" and _may_take_no_step(node) else ():
            if editor.device.rebuilds_loops:  # the new loop starts from the right shape
                stack.notes = {**stack.notes, KEEPS_SIZES: "yes"}
            elif (shape := item_shape(stack)) and not shape.is_stored:
                editor.replace({stack: reshaped(stack, op("Shape", stack, end=1), shape)})


def _may_take_no_step(node: Node) -> bool:
    limit, condition = node.optional(0), node.optional(1)
    is_limit_positive = limit is None or (limit.constant is not None and limit.constant.all())
    return not is_limit_positive or (condition is not None and not is_true(condition))


def item_shape(stack: Value) -> Value | None:
    """The shape of one result of a Loop, from the tensors that it reads, if these tell it."""
    loop = stack.node
    assert loop is not None
    outer = [*loop.given, *captures(loop.attr("body"))]
    known = {size: (x, axis) for x in outer for axis, size in enumerate(x.facts.shape or ())}
    wanted = stack.facts.shape
    if wanted is None or not all(isinstance(size, int) or size in known for size in wanted[1:]):
        return None
    return joined(*(size if isinstance(size, int) else length(*known[size]) for size in wanted[1:]))
