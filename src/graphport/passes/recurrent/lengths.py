"""Sequence lengths: a loop that, from step `length` on, keeps a row's state as it is."""

from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, op, traits
from graphport.passes.recurrent.integers import Integers, is_index, widened
from graphport.passes.recurrent.views import view

#: By comparison of the step with the length, and by which of them comes first: whether it means "has ended".
_MEANS_ENDED = {
    ("GreaterOrEqual", 0): True,
    ("LessOrEqual", 1): True,
    ("Less", 0): False,
    ("Greater", 1): False,
}


class Ending(NamedTuple):
    """A Where that tells rows apart by their length."""

    lengths: Value
    #: What the rows take whose sequence has ended, and what the others take.
    ended: Value
    going: Value


def ending(node: Node, integers: Integers) -> Ending | None:
    if node.kind != "Where" or node.output.facts.shape is None or node.output.rank != 2:
        return None
    mask = view(node.input(0))
    test, is_negated = mask.base, False
    while negation := test.made_by("Not"):
        test, is_negated = negation.input(0), not is_negated
    if test.node is None or mask.axes[-1:] not in ((), (None,)):  # it must not tell columns apart
        return None
    for first in (0, 1):
        means_ended = _MEANS_ENDED.get((test.node.kind, first))
        if means_ended is not None and integers.equals(test.node.input(first), integers.step):
            lengths = test.node.input(1 - first)
            if lengths not in integers.loop.varying and is_index(lengths):
                _, then, otherwise = node.given
                is_as_written = means_ended != is_negated
                return Ending(lengths, then, otherwise) if is_as_written else Ending(lengths, otherwise, then)
    return None


def origin(lengths: Value) -> Value:
    """The tensor that holds the same lengths, before changes of shape and widening Casts."""
    while True:
        lengths = widened(lengths)
        node = lengths.made_by(*traits.RESHAPES)
        if node is None:
            return lengths
        lengths = node.input(0)


def covers(bound: Value, lengths: Value) -> bool:
    """Whether the scalar `bound` is at least the longest of the lengths."""
    largest = origin(bound).made_by("Max")
    for each in map(origin, largest.given if largest else [bound]):
        reduction = each.made_by("ReduceMax")  # none is needed for a single length
        if (origin(reduction.input(0)) if reduction else each) is origin(lengths):
            return True
    return False


def as_input(lengths: Value, steps: Value) -> Value:
    """As an operator takes them. The loop accepts any number, but runtimes reject one outside the sequence."""
    flat = lengths if lengths.rank == 1 else op("Reshape", lengths, [-1])
    return cast(op("Clip", flat, 0, cast(steps, flat.dtype)), np.int32)
