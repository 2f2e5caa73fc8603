"""Lists of tensors that are built and taken apart in plain sight, as exporters write `chunk` and `stack`."""

from graphport.graph import Node, Value
from graphport.ops import op
from graphport.ops.parameters import Cut, axis_of
from graphport.passes.cleanup.parts import sliced
from graphport.rewrite import NO_MATCH, Outcome, rule


def _items(sequence: Value) -> list[Value] | None:
    appended = []
    while (insert := sequence.made_by("SequenceInsert")) and insert.optional(2) is None:
        appended.append(insert.input(1))
        sequence = insert.input(0)
    start = sequence.made_by("SequenceConstruct", "SequenceEmpty")
    return None if start is None else start.given + appended[::-1]


@rule("SequenceAt", exact=True, ties=True)
def take_known_item(node: Node) -> Outcome:
    """An item of a list that was just built or split = that tensor, or a Slice"""
    (index,) = node.input(1).ints
    if items := _items(node.input(0)):
        return items[index] if -len(items) <= index < len(items) else NO_MATCH
    split = node.input(0).made_by("SplitToSequence")
    if split is None:
        return NO_MATCH
    x, axis, given = split.input(0), axis_of(split), split.optional(1)
    if given is None and not split.attr("keepdims"):
        return op("Gather", x, index, axis=axis)
    if given is not None and given.rank == 1:
        lengths = given.ints
    else:
        step = max(1, given.ints[0]) if given else 1
        lengths = (step,) * -(-x.size(axis) // step)
    if not -len(lengths) <= index < len(lengths):
        return NO_MATCH
    start = sum(lengths[: index % len(lengths)])
    return sliced(x, {axis: Cut(start, start + lengths[index], 1)})


@rule("ConcatFromSequence", exact=True, ties=True)
def concat_known_items(node: Node) -> Outcome:
    """ConcatFromSequence of a list that was just built = Concat"""
    items, axis = _items(node.input(0)), node.attr("axis")
    if not items:
        return NO_MATCH
    return op(
        "Concat",
        *(op("Unsqueeze", item, [axis]) if node.attr("new_axis") else item for item in items),
        axis=axis,
    )
