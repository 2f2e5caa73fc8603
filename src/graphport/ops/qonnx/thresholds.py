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
