"""A Pad becomes the padding of the convolution or pool after it, where that adds the same cells."""

import math

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import rebuild
from graphport.ops.parameters import padding, window
from graphport.passes.cleanup.logic import bounds_of
from graphport.passes.cleanup.parts import pad_value
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule


@rule("Conv", "AveragePool", "MaxPool", exact=False, ties=True)
def fuse_pad(node: Node) -> Outcome:
    """Conv(Pad(x)) = Conv(x) with padding; likewise AveragePool, and MaxPool if the filling cannot win"""
    pad = node.input(0).made_by("Pad")
    if pad is None or len(node.outputs) > 1 or pad.input(1).constant is None:
        return NO_MATCH
    x, amounts, slide = pad.input(0), np.array(padding(pad), np.int64), window(node)
    if amounts[:2].any() or (amounts < 0).any():
        return NO_MATCH
    own = slide.explicit_pads(pad.output)
    pads = (amounts[2:].T.ravel() + own).tolist()
    if not _is_neutral(pad_value(pad), node.kind, x):
        return Decline("the Pad adds other values than the operator's own padding")
    if node.kind == "Conv":
        return rebuild(node, x, *node.inputs[1:], pads=pads, auto_pad=None)
    if (
        node.attr("ceil_mode")
        or set(slide.dilations) != {1}
        or any(p >= k for p, k in zip(pads, slide.kernel * 2, strict=True))
    ):
        return Decline("a window could then lie wholly in the padding")
    if node.kind == "MaxPool":
        return rebuild(node, x, pads=pads, auto_pad=None)
    if any(own) and not node.attr("count_include_pad"):
        return Decline("the Pad's zeros count in the divisor, and the pool's own padding does not")
    return rebuild(node, x, pads=pads, auto_pad=None, count_include_pad=1)


def _is_neutral(filling: float | None, kind: str, x: Value) -> bool:
    if filling is None or kind != "MaxPool":
        return filling == 0
    bounds = x.node and bounds_of(x.node)
    lowest = (
        max(bounds[1] if bounds else -math.inf, float(np.finfo(x.dtype).min))
        if x.dtype.kind == "f"
        else -math.inf
    )
    return filling <= lowest
