"""The operators of sequences, which TFLite lacks, on the tensors of `sequence_parts`.

Whatever reads a sequence unpacks the operators that built it. A Loop or an If hands on the three tensors, and a
node of the kind `PACKED` stands for the sequence until its last reader is lowered.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from graphport.graph import DType, Graph, Node, Value
from graphport.graph.protos import code_of, dtype_of
from graphport.graph.traversal import upstream
from graphport.ops import branch, constant, inline, loop, op, transpose
from graphport.ops.control import BodyFunction
from graphport.ops.lengths import (
    BEYOND,
    flat,
    joined,
    length,
    lengths,
    reshaped,
    scalar,
)
from graphport.ops.parameters import axis_in, axis_of
from graphport.rewrite import NO_MATCH, Outcome, Refused, rule
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.sequence_parts import (
    PACKED,
    Item,
    Parts,
    either,
    ragged_concat,
    single,
)


def _index(given: Value | None, count: Value) -> Value:
    """Counted from the front; the last one if none is given."""
    index = constant([-1], np.int64) if given is None else flat(given)
    return op("Where", op("Less", index, 0), op("Add", index, count), index)


def _unpacked(sequence: Value) -> Parts:
    edits = []
    while edit := sequence.made_by("SequenceInsert", "SequenceErase", "Identity"):
        edits.append(edit)
        sequence = edit.input(0)
    parts, zero = _origin(sequence), constant([0], np.int64)
    for edit in reversed(edits):
        if edit.kind == "SequenceErase":
            index = _index(edit.optional(1), parts.number)
            parts = parts.between(zero, index).then(parts.between(op("Add", index, 1), parts.number))
        elif edit.kind == "SequenceInsert" and (edit.optional(2) is None or parts.item is None):
            parts = parts.then(single(edit.input(1)))
        elif edit.kind == "SequenceInsert":
            index = _index(edit.input(2), parts.number)
            parts = (
                parts.between(zero, index)
                .then(single(edit.input(1)))
                .then(parts.between(index, parts.number))
            )
    return parts


def _origin(sequence: Value) -> Parts:
    if packed := sequence.made_by(PACKED):
        return Parts(packed.input(0), packed.input(1), packed.input(2), packed.attr("item"))
    if empty := sequence.made_by("SequenceEmpty"):
        return Parts.empty(dtype_of(empty.attr("dtype") or 1))
    if listed := sequence.made_by("SequenceConstruct"):
        parts = Parts.empty(listed.input(0).dtype)
        for x in listed.given:
            parts = parts.then(single(x))
        return parts
    if (split := sequence.made_by("SplitToSequence")) and split.optional(1) is None:
        x, axis = split.input(0), axis_of(split)
        stack = transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)])
        return Parts.of_stack(op("Unsqueeze", stack, [axis + 1]) if split.attr("keepdims") else stack)
    if split:
        return _origin(_mapped([sequence], lambda item: [item], [split.input(0).dtype])[0])
    if control := sequence.made_by("If", "Loop"):
        return _origin(_with_tensors(control)[sequence.index])
    raise Refused("its sequence is made in a way that tensors cannot follow")


@lowering("ConcatFromSequence", "SequenceAt", "SequenceLength", exact=True)
def read_sequence(node: Node) -> Outcome:
    """RESHAPE or SLICE of one vector that holds all items"""
    parts = _unpacked(node.input(0))
    if node.kind == "SequenceLength":
        return scalar(parts.number)
    if node.kind == "SequenceAt":
        index = _index(node.input(1), parts.number)
        return reshaped(parts.between(index, op("Add", index, 1)).elements, *parts.shape_at(index))
    shape, is_stacked = parts.shape_at(constant([0], np.int64)), node.attr("new_axis")
    axis = axis_in(node.attr("axis"), len(shape) + is_stacked)
    if not is_stacked and parts.sizes[axis] < 0:
        return ragged_concat(parts, shape, axis)
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    stack = transpose(reshaped(parts.elements, parts.number, *shape), order)
    if is_stacked:
        return stack
    return reshaped(stack, *shape[:axis], op("Mul", parts.number, parts.sizes[axis]), *shape[axis + 1 :])


@lowering("SequenceAt", "SequenceLength", exact=True)
def read_split_sequence(node: Node) -> Outcome:
    """Of a SplitToSequence: a GATHER or SLICE of the tensor that it splits"""
    split = node.input(0).made_by("SplitToSequence")
    if split is None:
        return NO_MATCH
    x, axis, given = split.input(0), axis_of(split), split.optional(1)
    if given is not None and given.rank == 1:
        starts = op("CumSum", flat(given), np.int64(0), exclusive=1)
    else:
        starts = op(
            "Range", np.int64(0), scalar(length(x, axis)), scalar(flat(given)) if given else np.int64(1)
        )
    if node.kind == "SequenceLength":
        return scalar(length(starts, 0))
    if given is None:
        return op("Gather", x, (flat if split.attr("keepdims") else scalar)(node.input(1)), axis=axis)
    ends = joined(op("Slice", starts, [1], [BEYOND]), length(x, axis))
    return op("Slice", x, *(op("Gather", bounds, flat(node.input(1))) for bounds in (starts, ends)), [axis])


@lowering("SequenceMap", exact=True)
def map_by_loop(node: Node) -> Outcome:
    """As a Loop that appends each result"""
    body: Graph = node.attr("body")
    return _mapped(node.given, lambda *items: inline(body, items), [y.dtype for y in body.outputs])


def _mapped(operands: Sequence[Value], build: BodyFunction, dtypes: Sequence[DType]) -> Sequence[Value]:
    """The sequences of what `build` makes of one item of each sequence, and of the other operands whole."""

    def append(step: Value, going: Value, *results: Value) -> list[Value]:
        items = build(*(_item(x, step) if _is_sequence(x) else x for x in operands))
        return [going, *(op("SequenceInsert", *pair) for pair in zip(results, items, strict=True))]

    empties = [op("SequenceEmpty", dtype=code_of(dtype)) for dtype in dtypes]
    return loop(op("SequenceLength", operands[0]), None, empties, append)


def _item(sequence: Value, index: Value) -> Value:
    """As tensors at once, since inference does not know the rank of an item."""
    node = op("SequenceAt", sequence, index).node
    assert node is not None
    item = (read_split_sequence if sequence.made_by("SplitToSequence") else read_sequence)(node)
    assert isinstance(item, Value)
    return item


@rule("If", "Loop", exact=True, required=True)
def carry_sequences_as_tensors(node: Node) -> Outcome:
    """A sequence becomes tensors; a stack of results, if each step of a Loop only appends an item of fixed shape"""
    return _with_tensors(node) if any(map(_is_sequence, node.outputs)) else NO_MATCH


def _is_sequence(x: Value) -> bool:
    return x.facts.container is not None and x.facts.container.HasField("sequence_type")


def _spread(values: Sequence[Value], items: dict[int, Item]) -> Iterator[Value]:
    """Three tensors for each sequence. `items` gets to know the shapes that it holds."""
    for index, value in enumerate(values):
        if _is_sequence(value):
            parts = _unpacked(value)
            items[index] = either(items.get(index), parts.item)
            yield from parts.tensors
        else:
            yield value


def _collected(tensors: Iterator[Value], count: int, items: dict[int, Item]) -> list[Value]:
    return [
        Parts(next(tensors), next(tensors), next(tensors), items[index]).packed()
        if index in items
        else next(tensors)
        for index in range(count)
    ]


def _with_tensors(node: Node) -> list[Value]:
    if node.kind == "Loop":
        return _loop_with_tensors(node)
    items: dict[int, Item] = {}
    then, otherwise = node.attr("then_branch"), node.attr("else_branch")
    results = branch(
        node.input(0), lambda: [*_spread(inline(then), items)], lambda: [*_spread(inline(otherwise), items)]
    )
    return _collected(iter(results), len(node.outputs), items)


def _appended(body: Graph, state: int) -> Value | None:
    """The item of fixed shape that each step appends to a state, if nothing else in the body needs the state."""
    own, after = body.inputs[2 + state], body.outputs[1 + state]
    insert = after.made_by("SequenceInsert")
    if insert is None or insert.input(0) is not own or insert.optional(2) or not insert.input(1).is_static:
        return None
    others = [*body.outputs[: 1 + state], insert.input(1), *body.outputs[2 + state :]]
    readers = upstream(others, lambda _: True)
    return None if own in others or any(own in reader.operands() for reader in readers) else insert.input(1)


def _loop_with_tensors(node: Node) -> list[Value]:
    body: Graph = node.attr("body")
    starts = [node.input(index) for index in range(2, len(body.inputs))]
    stacked = {state: item for state in range(len(starts)) if (item := _appended(body, state))}
    kept = [state for state in range(len(starts)) if state not in stacked]
    items: dict[int, Item] = {}
    firsts = [*_spread([starts[state] for state in kept], items)]
    wanted = [body.outputs[0], *(body.outputs[1 + state] for state in kept), *stacked.values()]

    def advance(step: Value, going: Value, *tensors: Value) -> list[Value]:
        while True:  # until what was assumed of the items' shapes holds for those that the body adds
            assumed = dict(items)
            states = dict(zip(kept, _collected(iter(tensors), len(kept), items), strict=True))
            counters = (
                reshaped(x, lengths(like)) for x, like in zip((step, going), body.inputs, strict=False)
            )
            arguments = [*counters, *(states.get(state, start) for state, start in enumerate(starts))]
            again, *results = inline(body, arguments, results=[*wanted, *body.outputs[1 + len(starts) :]])
            spread = [again, *_spread(results, items)]
            if items == assumed:
                return spread

    results = iter(loop(node.optional(0), node.optional(1), firsts, advance))
    finals = dict(zip(kept, _collected(results, len(kept), items), strict=True))
    for state in stacked:
        finals[state] = _unpacked(starts[state]).then(Parts.of_stack(next(results))).packed()
    return [*(finals[state] for state in range(len(starts))), *results]
