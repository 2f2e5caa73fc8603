"""Which axis of a tensor holds the channels, as far as its annotation or the layers before it tell."""

import re

from graphport.graph import Node, Value
from graphport.ops import traits
from graphport.ops.parameters import permutation
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import LAYOUT
from graphport.ops.qonnx.thresholds import channel_axis

CHANNELS_FIRST = traits.kinds("""
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool MaxPool
    SpaceToDepth""")
CHANNELS_LAST = frozenset((*kinds.STANDARD_OF, kinds.IM2COL, kinds.XNOR_MATMUL, "MatMul", "Gemm"))
#: Each axis of their result means what it does in their data.
AXIS_KEEPERS = {
    *traits.ELEMENTWISE,
    *traits.SOFTMAXES,
    *traits.kinds("Concat LayerNormalization Pad Resize Slice Split"),
    *kinds.QUANTIZERS,
    kinds.MULTI_THRESHOLD,
    kinds.DEBUG_MARKER,
}
#: How far up a layer is looked for.
MAX_DISTANCE = 32


def letters(value: Value) -> list[str] | None:
    """The layout annotation, which is a printed list of one letter for each axis."""
    found = re.findall(r"'(\w+)'", value.notes.get(LAYOUT, ""))
    return found if found and value.facts.shape is not None and len(found) == value.rank else None


def data_input(node: Node) -> Value | None:
    """The operand that gives the result its axes."""
    rank = node.output.rank
    return next((v for v in node.given if v.constant is None and len(v.facts.shape or ()) == rank), None)


def own_channel_axis(node: Node) -> int | None:
    if node.kind == kinds.QUANT_AVG_POOL:
        return 3 if node.attr("data_layout") == "NHWC" else 1
    if node.kind == kinds.MULTI_THRESHOLD and node.input(1).shape[0] != 1:
        return channel_axis(node)
    if node.kind in CHANNELS_FIRST:
        return 1
    return node.output.rank - 1 if node.kind in CHANNELS_LAST else None


def known_channel_axis(value: Value) -> int | None:
    axes = list(range(value.rank))  # for each axis of the tensor at hand, the axis of `value` that it becomes
    for _ in range(MAX_DISTANCE):
        node, named = value.node, letters(value)
        if node and (own := own_channel_axis(node)) is not None:
            return axes[own]
        if node and node.kind == "Transpose":
            axes, value = list(permutation(node).inverse.apply(axes)), node.input(0)
        elif node and node.kind in AXIS_KEEPERS and (data := data_input(node)):
            value = data
        else:
            return axes[named.index("C")] if named and "C" in named else None
    return None


def usual_channel_axis(value: Value) -> int:
    """Where nothing tells, QONNX's default."""
    return known_channel_axis(value) or (2 if value.rank == 3 else 1)
