"""Col2Im and MaxUnpool, which put the elements of windows back into an image."""

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, op, transpose
from graphport.ops.lengths import element, joined, length, lengths, positions, reshaped, zeros
from graphport.ops.parameters import window
from graphport.rewrite import Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import cropped, int32
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative


@lowering("Col2Im")
def lower_col2im(node: Node) -> Outcome:
    """SCATTER_ND, which adds the patches into the padded image"""
    x, image, block = node.given
    rank = image.size(0)
    pads = node.attr("pads") or (0,) * 2 * rank
    strides, dilations = (node.attr(name) or (1,) * rank for name in ("strides", "dilations"))
    padded = op("Add", image, np.add(pads[:rank], pads[rank:]))
    # The number of a pixel is that of its patch's first pixel, plus that of its place in a patch.
    in_patch = firsts = constant([0], np.int64)
    for axis in range(rank):
        size, taps = element(padded, axis), element(block, axis)
        room = op("Sub", size, op("Mul", op("Sub", taps, 1), dilations[axis]))
        in_patch = _with_axis(in_patch, size, taps, dilations[axis])
        firsts = _with_axis(
            firsts, size, op("Div", op("Add", room, strides[axis] - 1), strides[axis]), strides[axis]
        )
    pixels = op("Reshape", op("Add", op("Unsqueeze", in_patch, [1]), firsts), [-1, 1])
    area = op("ReduceProd", block)
    channels = op("Div", length(x, 1), area)
    planes = op("Mul", length(x, 0), channels)
    updates = transpose(reshaped(x, planes, op("Mul", area, length(x, 2))), [1, 0])
    shape = joined(op("ReduceProd", padded), planes)
    sums = builtin(
        "SCATTER_ND", int32(pixels), updates, int32(shape), facts=zeros(shape, x).facts.without_contents()
    )
    y = reshaped(transpose(sums, [1, 0]), length(x, 0), channels, padded)
    return cropped(y, list(zip(pads[:rank], pads[rank:], strict=True)))


def _with_axis(numbers: Value, size: Value, count: Value, step: int) -> Value:
    """Numbers of pixels, in an image with one more axis of this size, at `count` places along that axis."""
    rows = op("Unsqueeze", op("Mul", numbers, size), [1])
    return op("Reshape", op("Add", rows, op("Mul", positions(count), step)), [-1])


@lowering("MaxUnpool")
def lower_max_unpool(node: Node) -> Outcome:
    """As ScatterND into zeros"""
    x, indices, shape = node.input(0), node.input(1), node.optional(2)
    if shape is None:
        slide, rank = window(node), x.rank - 2
        more = np.subtract(slide.kernel, slide.strides) - slide.pads[:rank] - slide.pads[rank:]
        shape = joined(lengths(x, 0, 2), op("Add", op("Mul", lengths(x, 2), list(slide.strides)), more))
    places, values = nonnegative(op("Reshape", indices, [-1, 1])), op("Reshape", x, [-1])
    return reshaped(op("ScatterND", zeros(op("ReduceProd", shape), x), places, values), shape)
