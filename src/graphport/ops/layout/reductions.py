"""Operators that combine the elements along some axes: reductions, scans and normalizations."""

from graphport.graph import Node
from graphport.ops.layout.broadcasting import aligned
from graphport.ops.layout.followers import Spelling
from graphport.ops.layout.indexing import listed_axes
from graphport.ops.layout.labels import Axes, Order
from graphport.ops.layout.layouts import UNIT
from graphport.ops.layout.registry import follows
from graphport.ops.layout.targets import Target
from graphport.ops.traits import REDUCTIONS, SOFTMAXES

_EXTREMES = ("ReduceMax", "ReduceMin")
#: Before this opset a Softmax over another axis than the last has to be written with Transposes.
_SOFTMAX_ON_ANY_AXIS = 13


@follows(*REDUCTIONS)
def reduction(node: Node, target: Target) -> Axes | None:
    axes = range(node.input(0).rank)
    listed = listed_axes(node, 1, len(axes)) if axes else None
    if not listed and node.attr("noop_with_empty_axes"):
        return None
    kept = [axis for axis in axes if listed and axis not in listed]
    rounds = node.kind not in _EXTREMES and node.output.dtype.kind not in "iu"

    def respell(order: Order) -> Spelling:
        places = order.places(listed or axes)
        places.sort()
        return Spelling(inputs={1: places} if listed else {}, rounds=rounds)

    # The order of the entries along a reduced axis does not matter either.
    return Axes([axes], [axes if node.attr("keepdims") else kept], respell, axes, any_rank=bool(listed))


@follows("ArgMax", "ArgMin")
def extreme_index(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)
    axis = node.attr("axis") % len(axes)
    kept = [label for label in axes if label != axis]
    result = axes if node.attr("keepdims") else kept
    return Axes([axes], [result], lambda order: Spelling({"axis": order.place(axis)}), kept, any_rank=True)


@follows(*SOFTMAXES, "LpNormalization", "TopK")
def along_one_axis(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)
    axis = node.attr("axis") % len(axes)
    last_only = node.kind in target.last_axis_only or (
        node.kind in SOFTMAXES and target.opset < _SOFTMAX_ON_ANY_AXIS
    )
    selects = node.kind in ("Hardmax", "TopK")

    def respell(order: Order) -> Spelling | None:
        if last_only and order.place(axis) != len(order) - 1:
            return None
        return Spelling({"axis": order.place(axis)}, rounds=not selects)

    carried = [label for label in axes if label != axis or not selects]
    return Axes([axes], [axes, axes], respell, carried, any_rank=True)


@follows("CumSum", "CumProd")
def cumulative(node: Node, target: Target) -> Axes:
    axes, given = range(node.input(0).rank), node.input(1).array
    axis = int(given.item()) % len(axes)

    def respell(order: Order) -> Spelling:
        return Spelling(inputs={1: order.places([axis]).astype(given.dtype).reshape(given.shape)})

    return Axes([axes], [axes], respell, set(axes) - {axis}, any_rank=True)


@follows("MeanVarianceNormalization")
def mean_variance(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)
    listed = [axis % len(axes) for axis in node.attr("axes")]
    return Axes(
        [axes], [axes], lambda order: Spelling({"axes": tuple(map(order.place, listed))}, rounds=True)
    )


@follows("LayerNormalization", "RMSNormalization")
def trailing_normalization(node: Node, target: Target) -> Axes:
    """The normalized axes have to stay at the end."""
    axes = range(node.input(0).rank)
    axis = node.attr("axis") % len(axes)

    def respell(order: Order) -> Spelling | None:
        start = int(order.places(axes[axis:]).min())
        if any(label == UNIT or label < axis for label in order[start:]):
            return None
        return Spelling({"axis": start - len(order)}, rounds=order[start:] != tuple(axes[axis:]))

    return Axes(aligned(node.inputs, len(axes)), [axes] * 3, respell, axes, any_rank=True, broadcasts=True)
