"""The shapes of QONNX's operators. No schema checks these nodes, so a malformed one is refused here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphport.errors import InputError
from graphport.graph import Facts, Node
from graphport.ops import op, traits
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.staircase import ROUNDINGS, rounding_mode
from graphport.ops.qonnx.thresholds import channel_axis
from graphport.ops.qonnx.windows import channels_first_form, im2col_window, window_means
from graphport.ops.shapes.layers import slid
from graphport.ops.shapes.registry import broadcast_shapes, infers, like


def _quantizer(node: Node) -> Facts:
    if rounding_mode(node) not in ROUNDINGS:
        raise InputError(
            f"{_label(node)} has the rounding_mode {node.attr('rounding_mode')!r}, "
            f"which is none of {', '.join(ROUNDINGS)}"
        )
    return like(node.input(0), broadcast_shapes(*(value.shape for value in node.given)))


def _multi_threshold(node: Node) -> Facts:
    x, table, axis = node.input(0), node.input(1), channel_axis(node)
    if table.rank != 2 or table.shape[1] == 0:
        raise InputError(
            f"{_label(node)} needs thresholds of shape [channels, steps], not {list(table.shape)}"
        )
    rows = table.shape[0]
    if axis >= x.rank or (rows != 1 and x.is_static and table.is_static and rows != x.shape[axis]):
        raise InputError(
            f"{_label(node)} has {rows} rows of thresholds for axis {axis} of a tensor of shape "
            f"{list(x.shape)}. Its data_layout must say where the channels are"
        )
    return like(x, x.shape)


def _im2col(node: Node) -> Facts:
    slide = im2col_window(node)
    batch, height, width, channels = node.input(0).shape
    patch = slide.kernel[0] * slide.kernel[1] * channels
    return like(node.input(0), (batch, *slid([height, width], slide), patch))


def _channels_last(node: Node) -> Facts:
    return channels_first_form(node).facts


class Signature(NamedTuple):
    infer: Callable[[Node], Facts]
    input_counts: tuple[int, ...]
    required: tuple[str, ...] = ()


SIGNATURES = {
    kinds.QUANT: Signature(_quantizer, (4,), ("signed", "narrow")),
    kinds.INT_QUANT: Signature(_quantizer, (4,), ("signed", "narrow")),
    kinds.BIPOLAR_QUANT: Signature(_quantizer, (2,)),
    kinds.TRUNC: Signature(_quantizer, (5, 6)),
    kinds.FLOAT_QUANT: Signature(_quantizer, (6,)),
    kinds.MULTI_THRESHOLD: Signature(_multi_threshold, (2,)),
    kinds.XNOR_MATMUL: Signature(lambda node: op("MatMul", *node.inputs).facts, (2,)),
    kinds.IM2COL: Signature(_im2col, (1,), ("kernel_size", "stride")),
    kinds.QUANT_AVG_POOL: Signature(
        lambda node: window_means(node).facts, (1,), ("kernel", "stride", "ibits", "obits")
    ),
    kinds.DEBUG_MARKER: Signature(lambda node: node.input(0).facts, (1,)),
    kinds.MAX_POOL_NHWC: Signature(_channels_last, (1,), ("kernel_shape",)),
    kinds.LAST_MAX_POOL: Signature(_channels_last, (1,), ("kernel_shape",)),
    kinds.LAST_CONV: Signature(_channels_last, (2, 3)),
    kinds.LAST_BATCH_NORM: Signature(_channels_last, (5,)),
}


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 < value < 2**16


def _are_sizes(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(size, int) and size >= 0 for size in value)


#: What an attribute must look like, whichever operator has it.
_WELL_FORMED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("kernel", "ibits", "obits", "group"), _is_count),
    **dict.fromkeys(
        ("kernel_size", "kernel_shape", "strides", "dilations", "pads", "pad_amount"), _are_sizes
    ),
    **dict.fromkeys(("out_scale", "out_bias", "pad_value"), lambda value: isinstance(value, int | float)),
    **dict.fromkeys(("signed", "narrow"), lambda value: value in (0, 1)),
}


@infers(*SIGNATURES)
def qonnx_operator(node: Node) -> Facts:
    signature = SIGNATURES[node.kind]
    if len(node.given) != len(node.inputs) or len(node.inputs) not in signature.input_counts:
        wanted = " or ".join(map(str, signature.input_counts))
        raise InputError(f"{_label(node)} has {len(node.given)} inputs, and needs {wanted}")
    checks = _WELL_FORMED | {"stride": _are_sizes if node.kind == kinds.IM2COL else _is_count}
    for name in (*signature.required, *node.attributes):
        if name not in node.attributes:
            raise InputError(f"{_label(node)} lacks the attribute {name!r}")
        if name in checks and not checks[name](node.attr(name)):
            raise InputError(
                f"{_label(node)} has the attribute {name}={node.attr(name)!r}, which is not valid"
            )
    if any(value.facts.shape is None for value in node.given):
        return Facts(node.input(0).facts.dtype)
    return signature.infer(node).without_contents()


def _label(node: Node) -> str:
    """A node has no name yet when it is inferred."""
    return f"the {node.op_type} of {node.given[0].label}" if node.given else f"a {node.op_type}"


traits.HEAVY.update((kinds.LAST_CONV, kinds.XNOR_MATMUL))
