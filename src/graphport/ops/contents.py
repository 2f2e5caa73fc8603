"""The contents of small tensors, worked out during inference: numbers, or symbolic sizes.

This is what lets Shape, Gather, Mul and Concat tell a Reshape its target while the batch is unknown.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from graphport.graph import Array, Facts, Node, NotKnown, Size, Value, sizes
from graphport.ops import kernels

#: Inference computes tensors of up to this many elements. Larger ones are left to constant folding.
MAX_ELEMENTS = 64


def with_contents(node: Node, results: list[Facts]) -> list[Facts]:
    """`results` with the contents of the node's outputs added, if they are small and can be known."""
    shapes = []
    for facts in results:
        if facts.shape is None or facts.dtype is None or not all(isinstance(n, int) for n in facts.shape):
            return results
        shapes.append(cast("tuple[int, ...]", facts.shape))
        if math.prod(shapes[-1]) > MAX_ELEMENTS:
            return results
    try:
        if node.kind not in ("Shape", "Size") and all(value.constant is not None for value in node.given):
            arrays = kernels.run_kernel(node, shapes, [value.array for value in node.given])
            return [Facts.of(array) for array in arrays] if arrays else results
        symbolic = _symbolic(node, shapes, results[0])
    except (NotKnown, ValueError, TypeError, ArithmeticError):
        return results
    return [_settled(*pair) for pair in zip(results, symbolic, strict=True)] if symbolic else results


def _settled(facts: Facts, elements: Array) -> Facts:
    if not all(isinstance(element, int) for element in elements.flat):
        return facts._replace(sizes=elements)
    if all(-(2**63) <= element < 2**63 for element in elements.flat):
        return facts._replace(data=elements.astype(np.int64).astype(facts.dtype))
    return facts


def _symbolic(node: Node, shapes: kernels.Shapes, result: Facts) -> Sequence[Array] | None:
    kind = node.kind
    if kind == "Shape":
        return [_objects(node.input(0).shape[node.attr("start") : node.attr("end")], shapes[0])]
    if kind == "Size":
        return [_objects([sizes.product(node.input(0).shape)], ())]
    if result.dtype not in _INDEX_TYPES:
        return None
    if kind == "Concat" and any(
        value.facts.sizes is not None or value.constant is not None for value in node.given
    ):
        return kernels.run_kernel(node, shapes, [_tracked_or_unknown(value) for value in node.given])
    if all(value.facts.sizes is None for value in node.given):
        return None
    if kind in kernels.MOVING:
        parameters_known = all(value.constant is not None for value in node.given[1:])
        return kernels.run_kernel(node, shapes, [_tracked(node.input(0))]) if parameters_known else None
    if kind == "Cast":  # sizes are taken to fit in 32 bits; arbitrary elements are not
        narrows = result.dtype != np.int64 and any(map(sizes.is_signed, node.input(0).elements))
        return None if narrows or result.dtype == np.bool_ else [_tracked(node.input(0))]
    if kind == "ReduceProd" and math.prod(shapes[0]) == 1:
        return [_objects([sizes.product(node.input(0).elements)], shapes[0])]
    if function := _ARITHMETIC.get(kind):
        operands = np.broadcast_arrays(*(_tracked(value) for value in node.given))
        return [
            _objects([function(*row) for row in zip(*(a.flat for a in operands), strict=True)], shapes[0])
        ]
    return None


def _tracked(value: Value) -> Array:
    return value.array.astype(object) if value.facts.sizes is None else value.facts.sizes


def _tracked_or_unknown(value: Value) -> Array:
    if value.constant is not None or value.facts.sizes is not None:
        return _tracked(value)
    shape = value.static_shape
    return _objects([sizes.unknown(signed=True) for _ in range(math.prod(shape))], shape)


def _objects(elements: Sequence[Any], shape: tuple[int, ...]) -> Array:
    array = np.empty(len(elements), object)
    array[:] = elements
    return array.reshape(shape)


def _on_extents(function: Callable[[Any, Any], Any]) -> Callable[[Size, Size], Size]:
    """Integer Div rounds toward zero and Python rounds down. They agree unless an operand is negative."""

    def apply(a: Size, b: Size) -> Size:
        if not (sizes.is_nonnegative(a) and sizes.is_nonnegative(b)) and sizes.exact_quotient(a, b) is None:
            return sizes.unknown(signed=True)
        return cast("Size", function(a, b))

    return apply


def _less(a: Size, b: Size) -> bool:
    if sizes.is_nonnegative(b - a - 1):
        return True
    if sizes.is_nonnegative(a - b):
        return False
    raise ValueError("it depends on the sizes")


def _equal(a: Size, b: Size) -> bool:
    if a == b:
        return True
    if sizes.is_nonnegative(a - b - 1) or sizes.is_nonnegative(b - a - 1):
        return False
    raise ValueError("it depends on the sizes")


_INDEX_TYPES = (np.dtype(np.int64), np.dtype(np.int32), np.dtype(bool))
_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "Add": operator.add,
    "Div": _on_extents(operator.floordiv),
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: not _less(a, b),
    "Less": _less,
    "LessOrEqual": lambda a, b: not _less(b, a),
    "Max": lambda first, *rest: sizes.maximum(first, _ARITHMETIC["Max"](*rest)) if rest else first,
    "Min": lambda first, *rest: sizes.minimum(first, _ARITHMETIC["Min"](*rest)) if rest else first,
    "Mod": _on_extents(operator.mod),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition else b,
}
