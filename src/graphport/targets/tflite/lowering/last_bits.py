"""Roots and means that are right to the last bit, where a Floor, a Cast or a comparison reads them.

XNNPACK approximates a root, and takes a mean by multiplying with a reciprocal. So the root of 196 or the mean of 41
ones may come out just below the integer.
"""

import math

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, op
from graphport.ops.matching import scalar_of
from graphport.ops.parameters import reduced_axes
from graphport.ops.ranges.origins import Noise, origin_of
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.builtins import builtin


@graph_pass(exact=False, required=True)
def round_correctly_before_steps(editor: Editor) -> None:
    """Ahead of a step, a root is POW and a mean is a sum and DIV, since XNNPACK only approximates them"""
    for node in editor.nodes():
        form = _FORMS.get(node.kind)
        if form and node.output in editor.sensitivity.steps and origin_of(node.output).noise == Noise.NONE:
            editor.replace({node.output: form(node) or node.output})


def _root(node: Node) -> Value | None:
    if node.kind == "Pow" and scalar_of(node.input(1)) != 0.5:
        return None
    half = node.optional(1) or constant(0.5, np.float32)
    return builtin("POW", node.input(0), cast(half, np.float32), facts=node.output.facts.without_contents())


def _mean(node: Node) -> Value | None:
    x, axes = node.input(0), reduced_axes(node)
    count = math.prod(x.shape[axis] for axis in axes)
    if not isinstance(count, int):
        divisor = cast(op("ReduceProd", op("Gather", op("Shape", x), axes), keepdims=0), np.float32)
    elif count.bit_count() > 1:
        divisor = constant(count, np.float32)
    else:
        return None
    return op("Div", op("ReduceSum", x, axes, keepdims=node.attr("keepdims")), divisor)


def _pool(node: Node) -> Value | None:
    x, window = node.input(0), (node.attr("filter_height"), node.attr("filter_width"))
    options = {name: node.attr(name) for name in ("padding", "stride_h", "stride_w")}
    ones, zeros = (
        constant(np.ones((1, *window, x.size(3)), np.float32)),
        constant(np.zeros(x.size(3), np.float32)),
    )

    def summed(terms: Value) -> Value:
        return builtin("DEPTHWISE_CONV_2D", terms, ones, zeros, depth_multiplier=1, **options)

    if options["padding"] == "SAME":  # the padding does not count
        return op("Div", summed(x), summed(op("Expand", np.float32(1), op("Shape", x))))
    return op("Div", summed(x), math.prod(window)) if math.prod(window).bit_count() > 1 else None


_FORMS = {"Pow": _root, "ReduceMean": _mean, "Sqrt": _root, "tflite.AVERAGE_POOL_2D": _pool}
