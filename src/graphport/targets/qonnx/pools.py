"""Averages of integers become sums, and a truncation behind one becomes a shift: FINN's QuantAvgPool2d."""

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import op
from graphport.ops.parameters import window
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.ranges import range_of
from graphport.ops.qonnx.thresholds import Thresholds
from graphport.ops.qonnx.windows import pool_shift, sum_bits
from graphport.ops.ranges.interval import Range, integers
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.absorbing import absorbed
from graphport.targets.qonnx.linear import FACTORS, Linear, linear_at, varying_axes

#: QONNX recovers the sum from a float32 mean, which is exact for sums up to this.
MAX_SUM = 2**20
#: FINN has no type for an output of one bit here.
MIN_OUTPUT_BITS = 2
#: Factors that may stand between a sum and its thresholds: the input's scale, the mean's divisor, and its undoing.
MAX_FACTORS = 3


@rule("AveragePool", "GlobalAveragePool", exact=False, checks_cost=False)
def sum_integer_windows(node: Node) -> Outcome:
    """AveragePool(x) = QuantAvgPool2d(x) / k^2 with no shift, for an integer x and an unpadded k by k window"""
    factor = linear_at(node.input(0), FACTORS)
    x = factor.x if factor and max(varying_axes(factor.constant), default=0) < 2 else node.input(0)
    given = range_of(x)
    if not (given.integer and given.bounded):
        return NO_MATCH
    if node.kind == "GlobalAveragePool":
        kernel = strides = tuple(map(x.size, range(2, x.rank)))
        is_plain = True
    else:
        slide = window(node)
        kernel, strides = slide.kernel, slide.strides
        is_plain = not (any(slide.explicit_pads(x)) or node.attr("ceil_mode")) and slide.spans == kernel
    if not is_plain or len(kernel) != 2 or kernel[0] != kernel[1] or strides[0] != strides[1]:
        return Decline("QONNX sums integers only in square windows without padding")
    if max(-given.low, given.high) * kernel[0] ** 2 > MAX_SUM:
        return Decline(f"its sums may exceed {MAX_SUM:,}")
    sums = _shifted_sums(x, kernel[0], strides[0], 0, "NCHW")
    total = factor.on(sums, factor.constant) if factor and x is factor.x else sums
    return op("Div", total, kernel[0] ** 2)


@rule(kinds.MULTI_THRESHOLD, exact=True, checks_cost=False)
def absorb_thresholds_into_pool(node: Node) -> Outcome:
    """MultiThreshold(a sum of integers) = QuantAvgPool2d, if the thresholds only drop the sum's low bits"""
    factors: list[Linear] = []
    source = node.input(0)
    while len(factors) < MAX_FACTORS and (factor := linear_at(source, FACTORS)):
        factors.append(factor)
        source = factor.x
    pool = source.made_by(kinds.QUANT_AVG_POOL)
    if not pool or pool_shift(pool) or not (given := range_of(source)).high - given.low <= 2 * MAX_SUM:
        return NO_MATCH
    steps = Thresholds.of(node)
    for factor in factors:
        taken = absorbed(steps, factor)
        if isinstance(taken, Decline) or taken.x is not factor.x:
            return NO_MATCH
        steps = taken
    sums = np.arange(int(given.low), int(given.high) + 1)
    rows = np.unique(np.clip(np.ceil(np.sort(steps.table)), given.low, given.high + 1), axis=0)
    levels = np.searchsorted(rows[0], sums, side="right") * steps.scale + steps.bias
    for shift in range(given.bits if len(rows) == 1 else 0):
        if np.array_equal(levels, sums >> shift):
            layout = pool.attr("data_layout", "NCHW")
            return _shifted_sums(pool.input(0), pool.attr("kernel"), pool.attr("stride"), shift, layout)
    return NO_MATCH


def _shifted_sums(x: Value, kernel: int, stride: int, shift: int, layout: str) -> Value:
    """The operator derives its shift from the two bit widths, so take the least that give this one."""
    given = range_of(x)._replace(bipolar=False)
    results = Range(given.low * kernel**2 // 2**shift, given.high * kernel**2 // 2**shift, integer=True)
    bits, signed = given.bits, given.low < 0
    while True:
        left = sum_bits(bits, kernel) - shift
        if left >= MIN_OUTPUT_BITS and integers(left, signed).holds(results):
            break
        bits += 1
    return op(
        kinds.QUANT_AVG_POOL,
        x,
        kernel=kernel,
        stride=stride,
        ibits=bits,
        obits=left,
        signed=signed,
        data_layout=layout,
    )
