"""Scales and offsets on every side of a join move past it, where one does the work of all."""

import numpy as np

from graphport.graph import Array, Node
from graphport.ops import rebuild
from graphport.ops.parameters import axis_of
from graphport.ops.ranges import lines
from graphport.passes.affine.maps import AffineMap, movable_affine
from graphport.rewrite import NO_MATCH, Context, Outcome, rule


def _sides(node: Node, context: Context) -> list[AffineMap] | None:
    """The map on each input. Not in half precision, where a sum without its scale may overflow."""
    if not all(value.made_by(*lines.KINDS) for value in node.given) or node.output.dtype.itemsize < 4:
        return None
    sides = [side for value in node.given if (side := movable_affine(value, context.device))]
    return sides if len(sides) == len(node.inputs) else None


def _same(a: Array, b: Array) -> bool:
    return (
        a.size == b.size
        and a.squeeze().shape == b.squeeze().shape
        and np.broadcast(a, b).size == a.size
        and bool((a == b).all())
    )


def _past_sum(node: Node, left: AffineMap, right: AffineMap) -> Outcome:
    if not _same(left.scale, right.scale) or np.broadcast(left.shift, right.shift).size > max(
        left.shift.size, right.shift.size
    ):
        return NO_MATCH
    shift = left.shift + right.shift if node.kind == "Add" else left.shift - right.shift
    return AffineMap(rebuild(node, left.x, right.x)[0], left.scale, np.asarray(shift)).build()


@rule("Add", "Sub", exact=False, ties=True)
def move_equal_affine_past_add(node: Node, context: Context) -> Outcome:
    """x * s + y * s = (x + y) * s, and (x + t) + (y + t) = (x + y) + 2 t"""
    sides = _sides(node, context)
    return _past_sum(node, *sides) if sides and _same(sides[0].shift, sides[1].shift) else NO_MATCH


@rule("Add", "Sub", exact=False)
def move_offsets_past_add(node: Node, context: Context) -> Outcome:
    """(x + s) + (y + t) = (x + y) + (s + t)"""
    sides = _sides(node, context)
    return _past_sum(node, *sides) if sides and not _same(sides[0].shift, sides[1].shift) else NO_MATCH


@rule("Concat", exact=False, ties=True)
def move_affine_past_concat(node: Node, context: Context) -> Outcome:
    """Concat(x * s, y * t) = Concat(x, y) * Concat(s, t); likewise for offsets"""
    sides = _sides(node, context)
    if sides is None or len(sides) < 2:
        return NO_MATCH
    scale = _joined(node, [side.scale for side in sides])
    shift = _joined(node, [side.shift for side in sides])
    if scale is None or shift is None:
        return NO_MATCH
    joined = AffineMap(rebuild(node, *(side.x for side in sides))[0], scale, shift)
    # Both a Mul and an Add would gain nothing over two sides, and would be joined again.
    return NO_MATCH if joined.scales and joined.shifts and len(sides) == 2 else joined.build()


def _joined(concat: Node, arrays: list[Array]) -> Array | None:
    place = axis_of(concat) - concat.output.rank
    flat = [array.ndim < -place or array.shape[place] == 1 for array in arrays]
    if all(flat) and all(_same(array, arrays[0]) for array in arrays):
        return arrays[0]
    if any(
        array.size != (1 if is_flat else array.shape[place])
        for array, is_flat in zip(arrays, flat, strict=True)
    ):
        return None
    vectors = [
        np.broadcast_to(array.ravel(), part.size(place))
        for array, part in zip(arrays, concat.given, strict=True)
    ]
    return np.concatenate(vectors).reshape(-1, *[1] * (-place - 1))
