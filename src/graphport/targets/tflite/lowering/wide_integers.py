"""Integer arithmetic for which LiteRT has no kernel of that width, computed exactly in other ways."""

from functools import partial, reduce

import numpy as np

from graphport.graph import Node, Value
from graphport.graph.protos import code_of
from graphport.ops import cast, op, traits
from graphport.ops.matching import fits_within, scalar_of
from graphport.ops.parameters import axis_of
from graphport.ops.ranges import Range, Ranges
from graphport.ops.ranges.bounds import dot
from graphport.ops.ranges.interval import EXACT_INTEGERS
from graphport.rewrite import NO_MATCH, Editor, Outcome, graph_pass
from graphport.targets.tflite.lowering.extents import INT32
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.limits import INT32_RANGE, ranges_in_litert
from graphport.targets.tflite.lowering.losses import refuse_losses
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.settings import LiteSettings

#: How many bits of a quotient one division in float32 gets right.
_BITS_PER_ESTIMATE = 20.5
_MOST_ESTIMATES = 3
#: Above this, every power but those of -1, 0 and 1 overflows.
_MAX_EXPONENT = 63


@graph_pass(exact=True, required=True)
def divide_wide_integers(editor: Editor) -> None:
    """DIV takes no int64: int32 where the operands are proven to fit, and else a long division"""
    wide = [n for n in editor.nodes() if n.kind == "Div" and n.output.facts.dtype in (np.int64, np.uint32)]
    ranges = ranges_in_litert(editor.model, editor.nodes())
    plans = [(n, [ranges.of(value) for value in (*n.given, n.output)]) for n in wide]
    for node, (dividend, divisor, quotient) in plans:
        if editor.settings(LiteSettings).allow_narrowing or all(
            map(INT32_RANGE.holds, (dividend, divisor, quotient))
        ):
            result = op("Div", *(cast(value, INT32) for value in node.given))
        else:
            a, b = (cast(value, np.int64) for value in node.given)
            result = _long_division(a, b, quotient, is_signed=min(dividend.low, divisor.low) < 0)
        editor.replace({node.output: cast(result, node.output.dtype)})


def _long_division(a: Value, b: Value, quotient: Range, *, is_signed: bool) -> Value:
    """Without its remainder the dividend is a multiple, so each estimate in float32 can be rounded."""
    rest, divisor, parts = op("Sub", a, op("Mod", a, b, fmod=is_signed)), cast(b, np.float32), []
    for count in range(1, _MOST_ESTIMATES + 1):
        parts.append(cast(op("Round", op("Div", cast(rest, np.float32), divisor)), np.int64))
        if quotient.magnitude < 2 ** (count * _BITS_PER_ESTIMATE):
            break
        rest = op("Sub", rest, op("Mul", parts[-1], b))
    return reduce(partial(op, "Add"), parts)


@lowering("ArgMax", "ArgMin")
def search_wide_integers(node: Node) -> Outcome:
    """For int64 that may not fit in 32 bits, the first place that is EQUAL to the extreme"""
    x = node.input(0)
    if x.dtype not in (np.int64, np.uint32) or INT32_RANGE.holds(Ranges().of(x)):
        return NO_MATCH
    top = op("ReduceMax" if node.kind == "ArgMax" else "ReduceMin", x, [axis_of(node)], keepdims=1)
    return op("ArgMax", cast(op("Equal", x, top), INT32), **node.attributes)


@lowering("Pow")
def multiply_out_integer_power(node: Node) -> Outcome:
    """For an integer and a whole exponent, repeated MUL"""
    x, exponent = node.input(0), scalar_of(node.input(1))
    if x.dtype.kind not in "iu" or exponent not in range(1, _MAX_EXPONENT + 1):
        return NO_MATCH
    result = x
    for digit in f"{int(exponent or 0):b}"[1:]:
        result = op("Mul", result, result)
        result = op("Mul", result, x) if digit == "1" else result
    return result if fits_within(node.input(1), x) else NO_MATCH


@lowering("MatMul", "Gemm")
def multiply_integer_matrices(node: Node) -> Outcome:
    """For integers, the float product where float32 is proven to hold its sums, and else MUL and SUM"""
    dtype = node.output.dtype
    if dtype.kind not in "iu":
        return NO_MATCH
    if node.kind == "Gemm":
        return _integer_gemm(node)
    a, b = node.given
    if _largest_sum(Ranges().of(a), b, (-min(2, b.rank),)) <= EXACT_INTEGERS:
        return cast(op("Round", op("MatMul", cast(a, np.float32), cast(b, np.float32))), dtype)
    if b.rank == 1:
        return op("ReduceSum", op("Mul", a, b), [-1], keepdims=0)
    products = op(
        "Mul", op("Unsqueeze", a, [-1]), b if 1 in (a.rank, b.rank - 1) else op("Unsqueeze", b, [-3])
    )
    return op("ReduceSum", products, [-2], keepdims=0)


def _integer_gemm(node: Node) -> Outcome:
    a, b = (
        op("Transpose", node.input(i)) if node.attr(f"trans{n}") else node.input(i)
        for i, n in enumerate("AB")
    )
    y, c = op("Mul", op("MatMul", a, b), int(node.attr("alpha"))), node.optional(2)
    return y if c is None else op("Add", y, op("Mul", c, int(node.attr("beta"))))


def _largest_sum(x: Range, weights: Value, summed: tuple[int, ...]) -> float:
    """Of any partial sum of products, in whatever order a kernel takes them."""
    return dot(Range(-x.magnitude, x.magnitude, integer=True), weights, summed, Ranges()).magnitude


@graph_pass(exact=True, required=True)
def keep_integer_sums_exact(editor: Editor) -> None:
    """A MatMulInteger whose sums may pass 2**24, and stay integers, is multiplied in int32"""
    losses = {}
    for node in editor.nodes():
        if node.kind not in ("ConvInteger", "MatMulInteger") or _ends_in_floats(editor, node.output):
            continue
        x, w = (_centered(node, index) for index in (0, 1))
        summed = (-min(2, w.rank),) if node.kind == "MatMulInteger" else tuple(range(1, w.rank))
        if _largest_sum(Ranges().of(x), w, summed) <= EXACT_INTEGERS:
            continue
        if node.kind == "ConvInteger":
            losses[node] = "its sums may pass 2**24, beyond which float32 does not hold every integer"
        elif not editor.settings(LiteSettings).allow_narrowing:
            editor.replace({node.output: op("MatMul", x, w)})
    refuse_losses(losses, editor.settings(LiteSettings))


def _centered(node: Node, index: int) -> Value:
    """An operand of an integer layer less its zero point, which may be one for each row or channel."""
    x, zero = node.input(index), node.optional(index + 2)
    if zero is not None and zero.rank == 1 and (node.kind == "ConvInteger") == bool(index):
        zero = computed("Reshape", zero, [-1] + [1] * (x.rank - 1 if index else 1))
    x = computed("Cast", x, to=code_of(INT32))
    return x if zero is None else computed("Sub", x, computed("Cast", zero, to=code_of(INT32)))


def _ends_in_floats(editor: Editor, value: Value) -> bool:
    """Whether a sum, with its bias, is only ever cast to float32, which rounds it anyway."""
    pending = [value]
    while pending:
        for reader, _ in editor.uses(pending.pop()):
            if not isinstance(reader, Node) or reader.kind not in (
                "Add",
                "Cast",
                "Transpose",
                *traits.RESHAPES,
            ):
                return False
            if reader.output.dtype != np.float32:
                pending.append(reader.output)
    return True
