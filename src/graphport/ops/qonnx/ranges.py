"""Which values a tensor can take, and whether they are integers: interval arithmetic from the quantizers down.

The annotation of an input is the user's promise, and counts in full. Further in, an integer annotation that
nothing upstream proves still makes the tensor an integer, because QONNX's executor rounds it; but the
executor does not enforce its bounds, so they do not count.
"""

import math
from collections.abc import Callable
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value
from graphport.graph.traversal import upstream
from graphport.ops import traits
from graphport.ops.parameters import reduced_axes, window
from graphport.ops.qonnx import kinds, thresholds
from graphport.ops.qonnx.datatypes import Range, integers, promised
from graphport.ops.qonnx.staircase import Staircase, contents
from graphport.ops.qonnx.windows import pool_shift

#: Up to here float32 holds every integer. Beyond, sums round, and may end a little outside exact bounds.
EXACT_INTEGERS = 2.0**24
ROUNDING_MARGIN = 1e-4

ZERO = Range(0, 0, integer=True)

#: They pick elements by position. Their other inputs are parameters.
REARRANGERS = traits.RESHAPES | traits.kinds(
    "DepthToSpace Expand Gather Slice SpaceToDepth Split Tile Transpose"
)
#: Every element of their first output is an element of their first input.
SELECTORS = REARRANGERS | {
    *traits.kinds("GlobalMaxPool Identity MaxPool ReduceMax ReduceMin TopK"),
    kinds.MAX_POOL_NHWC,
    kinds.LAST_MAX_POOL,
    kinds.DEBUG_MARKER,
}

#: A value never changes its meaning, so what was proved about it stays true.
_proved: WeakKeyDictionary[Value, Range] = WeakKeyDictionary()


def range_of(value: Value) -> Range:
    proved = _prove(value)
    return Range(integer=True) if is_rounded_by_annotation(value) else proved


def is_rounded_by_annotation(value: Value) -> bool:
    return value.node is not None and promised(value) is not None and not _prove(value).integer


def reconsider() -> None:
    """Forget what was proved about computed values: after edits upstream, more may be provable."""
    for value in [value for value in _proved if value.node is not None]:
        del _proved[value]


def _prove(value: Value) -> Range:
    if value.constant is not None:
        if value not in _proved:
            _proved[value] = Range.of(value.constant)
        return _proved[value]
    if value.node is None:
        return promised(value) or Range()
    if value not in _proved:
        for node in upstream([value], lambda node: node.output not in _proved):
            found = _transfer(node)
            for output in node.outputs:
                is_whole = output.facts.dtype is not None and output.dtype.kind in "biu"
                _proved[output] = Range(integer=True) if is_whole else found
    return _proved[value]


def _transfer(node: Node) -> Range:
    if node.kind not in TRANSFERS or node.output.facts.dtype != np.float32:
        return Range()
    try:
        found = TRANSFERS[node.kind](node)
    except NotKnown:
        return Range()
    if math.isnan(found.low) or math.isnan(found.high):
        return Range(integer=found.integer)
    return widened(found) if found.bounded and max(-found.low, found.high) > EXACT_INTEGERS else found


def widened(bounds: Range) -> Range:
    """With room for the rounding of float32 arithmetic."""
    margin = ROUNDING_MARGIN * max(-bounds.low, bounds.high)
    low = 0 if bounds.low == 0 else bounds.low - margin
    if bounds.integer:
        return Range(float(math.floor(low)), float(math.ceil(bounds.high + margin)), integer=True)
    return Range(low, bounds.high + margin)


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high, a.integer and b.integer)


def _negative(a: Range) -> Range:
    return a._replace(low=-a.high, high=-a.low)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    are_signs = all(factor.bipolar or factor.low == factor.high == 1 for factor in (a, b))
    return Range(min(corners), max(corners), a.integer and b.integer, are_signs and min(corners) < 0)


def _times(a: Range, count: int) -> Range:
    return _product(a, Range(count, count, integer=True))


def _larger(a: Range, b: Range) -> Range:
    return Range(max(a.low, b.low), max(a.high, b.high), a.integer and b.integer, a.bipolar and b.bipolar)


def _smaller(a: Range, b: Range) -> Range:
    return _negative(_larger(_negative(a), _negative(b)))


def _first(node: Node) -> Range:
    return range_of(node.input(0))


def _over_inputs(combine: Callable[[Range, Range], Range]) -> Callable[[Node], Range]:
    return lambda node: reduce(combine, map(range_of, node.given))


def _quotient(node: Node) -> Range:
    divisor = range_of(node.input(1))
    if divisor.low <= 0 <= divisor.high:
        return Range()
    return _product(_first(node), Range(1 / divisor.high, 1 / divisor.low))


def _clip(node: Node) -> Range:
    found = _first(node)
    for bound, limit in ((node.optional(1), _larger), (node.optional(2), _smaller)):
        found = found if bound is None else limit(found, range_of(bound))
    return found


def _pad(node: Node) -> Range:
    if node.attr("mode") != "constant":
        return _first(node)
    filler = node.optional(2)
    return _first(node).union(ZERO if filler is None else range_of(filler))


def _im2col(node: Node) -> Range:
    filler = Range.of(np.array(node.attr("pad_value", 0)))
    return _first(node).union(filler) if any(node.attr("pad_amount", ())) else _first(node)


