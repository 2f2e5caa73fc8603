"""Forms that keep all 64 bits, for the operators that ONNX Runtime has only in float32."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product

from graphport.graph import Node, Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import BEYOND, length, lengths, reshaped, unsqueezed
from graphport.ops.parameters import window
from graphport.rewrite import NO_MATCH, Outcome


def _taps(node: Node, x: Value) -> list[Value]:
    """For each place in the window, the elements of `x` that it meets as the window slides."""
    slide = window(node)
    pads, rank = slide.explicit_pads(node.input(0)), len(slide.kernel)
    if any(pads):
        x = op("Pad", x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]])
    taps = []
    for starts in product(*map(range, [0] * rank, slide.spans, slide.dilations)):
        ends = [start + 1 - span or BEYOND for start, span in zip(starts, slide.spans, strict=True)]
        taps.append(op("Slice", x, starts, ends, list(range(2, 2 + rank)), slide.strides))
    return taps


def _convolution(node: Node) -> Outcome:
    x, w, bias, groups = node.input(0), node.input(1), node.optional(2), node.attr("group")
    taps, channels = _taps(node, x), w.size(0)
    columns = op("Concat", *(unsqueezed(tap, 2) for tap in taps), axis=2)
    space = lengths(taps[0], 2)
    columns = reshaped(columns, length(x, 0), groups, w.size(1) * len(taps), op("ReduceProd", space))
    y = reshaped(
        op("MatMul", reshaped(w, groups, channels // groups, -1), columns), length(x, 0), channels, space
    )
    return op("Add", y, unsqueezed(bias, *range(1, w.rank - 1))) if bias else y


def _average_pool(node: Node) -> Outcome:
    if node.attr("ceil_mode"):
        return NO_MATCH
    x, total = node.input(0), partial(reduce, partial(op, "Add"))
    taps = _taps(node, x)
    if node.attr("count_include_pad") or not any(window(node).explicit_pads(x)):
        return op("Div", total(taps), len(taps))
    ones = op("Expand", constant(1, x.dtype), op("Concat", [1, 1], lengths(x, 2), axis=0))
    return op("Div", total(taps), total(_taps(node, ones)))


def _over_space(kind: str, x: Value) -> Value:
    return op(kind, x, list(range(2, x.rank)))


def _instance_normalization(node: Node) -> Outcome:
    x = node.input(0)
    scale, offset = (unsqueezed(vector, *range(1, x.rank - 1)) for vector in node.given[1:])
    centered = op("Sub", x, _over_space("ReduceMean", x))
    variance = _over_space("ReduceMean", op("Mul", centered, centered))
    normalized = op("Div", centered, op("Sqrt", op("Add", variance, node.attr("epsilon"))))
    return op("Add", op("Mul", normalized, scale), offset)


FORMS: dict[str, Callable[[Node], Outcome]] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "GlobalAveragePool": lambda node: _over_space("ReduceMean", node.input(0)),
    "GlobalMaxPool": lambda node: _over_space("ReduceMax", node.input(0)),
    "InstanceNormalization": _instance_normalization,
    "Mean": lambda node: op("Div", op("Sum", *node.given), len(node.given)),
    "NonZero": lambda node: op("NonZero", cast(node.input(0), bool)),
    "Tan": lambda node: op("Div", op("Sin", node.input(0)), op("Cos", node.input(0))),
}
