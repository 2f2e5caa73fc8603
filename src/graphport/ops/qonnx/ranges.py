"""The ranges of a QONNX model's float32 tensors, from its quantizers and annotations down.

The annotation of an input is the user's promise, and counts in full. Further in, an integer annotation that
nothing upstream proves still makes the tensor an integer, because QONNX's executor rounds it; but the
executor does not enforce its bounds, so they do not count.
"""

import numpy as np

from graphport.graph import Node, Value
from graphport.ops.qonnx import kinds, thresholds
from graphport.ops.qonnx.datatypes import promised
from graphport.ops.qonnx.staircase import Staircase, contents
from graphport.ops.qonnx.windows import pool_shift
from graphport.ops.ranges import Range, Ranges, bounds
from graphport.ops.ranges.interval import EXACT_INTEGERS

SELECTORS = bounds.SELECTORS | {kinds.MAX_POOL_NHWC, kinds.LAST_MAX_POOL, kinds.DEBUG_MARKER}


class _AnnotatedRanges(Ranges):
    def __init__(self) -> None:
        super().__init__()
        self.transfers = _TRANSFERS

    def of(self, value: Value) -> Range:
        return Range(integer=True) if self.is_rounded(value) else super().of(value)

    def is_rounded(self, value: Value) -> bool:
        return value.node is not None and promised(value) is not None and not super().of(value).integer

    def of_input(self, value: Value) -> Range:
        return promised(value) or Range()

    def of_outputs(self, node: Node) -> list[Range]:
        """FINN's datatypes describe what float32 holds, so tensors of other types get no bounds."""
        return [
            found if value.facts.dtype == np.float32 else Range(integer=found.integer)
            for value, found in zip(node.outputs, super().of_outputs(node), strict=True)
        ]

    def reconsider(self) -> None:
        """Forget what was proved about computed values: after edits upstream, more may be provable."""
        for value in [value for value in self._proved if value.node is not None]:
            del self._proved[value]


def _im2col(node: Node, ranges: Ranges) -> Range:
    x, filler = ranges.of(node.input(0)), Range.of(np.array(node.attr("pad_value", 0)))
    return x.union(filler) if any(node.attr("pad_amount", ())) else x


def _staircase(node: Node, _: Ranges) -> Range:
    stairs = Staircase.of(node)
    if not contents(stairs.scale).all():
        return Range()
    levels = reachable_levels(stairs).plus(Range.of(contents(stairs.out_zero)).negated())
    if not contents(stairs.out_zero).any():
        levels = levels._replace(bipolar=stairs.levels.bipolar)
    return levels.times(Range.of(contents(stairs.out_scale)))


def reachable_levels(stairs: Staircase) -> Range:
    """A quantizer's levels. Where it does not clip, its input bounds them."""
    x = range_of(stairs.x)
    if stairs.levels.bounded or not x.bounded:
        return stairs.levels
    bounds = [stairs.levels_of(np.array(bound, np.float32)) for bound in x.widened()[:2]]
    return Range.of(np.stack(bounds))


def _multi_threshold(node: Node, _: Ranges) -> Range:
    return thresholds.levels(node.input(1).size(1), node.attr("out_scale", 1), node.attr("out_bias", 0))


def _sub(node: Node, ranges: Ranges) -> Range:
    """Two counts on one tensor rise together, which intervals cannot see."""
    plain, pair = bounds.TRANSFERS["Sub"](node, ranges), thresholds.subtracted(node)
    if pair is None or not plain.integer or any(inner.input(1).constant is None for inner in pair):
        return plain
    first, second = map(thresholds.Thresholds.of, pair)
    are_aligned = first.axis == second.axis or min(len(first.table), len(second.table)) == 1
    is_exact = all(
        steps.levels.integer and steps.levels.magnitude < EXACT_INTEGERS / 2 for steps in (first, second)
    )
    return thresholds.difference_range(first, second) if are_aligned and is_exact else plain


def _quant_avg_pool(node: Node, ranges: Ranges) -> Range:
    sums = ranges.of(node.input(0)).times(ranges.count([node.attr("kernel")] * 2))
    low, high = np.floor(np.array([np.floor(sums.low), np.ceil(sums.high)]) * 2.0 ** -pool_shift(node))
    return Range(float(low), float(high), integer=True)


def _xnor_matmul(node: Node, ranges: Ranges) -> Range:
    bit = Range(0, 1, integer=True)
    are_bits = all(bit.holds(ranges.of(value)) for value in node.given)
    return bit.times(ranges.count([node.input(1).size(0)])) if are_bits else Range()


_TRANSFERS: dict[str, bounds.Transfer] = {
    **bounds.TRANSFERS,
    **dict.fromkeys(SELECTORS, bounds.first),
    **dict.fromkeys(kinds.STAIRCASES, _staircase),
    "Cast": lambda node, _: Range.of_type(node.input(0).dtype),
    "Sub": _sub,
    kinds.IM2COL: _im2col,
    kinds.LAST_CONV: bounds.TRANSFERS["Conv"],
    kinds.MULTI_THRESHOLD: _multi_threshold,
    kinds.QUANT_AVG_POOL: _quant_avg_pool,
    kinds.XNOR_MATMUL: _xnor_matmul,
}
_RANGES = _AnnotatedRanges()
range_of, is_rounded_by_annotation, reconsider = _RANGES.of, _RANGES.is_rounded, _RANGES.reconsider