def _mean(node: Node) -> Range:
    return _first(node).union(ZERO)._replace(integer=False)


def extrapolates(resize: Node) -> bool:
    """Whether a Resize may fill places outside its input with a value of its own."""
    return bool(resize.attr("coordinate_transformation_mode") == "tf_crop_and_resize")


def only_copies(resize: Node) -> bool:
    return resize.attr("mode") == "nearest" and not extrapolates(resize)


def _resize(node: Node) -> Range:
    if node.attr("mode") == "cubic" or extrapolates(node):
        return Range()
    return _first(node) if only_copies(node) else _mean(node)


def _dot(x: Range, weights: Value, summed: tuple[int, ...]) -> Range:
    """Of sums of products over these axes of `weights`. Constant weights are taken one by one."""
    each = range_of(weights)
    if weights.constant is None or not (x.bounded and each.bounded):
        return _times(_product(x, each), math.prod(map(weights.size, summed)))
    total: Array = weights.constant.sum(summed, np.float64)
    positive = (np.abs(weights.constant).sum(summed, np.float64) + total) / 2
    negative = total - positive
    low, high = positive * x.low + negative * x.high, positive * x.high + negative * x.low
    return Range(float(low.min()), float(high.max()), x.integer and each.integer)


def _convolution(node: Node) -> Range:
    weights, bias, slide = node.input(1), node.optional(2), window(node)
    is_transposed = node.kind == "ConvTranspose"
    x = _first(node).union(ZERO) if is_transposed or slide.is_same or any(slide.pads) else _first(node)
    found = _dot(x, weights, (0 if is_transposed else 1, *range(2, weights.rank)))
    return found if bias is None else _sum(found, range_of(bias))


def _matmul(node: Node) -> Range:
    a, b = node.given
    if a.constant is not None:
        return _dot(range_of(b), a, (-1,))
    return _dot(range_of(a), b, (-min(2, b.rank),))


def _staircase(node: Node) -> Range:
    stairs = Staircase.of(node)
    if not contents(stairs.scale).all():
        return Range()
    levels = _sum(reachable_levels(stairs), _negative(Range.of(contents(stairs.out_zero))))
    if not contents(stairs.out_zero).any():
        levels = levels._replace(bipolar=stairs.levels.bipolar)
    return _product(levels, Range.of(contents(stairs.out_scale)))


def reachable_levels(stairs: Staircase) -> Range:
    """A quantizer's levels. Where it does not clip, its input bounds them."""
    x = range_of(stairs.x)
    if stairs.levels.bounded or not x.bounded:
        return stairs.levels
    ends = [stairs.levels_of(np.array(end, np.float32)) for end in widened(x)[:2]]
    return Range.of(np.stack(ends))


def _multi_threshold(node: Node) -> Range:
    return thresholds.levels(node.input(1).size(1), node.attr("out_scale", 1), node.attr("out_bias", 0))


def _quant_avg_pool(node: Node) -> Range:
    sums, step = _times(_first(node), node.attr("kernel") ** 2), 2.0 ** -pool_shift(node)
    low, high = np.floor(np.array([np.floor(sums.low), np.ceil(sums.high)]) * step).tolist()
    return Range(low, high, integer=True)


def _xnor_matmul(node: Node) -> Range:
    bit = Range(0, 1, integer=True)
    return _times(bit, node.input(1).size(0)) if all(bit.holds(range_of(v)) for v in node.given) else Range()


def _cast(node: Node) -> Range:
    dtype = node.input(0).dtype
    if dtype.kind in "biu":
        return integers(1 if dtype.kind == "b" else 8 * dtype.itemsize, signed=dtype.kind == "i")
    return Range()


def _whole(node: Node) -> Range:
    return Range(float(np.floor(_first(node).low)), float(np.ceil(_first(node).high)), integer=True)


TRANSFERS: dict[str, Callable[[Node], Range]] = {
    **dict.fromkeys(SELECTORS, _first),
    **dict.fromkeys(kinds.STAIRCASES, _staircase),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), _mean),
    **dict.fromkeys(("Conv", "ConvTranspose", kinds.LAST_CONV), _convolution),
    **dict.fromkeys(("Add", "Sum"), _over_inputs(_sum)),
    **dict.fromkeys(("Ceil", "Floor", "Round"), _whole),
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), lambda _: Range(0, 1)),
    "Abs": lambda node: _larger(_first(node).union(_negative(_first(node))), ZERO),
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _over_inputs(Range.union),
    "Div": _quotient,
    "MatMul": _matmul,
    "Max": _over_inputs(_larger),
    "Min": _over_inputs(_smaller),
    "Mul": _over_inputs(_product),
    "Neg": lambda node: _negative(_first(node)),
    "Pad": _pad,
    "ReduceSum": lambda node: _times(_first(node), math.prod(map(node.input(0).size, reduced_axes(node)))),
    "Relu": lambda node: _larger(_first(node), ZERO),
    "Resize": _resize,
    "Sign": lambda _: Range(-1, 1, integer=True),
    "Sub": _over_inputs(lambda a, b: _sum(a, _negative(b))),
    "Tanh": lambda _: Range(-1, 1),
    kinds.IM2COL: _im2col,
    kinds.MULTI_THRESHOLD: _multi_threshold,
    kinds.QUANT_AVG_POOL: _quant_avg_pool,
    kinds.XNOR_MATMUL: _xnor_matmul,
}
