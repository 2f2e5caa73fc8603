"""Thresholds take in an activation that dips below 0 before it rises: SiLU, HardSwish, GELU or Mish.

Such an f reaches a threshold t above 0 from one x on, and one at or below its minimum everywhere. That is the usual
MultiThreshold. A threshold inside the dip is met twice: f(x) >= t holds until f falls below t, and again once it
has risen. So the count is that of the rising crossings passed, less that of the falling ones, plus a constant.
"""

from dataclasses import replace

import numpy as np

from graphport.graph import Array, Node
from graphport.ops import op
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.ranges import range_of
from graphport.ops.qonnx.thresholds import Thresholds
from graphport.rewrite import NO_MATCH, Decline, Outcome, Refused, rule
from graphport.targets.qonnx.boundaries import LARGEST, first_reaching
from graphport.targets.qonnx.gated import Gated, gated_at
from graphport.targets.qonnx.linear import scaled, shifted

#: As a share of the dip's depth: so near to 0, a smooth gate's tail is a runtime's own rounding error.
TAIL = 1e-4
#: In distances of the minimum from 0: further out, every activation is nearer to 0 than `TAIL`.
FAR = 32


def _crossings(activation: Gated, table: Array) -> tuple[Array, Array]:
    """For each threshold, the least x from which it is reached for good, and the least at which it is not reached.

    The second is the lowest float32 for a threshold that no x short of the minimum reaches.
    """
    bottom = np.float32(activation.bottom)
    least = activation(np.asarray(bottom))
    rising = first_reaching(lambda x: activation(np.maximum(x, bottom)), table)
    rising = np.where(np.abs(table) == LARGEST, table, rising)
    falling = np.full(table.shape, -LARGEST, np.float32)
    in_dip = (least < table) & (table <= 0)
    below = np.nextafter(-table[in_dip], np.float32(np.inf))  # f < t is -f >= this
    falling[in_dip] = first_reaching(lambda x: -activation(np.clip(x, FAR * bottom, bottom)), below)
    lowest = _lowest_input(activation)
    if lowest < bottom and not activation.reaches_zero and (in_dip & (table > TAIL * least)).any():
        raise Refused(
            "a threshold lies at 0, which the activation meets again wherever a runtime rounds its tail to 0"
        )
    is_behind = (falling <= lowest) | (bottom <= lowest)
    return rising, np.where(is_behind, np.float32(-LARGEST), falling)


def _lowest_input(activation: Gated) -> float:
    given = range_of(activation.x)
    return given.widened().low if given.bounded else given.low


def _tables(node: Node) -> tuple[Thresholds, Array] | None:
    """The thresholds for the rising side, and those columns for the falling side that some channel needs."""
    activation, steps = gated_at(node.input(0)), Thresholds.of(node)
    if activation is None or steps.table.dtype != np.float32 or np.isnan(steps.table).any():
        return None
    rising, falling = (np.sort(table, axis=1) for table in _crossings(activation, steps.table))
    return replace(steps, x=activation.x, table=rising), falling[:, (falling > -LARGEST).any(axis=0)]


@rule(kinds.MULTI_THRESHOLD, exact=False, checks_cost=False)
def absorb_gated_activation_into_thresholds(node: Node) -> Outcome:
    """MultiThreshold(f(x), t) = MultiThreshold(x, where f rises to t), for SiLU, HardSwish, GELU and Mish"""
    if (tables := _tables(node)) is None:
        return NO_MATCH
    rising, falling = tables
    if count := falling.shape[1]:
        return Decline(f"it falls through {count} of the thresholds behind it before it rises")
    return rising.build()


@rule(kinds.MULTI_THRESHOLD, exact=False, checks_cost=False)
def split_thresholds_at_dip(node: Node) -> Outcome:
    """MultiThreshold(f(x), t) = MultiThreshold(x, where f rises to t) - MultiThreshold(x, where f falls below t)"""
    if (tables := _tables(node)) is None or not tables[1].size:
        return NO_MATCH
    rising, table = tables
    falling = replace(rising, table=table, scale=1, bias=-table.shape[1]).build()
    if rising.scale == 1 and rising.levels.integer:
        return op("Sub", rising.build(), falling)
    count = op("Sub", replace(rising, scale=1, bias=0).build(), falling)
    return shifted(scaled(count, rising.scale), rising.bias)
