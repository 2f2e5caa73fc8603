"""What convolutions and pools share: channels-last order, and TFLite's two kinds of padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphport.graph import Node, Permutation, Value
from graphport.ops import constant, op, rebuild, transpose
from graphport.ops.parameters import Window
from graphport.rewrite import Refused

Margins = list[tuple[int, int]]
_OF_A_UNIT_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}


def channels_last(x: Value) -> Value:
    return transpose(x, Permutation.channels_last(x.rank))


def channels_first(x: Value) -> Value:
    return transpose(x, Permutation.channels_first(x.rank))


def as_two_dimensional(node: Node, unsqueezed: int) -> list[Value]:
    """A one-dimensional convolution or pool, over an image of height 1. Its first `unsqueezed` inputs get that axis."""
    changes: dict[str, Any] = {}
    for name, first in _OF_A_UNIT_AXIS.items():
        if given := node.attr(name):
            changes[name] = (first, given[-1])
    if pads := node.attr("pads"):
        changes["pads"] = (0, pads[0], 0, pads[1])
    inputs = [op("Unsqueeze", value, [2]) for value in node.given[:unsqueezed]] + node.given[unsqueezed:]
    return [op("Squeeze", value, [2]) for value in rebuild(node, *inputs, **changes)]


def per_axis(pattern: str, values: Sequence[int]) -> dict[str, Any]:
    """Options such as `stride_h` and `stride_w`."""
    return {pattern.format(letter): n for letter, n in zip("dhw"[-len(values) :], values, strict=True)}


def margins_of(x: Value, slide: Window, *, ceil: bool = False) -> Margins:
    """The padding of each spatial axis with which whole windows alone give the operator's result."""
    pads, margins = slide.explicit_pads(x), []
    for axis, (size, span, stride) in enumerate(zip(x.shape[2:], slide.spans, slide.strides, strict=True)):
        before, after = pads[axis], pads[axis + len(slide.kernel)]
        if ceil:  # a partial window counts, unless it would start in the padding
            after = min(after + stride - 1, span - 1)
        if isinstance(size, int):
            if size + before + after < span:  # the standard gives no window, and ONNX Runtime may give one
                raise Refused(f"its window of {span} is longer than an axis of {size} with its padding")
            after = max(0, after - (size + before + after - span) % stride)
        margins.append((before, after))
    return margins


def builtin_padding(x: Value, slide: Window, *, ceil: bool = False) -> str | None:
    """The kind of padding that places the same windows at every size of `x`, if there is one."""
    slide.check_undisputed(x)
    if slide.auto_pad == "SAME_UPPER":
        return "SAME"
    valid = same = True
    axes = zip(x.shape[2:], slide.spans, slide.strides, margins_of(x, slide, ceil=ceil), strict=True)
    for known, span, stride, (before, after) in axes:
        for size in [known] if isinstance(known, int) else range(span, span + stride):
            count = (size + before + after - span) // stride + 1
            valid &= before == 0 and count == (size - span) // stride + 1
            same &= count == -(-size // stride) and before == max(0, (count - 1) * stride + span - size) // 2
    if same and set(slide.spans) == {1}:  # as VALID, XNNPACK runs ResNet-50's 1x1 convolutions more slowly
        return "SAME"
    return "VALID" if valid else "SAME" if same else None


def padded(x: Value, margins: Margins, fill: float = 0) -> Value:
    """A channels-first tensor with margins around its spatial axes."""
    if not any(map(any, margins)):
        return x
    before, after = zip(*margins, strict=True)
    return op("Pad", x, [0, 0, *before, 0, 0, *after], constant(np.array(fill, x.dtype)))
