"""The QONNX operators that slide a window, or that are standard ones with their channels last."""

from collections.abc import Mapping
from typing import Any

from graphport.graph import Node, Permutation, Value
from graphport.ops import op, transpose
from graphport.ops.parameters import Window
from graphport.ops.qonnx import kinds


def im2col_window(node: Node) -> Window:
    pads, dilations = node.attr("pad_amount", (0, 0, 0, 0)), node.attr("dilations", (1, 1))
    return Window(node.attr("kernel_size"), node.attr("stride"), dilations, pads, "NOTSET")


def pool_shift(node: Node) -> int:
    """How many low bits QuantAvgPool2d drops from a window's sum."""
    return max(0, sum_bits(node.attr("ibits"), node.attr("kernel")) - int(node.attr("obits")))


def sum_bits(input_bits: int, kernel: int) -> int:
    return (((1 << input_bits) - 1) * kernel**2).bit_length()


def window_means(node: Node) -> Value:
    """The AveragePool inside a QuantAvgPool2d, in that node's layout."""
    is_last = node.attr("data_layout") == "NHWC"
    order = Permutation.channels_first(4) if is_last else Permutation.identity(4)
    kernel, strides = [node.attr("kernel")] * 2, [node.attr("stride")] * 2
    means = op("AveragePool", transpose(node.input(0), order), kernel_shape=kernel, strides=strides)
    return transpose(means, order.inverse)


def channels_first_form(node: Node) -> Value:
    """A channels-last operator as the standard one between Transposes."""
    order = Permutation.channels_first(node.input(0).rank)
    return between_transposes(node, kinds.STANDARD_OF[node.kind], order, node.attributes)


def between_transposes(node: Node, kind: str, order: Permutation, attributes: Mapping[str, Any]) -> Value:
    """What `node` gives, by an operator that has its data, and a convolution's weights, in another `order`."""
    turned = 2 if node.op_type == "Conv" else 1
    inputs = [transpose(value, order) for value in node.given[:turned]] + node.given[turned:]
    return transpose(op(kind, *inputs, **attributes), order.inverse)
