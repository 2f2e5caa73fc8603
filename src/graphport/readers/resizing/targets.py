"""Carrying a batch through a Reshape. The elements keep their order, so it stays behind as many of them as before."""

from graphport.graph import Node, Size, Value, sizes
from graphport.ops import op
from graphport.ops.lengths import joined
from graphport.readers.resizing.places import STACKED, Batch, Batched, Blocked, entry, regrouped


def reshaped(batch: Batch, node: Node, x: Batched, target: Value | None) -> Batched:
    """`target` is the one that the source computes, or `None` for a Flatten."""
    shape, value = node.output.shape, x.value
    places = batch.places_at(shape, x.place.offset(x.source.shape))
    if not places and batch.old > 1:
        raise Blocked(f"splits the {batch.old} samples between axes")
    if not places:
        value, places = batch.moved(x, STACKED), batch.places_at(shape, 1) or [STACKED]
    place, lengths = places[0], _lengths(node, batch.source_lengths(x), target)
    if place == STACKED:
        lengths.insert(0, batch.length)
    elif sizes.is_signed(_size(length := lengths[place.axis])):
        lengths[place.axis] = op("Where", op("Equal", length, -1), length, batch.grown(length))
    elif _size(length) != -1:
        lengths[place.axis] = batch.grown(length)
    may_infer = any(sizes.is_signed(_size(length)) for length in lengths)
    result = op("Reshape", value, joined(*lengths), allowzero=1) if may_infer else regrouped(value, lengths)
    has_one_choice = [shape[each.axis] for each in places if each != STACKED].count(batch.old) == 1
    return batch.batched(node.output, result, place, is_sure=(x.is_sure and has_one_choice) or batch.old > 1)


def _lengths(node: Node, own: list[Value], target: Value | None) -> list[Value]:
    """The lengths of the result in the source, where the operand has its `own`. One may be -1, and none copies."""
    lengths = []
    for axis, size in enumerate(node.output.shape):
        if isinstance(size, int):
            length = joined(size)
        elif target is None:
            length = op(
                "ReduceProd", joined(*(own[node.attr("axis") :] if axis else own[: node.attr("axis")]))
            )
        else:
            length = entry(target, axis)
            if axis < len(own) and not node.attr("allowzero"):
                if _size(length) == 0:
                    length = own[axis]
                elif sizes.is_signed(_size(length)):
                    length = op("Where", op("Equal", length, 0), own[axis], length)
        lengths.append(length)
    return lengths


def _size(length: Value) -> Size:
    is_known = length.constant is not None or length.facts.sizes is not None
    return length.elements[0] if is_known else sizes.unknown(signed=True)
