"""Reductions over an axis whose size may turn out to be 0.

There, the XNNPACK of LiteRT 2.1 does not write the result, which keeps whatever its memory held.
"""

from contextlib import suppress

import numpy as np

from graphport.graph import Node, NotKnown, Size, Value, sizes
from graphport.ops import op, rebuild
from graphport.ops.parameters import reduced_axes
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.builtins import kinds

_SLIDING = kinds("AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D")


@graph_pass(exact=True, required=True)
def pad_sums_of_nothing(editor: Editor) -> None:
    """A sum over an axis that may be empty gets a zero to add"""
    for node, axes in reductions_of_nothing(editor, "ReduceSum").items():
        x = node.input(0)
        pads = [0] * x.rank + [int(axis in axes) for axis in range(x.rank)]
        editor.replace({node.output: rebuild(node, op("Pad", x, pads), *node.inputs[1:])[0]})


def reductions_of_nothing(editor: Editor, *wanted: str) -> dict[Node, list[int]]:
    """The reductions of these kinds whose result for no elements can show, each with the axes that may be empty."""
    nodes, found = editor.nodes(), {}
    # A convolution or a pool has at least one window.
    filled = {size for n in nodes if n.kind in _SLIDING for size in (n.output.facts.shape or ())[1:3]}
    for node in nodes:
        if node.kind not in wanted or node.output.facts.dtype != np.float32:
            continue
        with suppress(NotKnown):  # XNNPACK takes no reduction whose axes are computed
            lengths = {axis: node.input(0).shape[axis] for axis in reduced_axes(node)}
            axes = [
                axis
                for axis, size in lengths.items()
                if size not in filled
                and not sizes.is_nonnegative(size - 1)
                and _shows(editor, node.output, size)
            ]
            if axes:
                found[node] = axes
    return found


def _shows(editor: Editor, x: Value, size: Size) -> bool:
    """Whether it reaches an output through tensors that need not be empty when `size` is 0."""
    pending, seen = [x], set()
    while pending:
        x = pending.pop()
        if x in seen or any(sizes.exact_quotient(own, size) is not None for own in x.facts.shape or ()):
            continue
        seen.add(x)
        for reader, _ in editor.uses(x):
            if not isinstance(reader, Node):
                return True
            pending += reader.outputs
    return False
