"""Operators that combine the elements along some axes: reductions, scans and normalizations."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphport.graph import Facts, Node, Value
from graphport.ops.layout.broadcasting import aligned
from graphport.ops.layout.followers import OUTPUT, Follower, LayoutPlan, Spelling
from graphport.ops.layout.labels import Axes, Labelled, Order
from graphport.ops.layout.layouts import UNIT, Layout, plain, shape_in, within
from graphport.ops.layout.registry import follows
from graphport.ops.layout.targets import Target
from graphport.ops.matching import fits_within
from graphport.ops.parameters import axis_of, reduced_axes
from graphport.ops.traits import REDUCTIONS, SOFTMAXES

_EXTREMES = ("ReduceMax", "ReduceMin")
#: Before this opset a Softmax over another axis than the last has to be written with Transposes.
_SOFTMAX_ON_ANY_AXIS = 13


@follows(*REDUCTIONS, regroups=True)
def reduction(node: Node, target: Target) -> Follower | None:
    reduced = reduced_axes(node)
    return _Reduction(node, reduced) if reduced else None


class _Reduction(Follower):
    """It renumbers its axes, and may take the other `keepdims` to give the layout that is asked for."""

    def __init__(self, node: Node, reduced: Sequence[int]) -> None:
        self._node, self._reduced = node, reduced
        self._written = self._labelled(node.attr("keepdims"), node.output)
        self.ties = self._written.ties
        axes = range(node.input(0).rank)
        self.regrouped = Axes([axes], [axes], self._keep_dims, carried=axes, reduced=reduced)

    def _keep_dims(self, order: Order) -> Spelling:
        return Spelling({"keepdims": 1}, {1: np.flatnonzero(np.isin(order, self._reduced)).astype(np.int64)})

    def _labelled(self, keepdims: int, result: Value) -> Labelled:
        node, axes = self._node, range(self._node.input(0).rank)
        rounds = node.kind not in _EXTREMES and node.output.dtype.kind not in "iu"

        def adapt(order: Order) -> Spelling:
            return Spelling({"keepdims": keepdims}, {1: np.sort(order.places(self._reduced))}, rounds=rounds)

        kept = [axis for axis in axes if keepdims or axis not in self._reduced]
        # The order of the entries along a reduced axis does not matter either.
        return Labelled(Axes([axes], [kept], adapt, carried=axes, any_rank=True), node.inputs, [result])

    def plans(self, port: int, layout: Layout, known: Sequence[LayoutPlan]) -> Iterator[LayoutPlan]:
        yield from self._written.plans(port, layout, known)
        if port != OUTPUT:
            return
        keepdims, shape = self._node.attr("keepdims"), self._node.output.shape
        if keepdims:
            view = [axis for place, axis in enumerate(plain(shape)) if place not in self._reduced]
        else:
            view = list(plain(shape))
            for place in self._reduced:
                view.insert(place, UNIT)
        other = self._labelled(1 - keepdims, Value(Facts(shape=shape_in(tuple(view), shape))))
        for plan in other.plans(port, within(tuple(view), layout), known):
            yield plan._replace(layouts=(*plan.layouts[:-1], layout))


@follows("ArgMax", "ArgMin")
def extreme_index(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)
    axis = axis_of(node)
    kept = [label for label in axes if label != axis]
    result = axes if node.attr("keepdims") else kept
    return Axes([axes], [result], lambda order: Spelling({"axis": order.place(axis)}), kept, any_rank=True)


@follows("LpNormalization", "TopK")
@follows(*SOFTMAXES, regroups=True)
def along_one_axis(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)
    axis = axis_of(node)
    last_only = node.kind in target.last_axis_only or (
        node.kind in SOFTMAXES and target.opset < _SOFTMAX_ON_ANY_AXIS
    )
    selects = node.kind in ("Hardmax", "TopK")

    def adapt(order: Order) -> Spelling | None:
        if last_only and order.place(axis) != len(order) - 1:
            return None
        return Spelling({"axis": order.place(axis)}, rounds=not selects)

    carried = [label for label in axes if label != axis or not selects]
    return Axes([axes], [axes, axes], adapt, carried, any_rank=True)


@follows("CumSum", "CumProd")
def cumulative(node: Node, target: Target) -> Axes:
    axes, given = range(node.input(0).rank), node.input(1).array
    axis = int(given.item()) % len(axes)

    def adapt(order: Order) -> Spelling:
        return Spelling(inputs={1: order.places([axis]).astype(given.dtype).reshape(given.shape)})

    return Axes([axes], [axes], adapt, set(axes) - {axis}, any_rank=True)


@follows("MeanVarianceNormalization")
def mean_variance(node: Node, target: Target) -> Axes:
    axes = range(node.input(0).rank)
    listed = [axis % len(axes) for axis in node.attr("axes")]
    return Axes(
        [axes], [axes], lambda order: Spelling({"axes": tuple(map(order.place, listed))}, rounds=True)
    )


@follows("LayerNormalization", "RMSNormalization", regroups=True)
def trailing_normalization(node: Node, target: Target) -> Axes | None:
    """The normalized axes have to stay at the end."""
    if not all(fits_within(value, node.input(0)) for value in node.given[1:]):
        return None  # ONNX Runtime also takes a flattened scale
    axes = range(node.input(0).rank)
    axis = axis_of(node)

    def adapt(order: Order) -> Spelling | None:
        start = int(order.places(axes[axis:]).min())
        if any(label == UNIT or label < axis for label in order[start:]):
            return None
        return Spelling({"axis": start - len(order)}, rounds=order[start:] != tuple(axes[axis:]))

    return Axes(aligned(node.inputs, len(axes)), [axes] * 3, adapt, axes, any_rank=True, broadcasts=True)
