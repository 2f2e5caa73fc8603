"""Casts that undo or repeat each other, side by side or with data movement between them; and the
saturating cast that a quantizer is."""

import numpy as np

from graphport.graph import DType, Node
from graphport.ops import cast, rebuild, replayed, traits
from graphport.ops.matching import scalar_of
from graphport.passes.cleanup.logic import bounds_of
from graphport.passes.movement.decomposition import BLOCK_OPERATORS, KINDS
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule

#: They pick or repeat elements of their first input and never look at them.
BLIND = KINDS | {"Gather", "Slice"}
#: How many of those may stand between two Casts. Longer runs shrink first.
MAX_BETWEEN = 8
#: A part of a step that is safely below the half at which rounding turns.
_ROUNDS_AWAY = 0.4


@rule("Cast", exact=True)
def drop_idle_cast(node: Node) -> Outcome:
    """Cast(x) = x, where x has that type"""
    return node.input(0) if node.input(0).dtype == node.output.dtype else NO_MATCH


@rule("Cast", exact=True, ties=True)
def merge_casts(outer: Node) -> Outcome:
    """Cast(Cast(x, wide), t) = Cast(x, t), where `wide` holds every value of x; data may move in between"""
    inner, between = _earlier_cast(outer)
    if inner is None:
        return NO_MATCH
    source, middle, target = inner.input(0).dtype, inner.output.dtype, outer.output.dtype
    if not holds(middle, source):
        if source != target:
            return NO_MATCH
        return Decline(
            f"{middle} cannot hold every {source}; --allow-lossy-casts drops the pair all the same"
        )
    # Out of range, a float and an integer turn into different integers.
    changes_kind = target.kind in "iu" and traits.is_float(middle) != traits.is_float(source)
    if (changes_kind or not is_plain(target)) and not holds(target, source):
        return NO_MATCH
    return cast(replayed(between, inner.input(0)), target)


@rule("Cast", exact=False, lossy=True)
def drop_lossy_round_trip(outer: Node) -> Outcome:
    """Cast(Cast(x, narrow), type of x) = x, although `narrow` rounds"""
    inner, between = _earlier_cast(outer)
    if inner is None or inner.input(0).dtype != outer.output.dtype:
        return NO_MATCH
    if inner.output.dtype.kind == "b":
        return Decline("a Cast to bool is a test for zero, not a loss of precision")
    return replayed(between, inner.input(0))


@rule("QuantizeLinear", exact=True)
def drop_clamp_before_quantizer(node: Node) -> Outcome:
    """QuantizeLinear(Clip(x)) = QuantizeLinear(x), and likewise for Relu, where the integers saturate as early"""
    clamp = node.input(0).node
    bounds = bounds_of(clamp) if clamp else None
    scale, zero = scalar_of(node.input(1)), scalar_of(node.optional(2))
    if bounds is None or scale is None or zero is None or not 0 < scale < np.inf:
        return NO_MATCH
    if node.output.dtype.kind not in "iu":
        return NO_MATCH
    (x, low, high), limits = bounds, np.iinfo(node.output.dtype)
    if low / scale + zero >= limits.min + _ROUNDS_AWAY or high / scale + zero <= limits.max - _ROUNDS_AWAY:
        return NO_MATCH
    return rebuild(node, x, *node.inputs[1:]) if x.dtype == np.float32 else NO_MATCH


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of type `narrow` is exactly a value of type `wide`."""
    if wide == narrow:
        return True
    if not (is_plain(wide) and is_plain(narrow)) or wide.kind == "b":
        return False
    if narrow.kind == "b":
        return True
    if wide.kind in "iu":
        return narrow.kind in "iu" and np.can_cast(narrow, wide)
    room = traits.float_format(wide)
    if narrow.kind in "iu":
        return bool(np.iinfo(narrow).max <= 2 ** (room.nmant + 1))
    need = traits.float_format(narrow)
    return bool(room.nmant >= need.nmant and room.nexp >= need.nexp)


def is_plain(dtype: DType) -> bool:
    """Strings and types of under 8 bits or of 8-bit floats have rules of their own for rounding."""
    return dtype.kind in "biu" or traits.is_float(dtype)


def _earlier_cast(outer: Node) -> tuple[Node | None, list[Node]]:
    """The Cast before this one, and the nodes that lead from there to here."""
    between: list[Node] = []
    value = outer.input(0)
    while value.node and value.node.kind in BLIND and len(between) < MAX_BETWEEN:
        between.insert(0, value.node)
        value = value.node.input(0)
    inner = value.made_by("Cast")
    # Runtimes have DepthToSpace for few types besides float32.
    if inner and inner.input(0).dtype != np.float32 and any(node.kind in BLOCK_OPERATORS for node in between):
        return None, []
    return inner, between
