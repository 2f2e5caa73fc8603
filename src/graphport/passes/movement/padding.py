"""Padding that is cut off again, as around a blocked layout whose channels are rounded up."""

from graphport.graph import Node, NotKnown, Value
from graphport.graph.traversal import upstream
from graphport.ops import constant, op, rebuild, traits
from graphport.ops.parameters import axis_of, cuts, indices_of, padding
from graphport.rewrite import NO_MATCH, Outcome, rule

#: How many elementwise operators may stand between the padding and the Slice.
MAX_BETWEEN = 256

#: What a Slice keeps of each axis that it shortens. Axes count from the end, as in broadcasting.
Kept = dict[int, range]


@rule("Slice", exact=True)
def drop_sliced_padding(node: Node) -> Outcome:
    """Slice(f(Pad(x))) = f(x), where f is elementwise and the Slice takes off what the Pad put on"""
    x = node.input(0)
    kept: Kept = {}
    for axis, cut in cuts(node).items():
        if cut.step != 1 or not (isinstance(cut.start, int) and isinstance(cut.end, int)):
            return NO_MATCH
        if node.output.shape[axis] != x.shape[axis]:
            kept[axis - x.rank] = indices_of(cut, x.size(axis))
    if not all(kept.values()):  # an empty result would take an axis of size 1 for a broadcast one
        return NO_MATCH
    entered: list[Node] = []

    def between(other: Node) -> bool:
        is_passable = other.kind in traits.ELEMENTWISE and other.graph is node.graph
        if not is_passable or len(entered) >= MAX_BETWEEN:
            return False
        entered.append(other)
        return bool(_spanned(other.output, kept))

    cone = upstream([x], between)
    inside = {other.output for other in cone}
    sliced: dict[Value, Value] = {}
    for value in dict.fromkeys([x, *(value for other in cone for value in other.given)]):
        if value not in inside:
            if (bare := _unpadded(value, _spanned(value, kept))) is None:
                return NO_MATCH
            sliced[value] = bare
    for other in cone:
        (sliced[other.output],) = rebuild(other, *(value and sliced[value] for value in other.inputs))
    return sliced[x]


def _spanned(value: Value, kept: Kept) -> Kept:
    """The cuts along which `value` is not broadcast."""
    return {axis: indices for axis, indices in kept.items() if -axis <= value.rank and value.size(axis) != 1}


def _unpadded(value: Value, kept: Kept) -> Value | None:
    """The kept part of `value`, if it is there without a Slice."""
    if not kept:
        return value
    if value.is_stored:
        index = [slice(None)] * value.rank
        for axis, indices in kept.items():
            index[axis] = slice(indices.start, indices.stop)
        return constant(value.array[tuple(index)], name=value.name)
    if pad := value.made_by("Pad"):
        return _without_pad(pad, kept)
    concat = value.made_by("Concat")
    return _part_of(concat, kept) if concat else None


def _part_of(concat: Node, kept: Kept) -> Value | None:
    """The input that is all that is kept, as when zeros were joined on."""
    axis, start = axis_of(concat) - concat.output.rank, 0
    for part in concat.given if list(kept) == [axis] else ():
        if kept[axis] == range(start, start + part.size(axis)):
            return part
        start += part.size(axis)
    return None


def _without_pad(pad: Node, kept: Kept) -> Value | None:
    x, amounts = pad.input(0), padding(pad)
    for axis, indices in kept.items():
        before, after = amounts[axis]
        if not (isinstance(before, int) and isinstance(after, int)):
            raise NotKnown("content", pad.input(1))
        if min(before, after) < 0 or indices != range(before, before + x.size(axis)):
            return None
        amounts[axis] = 0, 0
    pads = [amount for side in zip(*amounts, strict=True) for amount in side]
    if not any(pads):
        return x
    numbers = [amount for amount in pads if isinstance(amount, int)]
    return op("Pad", x, numbers, pad.optional(2), mode=pad.attr("mode")) if numbers == pads else None
