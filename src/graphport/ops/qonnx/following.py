"""How QONNX's operators follow a change of layout. Those that are not here run only as they are written."""

from graphport.graph import Node, Permutation
from graphport.ops.layout import OUTPUT, Axes, Order, Pinned, Spelling, Target, elementwise, follows
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.thresholds import channel_axis, layout_name

follows(*kinds.QUANTIZERS)(elementwise)


@follows(kinds.MULTI_THRESHOLD)
def multi_threshold(node: Node, target: Target) -> Axes:
    axes, channel = range(node.output.rank), channel_axis(node)

    def adapt(order: Order) -> Spelling | None:
        place = order.place(channel)
        is_usual = place == channel or (place > 0 and place in (1, len(order) - 1))  # FINN knows no other
        if not is_usual or len(order) < 2:
            return None
        return Spelling({"data_layout": layout_name(len(order), place)})

    tie = [(0, channel), (1, 0), (OUTPUT, channel)]
    return Axes([axes, None], [axes], adapt, carried=set(axes) - {channel}, ties=[tie], any_rank=True)


@follows(kinds.QUANT_AVG_POOL)
def quant_avg_pool(node: Node, target: Target) -> Axes:
    written = node.attr("data_layout", "NCHW")

    def adapt(order: Order) -> Spelling | None:
        wanted = "".join(Permutation(order).apply(written))
        return Spelling({"data_layout": wanted}) if wanted in ("NCHW", "NHWC") else None

    return Axes([range(4)], [range(4)], adapt, carried=[written.index("C")])


@follows(*kinds.STANDARD_OF)
def channels_last(node: Node, target: Target) -> Pinned:
    """Only the order of the channels is free."""
    reads, writes = [(0, -1)], [(OUTPUT, -1)]
    if node.kind != kinds.LAST_CONV:
        return Pinned([[*reads, *writes, *((index, 0) for index in range(1, len(node.inputs)))]])
    return Pinned([[*reads, (1, -1)], [*writes, (1, 0), (2, 0)]] if node.attr("group", 1) == 1 else [])
