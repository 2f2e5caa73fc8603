"""Patterns that the optimizer of ONNX Runtime takes for others, and fuses into something that they are not.

Each is rewritten, exactly, so that it no longer matches. The usual forms of these patterns are left for it to
fuse.
"""

from graphport.graph import Node, Value
from graphport.ops import op, rebuild
from graphport.ops.matching import scalar_of
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("MatMul", exact=True, required=True)
def multiply_transposed_by_column(node: Node) -> Outcome:
    """MatMul(Transpose(a), vector) takes the vector as a column, since the fused product would not transpose"""
    a, b = node.given
    if not a.made_by("Transpose") or b.rank != 1:
        return NO_MATCH
    return op("Squeeze", op("MatMul", a, op("Unsqueeze", b, [1])), [-1])


@rule("Mul", exact=True, required=True)
def keep_integer_reciprocal(node: Node) -> Outcome:
    """(1 / a) * b = -(-1 / a) * b for integers, where it is not b / a"""

    def negated_twice(x: Value) -> Value:
        quotient = x.made_by("Div")
        if quotient is None or x.dtype.kind != "i" or scalar_of(quotient.input(0)) != 1:
            return x
        return op("Neg", op("Div", -quotient.input(0).array, quotient.input(1)))

    factors = [negated_twice(x) for x in node.given]
    return NO_MATCH if factors == node.given else rebuild(node, *factors)


@rule("Div", exact=True, required=True)
def keep_apart_from_layer_normalization(node: Node) -> Outcome:
    """a / b = -(-a / b), where it differs from a LayerNormalization only in an exponent or an order of operands"""
    for place, (difference, root) in enumerate((node.given, node.given[::-1])):
        power = _power_under(root)
        if power is None or not _has_a_mean(difference) or not any(map(_has_a_mean, power.given)):
            continue
        base, other = power.given
        is_square = scalar_of(other) == 2 if power.kind == "Pow" else other is base
        if place == 0 and is_square and _is_centered(difference) and _is_centered(base):
            continue
        return op("Neg", op("Div", *(op("Neg", x) if x is difference else x for x in node.given)))
    return NO_MATCH


def _power_under(x: Value) -> Node | None:
    """The Pow or Mul in Sqrt(ReduceMean(power) + epsilon)."""
    root = x.made_by("Sqrt")
    total = root and root.input(0).made_by("Add")
    means = [mean for term in (total.given if total else ()) if (mean := term.made_by("ReduceMean"))]
    return means[0].input(0).made_by("Pow", "Mul") if means else None


def _has_a_mean(x: Value) -> bool:
    difference = x.made_by("Sub")
    return difference is not None and any(term.made_by("ReduceMean") for term in difference.given)


def _is_centered(x: Value) -> bool:
    difference = x.made_by("Sub")
    mean = difference and difference.input(1).made_by("ReduceMean")
    return bool(difference and mean and mean.input(0) is difference.input(0))
