"""Which values a tensor can take, and whether they are integers: interval arithmetic from the inputs down.

A bound holds in every run, for every element but NaN. An integer result that may wrap has the range of its type.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from graphport.graph import Array, Node, NotKnown, Size, Value, sizes
from graphport.graph.traversal import upstream
from graphport.ops import traits
from graphport.ops.parameters import reduced_axes, window
from graphport.ops.ranges.interval import EXACT_INTEGERS, ZERO, Range

#: They pick elements by position. Their other inputs are parameters.
REARRANGERS = traits.RESHAPES | traits.kinds(
    "DepthToSpace Expand Gather Slice SpaceToDepth Split Tile Transpose"
)
#: Every element of their first output is an element of their first input.
SELECTORS = REARRANGERS | traits.kinds("GlobalMaxPool Identity MaxPool ReduceMax ReduceMin TopK")

Transfer = Callable[[Node, "Ranges"], Range]


class Ranges:
    """Proves ranges on demand. A value never changes its meaning, so what was proved about it stays true."""

    def __init__(
        self, largest: Callable[[Size], float] = lambda size: math.inf, most_elements: float = math.inf
    ) -> None:
        """`largest` bounds the magnitude of a symbolic size, and `most_elements` the size of any tensor."""
        self._largest, self._lengths = largest, Range(0, most_elements, integer=True)
        self._proved: WeakKeyDictionary[Value, Range] = WeakKeyDictionary()
        self.transfers: Mapping[str, Transfer] = TRANSFERS

    def of(self, value: Value) -> Range:
        if value not in self._proved:
            if value.constant is not None:
                self._proved[value] = Range.of(value.constant)
            elif value.node is None:
                return self.of_input(value)
            else:
                for node in upstream([value], self._is_open) or [value.node]:
                    self._proved.update(zip(node.outputs, self.of_outputs(node), strict=True))
        return self._proved[value]

    def assume(self, value: Value, known: Range) -> None:
        self._proved[value] = known

    def of_input(self, value: Value) -> Range:
        return Range.of_type(value.facts.dtype)

    def of_outputs(self, node: Node) -> list[Range]:
        found, kind = self.transferred(node), traits.meaning(node)
        others = found if kind == "Split" else _position(node, self) if kind == "TopK" else Range()
        return [self._in_type(value, others if value.index else found) for value in node.outputs]

    def transferred(self, node: Node) -> Range:
        """The range of a node's first output, as if its type had room for it."""
        transfer = self.transfers.get(traits.meaning(node))
        try:
            found = transfer(node, self) if transfer else Range()
        except NotKnown:
            return Range()
        if math.isnan(found.low) or math.isnan(found.high):
            return Range(integer=found.integer)
        if activation := node.attributes.get("activation"):
            return found.maximum(ZERO) if activation == "RELU" else Range()
        return found

    def of_size(self, size: Size) -> Range:
        if isinstance(size, int):
            return Range(size, size, integer=True)
        largest = self._largest(size)
        return Range(0 if sizes.is_nonnegative(size) else -largest, largest, integer=True)

    def count(self, extents: Iterable[Size]) -> Range:
        """Of the number of elements along axes of these sizes."""
        return self.of_size(sizes.product(extents)).within(self._lengths)

    def _is_open(self, node: Node) -> bool:
        """Whether the node is still to do, and asks about its inputs."""
        kind = traits.meaning(node)
        return node.output not in self._proved and kind in self.transfers and kind not in _WHATEVER_THE_INPUT

    def _in_type(self, value: Value, found: Range) -> Range:
        dtype = value.facts.dtype
        if dtype is None or dtype.kind not in "biu":
            if dtype not in (np.float32, np.float64):
                return Range()
            return found.widened() if found.bounded and found.magnitude > EXACT_INTEGERS else found
        room, found = Range.of_type(dtype), found._replace(integer=True, bipolar=False)
        found = found if room.holds(found) else room
        if value.facts.sizes is not None and value.facts.sizes.size:
            found = found.within(reduce(Range.union, map(self.of_size, value.elements)))
        return found


def first(node: Node, ranges: Ranges) -> Range:
    return ranges.of(node.input(0))


def _over_inputs(combine: Callable[[Range, Range], Range], start: int = 0) -> Transfer:
    return lambda node, ranges: reduce(combine, map(ranges.of, node.given[start:]))


def _absolute(x: Range) -> Range:
    return x.union(x.negated()).maximum(ZERO)


def _product(node: Node, ranges: Ranges) -> Range:
    a, b = node.given
    found = ranges.of(a).times(ranges.of(b))
    return found.maximum(ZERO) if a is b else found


def _quotient(node: Node, ranges: Ranges) -> Range:
    dividend, divisor = map(ranges.of, node.given)
    is_whole = node.output.dtype.kind in "iu"
    if divisor.low <= 0 <= divisor.high:
        signed = dividend if divisor.low == 0 else dividend.union(dividend.negated())
        return signed.union(ZERO) if is_whole else Range()
    found = dividend.times(Range(1 / divisor.high, 1 / divisor.low))
    return _rounded(found) if is_whole else found


def _remainder(node: Node, ranges: Ranges) -> Range:
    dividend, divisor = map(ranges.of, node.given)
    found = divisor.union(ZERO)._replace(integer=dividend.integer and divisor.integer)
    return found.union(found.negated()).within(dividend.union(ZERO)) if node.attr("fmod") else found


def _power(node: Node, ranges: Ranges) -> Range:
    base, exponent = map(ranges.of, node.given)
    if exponent.low < 0 or exponent.high * math.log2(max(base.magnitude, 2)) > 1000:
        return Range()
    high = max(base.magnitude, 1.0) ** exponent.high
    return Range(0 if base.low >= 0 else -high, high, base.integer and exponent.integer)


