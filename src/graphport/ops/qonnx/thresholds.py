"""MultiThreshold: `scale * count(x >= table[channel]) + bias`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import op
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import datatype_for
from graphport.ops.ranges import Range


def channel_axis(node: Node) -> int:
    """Without a layout, QONNX reads rank 3 as channels last and every other rank as channels first."""
    layout, rank = str(node.attr("data_layout", "")), node.input(0).rank
    if "C" in layout:
        return layout.index("C")
    return 2 if rank == 3 and not layout else 1


def layout_name(rank: int, channel: int) -> str:
    """Such as NCHW or NWC."""
    others = "N" + "DHW".rjust(rank, "X")[-(rank - 2) :] if rank > 2 else "N"
    return others[:channel] + "C" + others[channel:]


def levels(steps: int, scale: float, bias: float) -> Range:
    low, high = sorted((bias, bias + scale * steps))
    integer = float(scale).is_integer() and float(bias).is_integer()
    return Range(low, high, integer, bipolar=(steps, low, high) == (1, -1, 1))


def subtracted(node: Node) -> tuple[Node, Node] | None:
    """The operands of a Sub of two MultiThresholds on one tensor. Together they are one quantizer that dips."""
    if node.kind != "Sub":
        return None
    first, second = (value.made_by(kinds.MULTI_THRESHOLD) for value in node.given)
    return (first, second) if first and second and first.input(0) is second.input(0) else None


def difference_range(first: Thresholds, second: Thresholds) -> Range:
    """The values of `first - second` on one tensor, from a walk along the thresholds of both."""
    rows = max(len(first.table), len(second.table))
    tables = [np.broadcast_to(steps.table, (rows, steps.table.shape[1])) for steps in (first, second)]
    merged = np.concatenate(tables, axis=1)
    order = np.argsort(merged, axis=1)
    totals = np.cumsum(np.where(order < tables[0].shape[1], first.scale, -second.scale), axis=1)
    places = np.take_along_axis(merged, order, axis=1)
    # Equal thresholds are passed together, so only the total behind the last of them occurs.
    is_last = np.pad(places[:, 1:] != places[:, :-1], [(0, 0), (0, 1)], constant_values=True)
    return Range.of(np.append(totals[is_last], 0) + first.bias - second.bias)._replace(bipolar=False)


@dataclass(frozen=True)
class Thresholds:
    """A MultiThreshold with a constant table, which has one row or one for each channel."""

    x: Value
    table: Array
    axis: int
    scale: float = 1.0
    bias: float = 0.0

    @staticmethod
    def of(node: Node) -> Thresholds:
        scale, bias = float(node.attr("out_scale", 1.0)), float(node.attr("out_bias", 0.0))
        return Thresholds(node.input(0), node.input(1).array, channel_axis(node), scale, bias)

    @property
    def levels(self) -> Range:
        return levels(self.table.shape[1], self.scale, self.bias)

    @property
    def attributes(self) -> dict[str, str | float | None]:
        counts = self.levels if self.levels.integer else levels(self.table.shape[1], 1, 0)
        return {
            "out_dtype": datatype_for(counts),
            "out_scale": float(self.scale),
            "out_bias": float(self.bias),
            "data_layout": layout_name(self.x.rank, self.axis),
        }

    def build(self) -> Value:
        return op(kinds.MULTI_THRESHOLD, self.x, np.ascontiguousarray(self.table), **self.attributes)
