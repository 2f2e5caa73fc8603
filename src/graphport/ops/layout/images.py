"""Operators on (batch, channels, spatial axes). Batch and channels are pinned; spatial axes may move or go."""

import numpy as np

from graphport.graph import Node, Value, sizes
from graphport.ops.build import op
from graphport.ops.layout.followers import OUTPUT, Follower, Pinned, Spelling, Tie
from graphport.ops.layout.labels import Axes, Order
from graphport.ops.layout.layouts import UNIT
from graphport.ops.layout.registry import follows
from graphport.ops.layout.targets import Target
from graphport.ops.traits import kinds

BATCH, CHANNELS = 0, 1
#: Operators that show where the channels of their first input and output are.
CHANNELS_FIRST = kinds("""
    AveragePool BatchNormalization Conv ConvInteger ConvTranspose DeformConv DepthToSpace GlobalAveragePool
    GlobalLpPool GlobalMaxPool GridSample GroupNormalization InstanceNormalization LpPool LRN MaxPool MaxRoiPool
    MaxUnpool QLinearConv RoiAlign SpaceToDepth""")
_PER_SPATIAL_AXIS = ("dilations", "kernel_shape", "output_padding", "strides")
_BLOCK_CHANNELS, _BLOCK_ALIGNMENT = 16, 4
#: Multiplications below which the two nodes that a 1-D Conv saves outweigh any kernel.
_NOTICEABLE_WORK = 2**18
_GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def _is_image_order(order: Order) -> bool:
    return order[:2] == (BATCH, CHANNELS) and len(order) > 2 and UNIT not in order


@follows("Conv", "ConvTranspose", "AveragePool", "LpPool", "MaxPool")
def windowed(node: Node, target: Target) -> Axes | Follower | None:
    """An axis of size 1 that the window does not span can go: Unsqueeze, Conv, Squeeze is a 1-D Conv."""
    if len(node.outputs) > 1:  # MaxPool's indices count positions in the layout as written
        return None
    ties = _channel_ties(node)
    if not target.may_replace_operators or node.attr("output_shape"):
        return Pinned(ties)
    axes = range(node.input(0).rank)
    count = len(axes) - 2
    pads = node.attr("pads") or (0,) * 2 * count
    kernel = node.attr("kernel_shape") or (1,) * count

    def adapt(order: Order) -> Spelling | None:
        spatial = [label - 2 for label in order[2:]]
        dropped = set(range(count)) - set(spatial)
        if not _is_image_order(order) or any(kernel[axis] > 1 or any(pads[axis::count]) for axis in dropped):
            return None
        if len(spatial) == 1 < count and target.source_is_native and _has_blocked_kernel(node):
            return None
        places = dict.fromkeys(_PER_SPATIAL_AXIS, spatial) | {"pads": spatial + [a + count for a in spatial]}
        attributes = {
            name: tuple(node.attributes[name][place] for place in places[name])
            for name in places
            if node.attributes.get(name)
        }
        return Spelling(attributes, rounds=node.kind != "MaxPool")

    return Axes([axes, axes], [axes], adapt, ties=ties, any_rank=True)


def _has_blocked_kernel(node: Node) -> bool:
    """Whether ONNX Runtime runs this 2-D Conv in its blocked layout, a quarter quicker than the 1-D Conv."""
    if node.kind != "Conv":
        return False
    channels, weights = node.input(0).shape[CHANNELS], node.input(1).shape
    work = sizes.product([*weights, *node.output.shape[2:]])
    if not (isinstance(channels, int) and isinstance(work, int)) or sizes.product(weights[2:]) == 1:
        return False
    return channels >= _BLOCK_CHANNELS and channels % _BLOCK_ALIGNMENT == 0 and work >= _NOTICEABLE_WORK


def _channel_ties(node: Node) -> list[Tie]:
    """Which axes of the weights and the bias go with the channels."""
    reads, writes = [(0, CHANNELS)], [(OUTPUT, CHANNELS), (2, 0)]
    if not node.kind.startswith("Conv"):
        return [reads + writes]
    if node.attr("group") == 1:
        written = int(node.kind == "ConvTranspose")
        return [[*reads, (1, 1 - written)], [*writes, (1, written)]]
    if node.attr("group") == node.input(0).shape[CHANNELS] == node.output.shape[CHANNELS]:
        return [[*reads, *writes, (1, 0)]]
    return []


@follows(*_GLOBAL_POOLS)
def global_pool(node: Node, target: Target) -> Axes:
    """In any other layout it is a reduction."""
    axes = range(node.input(0).rank)
    rounds = node.kind != "GlobalMaxPool"

    def adapt(order: Order) -> Spelling | None:
        if _is_image_order(order):
            return Spelling(rounds=rounds)
        places = np.sort(order.places(label for label in order if label > CHANNELS))
        if not target.may_replace_operators or not len(places):
            return None
        return Spelling(
            build=lambda data: op(_GLOBAL_POOLS[node.kind], data, places), reluctant=True, rounds=rounds
        )

    return Axes([axes], [axes], adapt, carried=axes, any_rank=target.may_replace_operators)


@follows("GroupNormalization", "InstanceNormalization", "LRN")
def image_normalization(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)

    def adapt(order: Order) -> Spelling | None:
        return Spelling(rounds=True) if _is_image_order(order) else None

    return Axes([axes], [axes], adapt, any_rank=node.kind != "LRN" and target.may_replace_operators)


@follows("BatchNormalization")
def batch_normalization(node: Node, target: Target) -> Axes | None:
    """With its channels anywhere else it is a Mul and an Add."""
    axes = range(node.input(0).rank)
    if len(node.outputs) > 1 or node.attr("training_mode") or len(axes) < 2:
        return None
    dtype = node.output.dtype
    can_expand = target.may_replace_operators and dtype.itemsize >= 4  # folded factors can overflow float16
    can_expand &= all(value.constant is not None for value in node.given[1:])

    def adapt(order: Order) -> Spelling | None:
        place = order.place(CHANNELS)
        if place == CHANNELS:
            return Spelling()
        shape = [-1] + [1] * (len(order) - place - 1)

        def build(data: Value, *parameters: Value) -> Value:
            scale, bias, mean, variance = (
                value.array.astype(np.float64).reshape(shape) for value in parameters
            )
            factor = scale / np.sqrt(variance + node.attr("epsilon"))
            return op("Add", op("Mul", data, factor.astype(dtype)), (bias - mean * factor).astype(dtype))

        return Spelling(build=build, added_nodes=1, rounds=True) if can_expand else None

    tie = [(0, CHANNELS), (OUTPUT, CHANNELS), *((index, 0) for index in range(1, len(node.inputs)))]
    return Axes([axes], [axes], adapt, set(axes) - {CHANNELS}, [tie], any_rank=target.may_replace_operators)