def _clip(node: Node, ranges: Ranges) -> Range:
    found = first(node, ranges)
    for bound, limit in ((node.optional(1), Range.maximum), (node.optional(2), Range.minimum)):
        found = found if bound is None else limit(found, ranges.of(bound))
    return found


def _pad(node: Node, ranges: Ranges) -> Range:
    if node.attr("mode") != "constant":
        return first(node, ranges)
    filler = node.optional(2)
    return first(node, ranges).union(ZERO if filler is None else ranges.of(filler))


def _mean(node: Node, ranges: Ranges) -> Range:
    return first(node, ranges).union(ZERO)._replace(integer=False)


def _total(node: Node, ranges: Ranges) -> Range:
    x = node.input(0)
    axes = reduced_axes(node) if node.kind == "ReduceSum" else node.input(1).ints
    return ranges.of(x).times(ranges.count(x.shape[axis] for axis in axes))


def extrapolates(resize: Node) -> bool:
    """Whether a Resize may fill places outside its input with a value of its own."""
    return bool(resize.attr("coordinate_transformation_mode") == "tf_crop_and_resize")


def only_copies(resize: Node) -> bool:
    return resize.attr("mode") == "nearest" and not extrapolates(resize)


def _resize(node: Node, ranges: Ranges) -> Range:
    if node.attr("mode") == "cubic" or extrapolates(node):
        return Range()
    return first(node, ranges) if only_copies(node) else _mean(node, ranges)


def dot(x: Range, weights: Value, summed: tuple[int, ...], ranges: Ranges) -> Range:
    """Of sums of products over these axes of `weights`. Constant weights are taken one by one."""
    if not (x.bounded or x.integer):
        return Range()  # without reading the weights
    each = ranges.of(weights)
    if weights.constant is None or not (x.bounded and each.bounded):
        return x.times(each).times(ranges.count(weights.shape[axis] for axis in summed))
    total: Array = weights.constant.sum(summed, np.float64)
    positive = (np.abs(weights.constant).sum(summed, np.float64) + total) / 2
    negative = total - positive
    low, high = positive * x.low + negative * x.high, positive * x.high + negative * x.low
    return Range(float(low.min()), float(high.max()), x.integer and each.integer)


def _convolution(node: Node, ranges: Ranges) -> Range:
    x, weights, bias, slide = first(node, ranges), node.input(1), node.optional(2), window(node)
    is_transposed = node.kind == "ConvTranspose"
    x = x.union(ZERO) if is_transposed or slide.is_same or any(slide.pads) else x
    found = dot(x, weights, (0 if is_transposed else 1, *range(2, weights.rank)), ranges)
    return found if bias is None else found.plus(ranges.of(bias))


def _matmul(node: Node, ranges: Ranges) -> Range:
    a, b = node.given
    if a.constant is not None:
        return dot(ranges.of(b), a, (-1,), ranges)
    return dot(ranges.of(a), b, (-min(2, b.rank),), ranges)


def _rounded(x: Range) -> Range:
    return Range(float(np.floor(x.low)), float(np.ceil(x.high)), integer=True)


def _cast(node: Node, ranges: Ranges) -> Range:
    found = first(node, ranges)
    if node.output.dtype.kind not in "iu" or found.integer or not found.bounded:
        return found
    return _rounded(found.widened())


def _position(node: Node, ranges: Ranges) -> Range:
    """Of an index into the node's first input."""
    shape = node.input(0).facts.shape
    extents = [sizes.unknown()] if shape is None else shape
    return Range(0, max((ranges.count([size]).high for size in extents), default=0), integer=True)


def _element_count(node: Node, ranges: Ranges) -> Range:
    shape = node.input(0).facts.shape
    return ranges.count([sizes.unknown()] if shape is None else shape)


_WHATEVER_THE_INPUT: dict[str, Transfer] = {
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "Shape"), _position),
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), lambda *_: Range(0, 1)),
    **dict.fromkeys(("Exp", "Softplus"), lambda *_: Range(low=0)),
    **dict.fromkeys(("Cos", "Sin", "Tanh"), lambda *_: Range(-1, 1)),
    "Sign": lambda *_: Range(-1, 1, integer=True),
    "Size": _element_count,
}
TRANSFERS: dict[str, Transfer] = {
    **_WHATEVER_THE_INPUT,
    **dict.fromkeys((*SELECTORS, "GatherElements", "GatherND"), first),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), _mean),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("Add", "Sum"), _over_inputs(Range.plus)),
    **dict.fromkeys(("Ceil", "Floor", "Round"), lambda node, ranges: _rounded(first(node, ranges))),
    "Abs": lambda node, ranges: _absolute(first(node, ranges)),
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _over_inputs(Range.union),
    "ConstantOfShape": lambda node, _: Range.of(node.attr("value", np.zeros(1))),
    "CumSum": lambda node, ranges: _total(node, ranges).union(first(node, ranges)).union(ZERO),
    "Div": _quotient,
    "MatMul": _matmul,
    "Max": _over_inputs(Range.maximum),
    "Min": _over_inputs(Range.minimum),
    "Mod": _remainder,
    "Mul": _product,
    "Neg": lambda node, ranges: first(node, ranges).negated(),
    "Pad": _pad,
    "Pow": _power,
    "Range": lambda node, ranges: (
        first(node, ranges)
        .union(ranges.of(node.input(1)))
        ._replace(integer=node.output.dtype.kind == "i", bipolar=False)
    ),
    "ReduceSum": _total,
    "Relu": lambda node, ranges: first(node, ranges).maximum(ZERO),
    "Resize": _resize,
    "Sub": _over_inputs(lambda a, b: a.plus(b.negated())),
    "Where": _over_inputs(Range.union, start=1),
}
