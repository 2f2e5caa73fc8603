"""Taking tensors apart and joining them: runs of Slice, Concat, Split and Pad."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value
from graphport.ops import constant, multi, op, rebuild
from graphport.ops.matching import scalar_of
from graphport.ops.parameters import ENDLESS, Cut, axis_of, cuts, indices_of, padding
from graphport.rewrite import NO_MATCH, Editor, Outcome, graph_pass, rule

#: Merging nested Concats copies their input lists, so a long chain of them stops growing one here.
MAX_MERGED_INPUTS = 256


def sliced(x: Value, parts: Mapping[int, Cut]) -> Value:
    """A Slice with constant bounds."""
    if not parts:
        return x
    starts, ends, steps = (np.array(column, np.int64) for column in zip(*parts.values(), strict=True))
    return op("Slice", x, starts, ends, list(parts), steps)


def constant_cuts(node: Node) -> dict[int, Cut]:
    """A Slice's cuts, without those that take a whole axis. Raises `NotKnown` if a bound is not a number."""
    shape, result = node.input(0).shape, node.output.shape
    for bound in node.given[1:3]:
        if bound.constant is None:
            raise NotKnown("content", bound)
    return {axis: cut for axis, cut in cuts(node).items() if cut.step < 0 or result[axis] != shape[axis]}


def _taken(cut: Cut, x: Value, axis: int) -> range:
    if cut.step < 0 and isinstance(cut.end, int) and cut.end >= ENDLESS:
        raise NotKnown("shape", x)
    return indices_of(cut, x.size(axis))


def _cut_of(indices: range) -> Cut:
    if not indices:
        return Cut(0, 0, 1)
    end = indices[-1] + (1 if indices.step > 0 else -1)
    return Cut(indices.start, end if end >= 0 else np.iinfo(np.int64).min, indices.step)


@rule("Slice", exact=True)
def merge_slices(outer: Node) -> Outcome:
    """Slice(Slice(x)) = one Slice"""
    inner = outer.input(0).made_by("Slice")
    if inner is None:
        return NO_MATCH
    x, parts = inner.input(0), constant_cuts(inner)
    for axis, cut in constant_cuts(outer).items():
        if axis in parts:
            first, second = _taken(parts[axis], x, axis), _taken(cut, outer.input(0), axis)
            start, step = first.start + second.start * first.step, first.step * second.step
            cut = _cut_of(range(start, start + step * len(second), step))
        parts[axis] = cut
    return sliced(x, parts)


@rule("Slice", exact=True, ties=True)
def slice_one_part(node: Node) -> Outcome:
    """A Slice that lies within one input of a Concat = a Slice of that input"""
    concat = node.input(0).made_by("Concat")
    if concat is None or (axis := axis_of(concat)) not in (parts := constant_cuts(node)):
        return NO_MATCH
    taken, offset = _taken(parts[axis], concat.output, axis), 0
    for part in concat.given if taken else ():
        own = range(taken.start - offset, taken.stop - offset, taken.step)
        if own[0] in range(part.size(axis)) and own[-1] in range(part.size(axis)):
            del parts[axis]
            return sliced(part, parts if own == range(part.size(axis)) else {**parts, axis: _cut_of(own)})
        offset += part.size(axis)
    return NO_MATCH


@rule("Split", exact=True)
def split_what_was_joined(node: Node) -> Outcome:
    """Split(Concat(a, b)) = a, b, where the parts are the same"""
    concat = node.input(0).made_by("Concat")
    if concat is None or [part.shape for part in concat.given] != [part.shape for part in node.outputs]:
        return NO_MATCH
    return concat.given


@rule("Concat", exact=True)
def join_what_was_split(node: Node) -> Outcome:
    """Concat(Split(x)) = x, and a Concat of adjacent Slices of x = one Slice"""
    parts, axis = node.given, axis_of(node)
    if (split := parts[0].made_by("Split")) and tuple(parts) == split.outputs and axis_of(split) == axis:
        return split.input(0)
    slices = [found for part in parts if (found := part.made_by("Slice"))]
    if len(slices) < len(parts) or any(found.input(0) is not slices[0].input(0) for found in slices):
        return NO_MATCH
    spans = [_span(found) for found in slices]
    ranges = [span[1] for span in spans if span and span[0] == axis]
    if len(ranges) < len(parts) or any(a.stop != b.start for a, b in itertools.pairwise(ranges)):
        return NO_MATCH
    return sliced(slices[0].input(0), {axis: Cut(ranges[0].start, ranges[-1].stop, 1)})


@rule("Concat", exact=True)
def merge_concats(outer: Node) -> Outcome:
    """Concat(Concat(a, b), c) = Concat(a, b, c)"""
    nested = {
        part: inner
        for part in outer.given
        if (inner := part.made_by("Concat")) and axis_of(inner) == axis_of(outer)
    }
    if (
        not nested
        or len(outer.inputs) + sum(len(inner.inputs) for inner in nested.values()) > MAX_MERGED_INPUTS
    ):
        return NO_MATCH
    return rebuild(
        outer,
        *(value for part in outer.given for value in (nested[part].given if part in nested else [part])),
    )


@rule("Concat", exact=True, ties=True)
def tidy_concat(node: Node) -> Outcome:
    """A Concat needs no empty inputs, and adjacent constant ones are one"""
    axis = node.attr("axis")
    filled = [part for part in node.given if not part.facts.shape or part.shape[axis] != 0] or node.given[:1]
    parts: list[Value] = []
    for is_constant, group in itertools.groupby(filled, lambda part: part.is_stored):
        run = list(group)
        joinable = is_constant and len(run) > 1 and node.output.facts.shape is not None
        parts += [constant(np.concatenate([part.array for part in run], axis))] if joinable else run
    return rebuild(node, *parts) if len(parts) < len(node.inputs) else NO_MATCH


@rule("Pad", exact=True)
def merge_pads(outer: Node) -> Outcome:
    """Pad(Pad(x)) = one Pad, if both add the same constant"""
    inner = outer.input(0).made_by("Pad")
    if inner is None or (fill := pad_value(outer)) is None or pad_value(inner) != fill:
        return NO_MATCH
    first, second = constant_padding(inner), constant_padding(outer)
    if (first < 0).any() or (second < 0).any():
        return NO_MATCH
    return op("Pad", inner.input(0), (first + second).T.ravel(), outer.optional(2))


def constant_padding(pad: Node) -> Array:
    """For each axis, a row of what a Pad adds before and after. Raises `NotKnown` if these are not numbers."""
    if pad.input(1).constant is None:
        raise NotKnown("content", pad.input(1))
    return np.array(padding(pad), np.int64)


def pad_value(pad: Node) -> float | None:
    """The constant that a Pad adds, if it adds one and it is known."""
    if pad.attr("mode") != "constant":
        return None
    return scalar_of(pad.optional(2)) if pad.optional(2) else 0.0


@graph_pass(exact=True)
def split_for_slices(editor: Editor) -> None:
    """Slices that share out one axis of a tensor between them = one Split"""
    families: dict[tuple[Value, int, object], list[tuple[range, Node]]] = {}
    for node in editor.nodes():
        if node.kind == "Slice" and (span := _span(node)):
            families.setdefault((node.input(0), span[0], node.graph), []).append((span[1], node))
    for (_, axis, _), members in families.items():
        members.sort(key=lambda member: member[0].start)
        slices = [node for _, node in members]
        x = slices[0].input(0)  # an earlier edit may have replaced it
        if _tiles([taken for taken, _ in members], x.size(axis)):
            parts = multi("Split", len(members), x, [len(taken) for taken, _ in members], axis=axis)
            editor.replace({node.output: part for node, part in zip(slices, parts, strict=True)})


def _tiles(ranges: Sequence[range], length: int) -> bool:
    return [0, *(taken.stop for taken in ranges)] == [*(taken.start for taken in ranges), length]


def _span(node: Node) -> tuple[int, range] | None:
    """The axis and the indices of a Slice that takes one unbroken stretch of one axis of known length."""
    try:
        parts = constant_cuts(node)
        if len(parts) != 1:
            return None
        ((axis, cut),) = parts.items()
        taken = _taken(cut, node.input(0), axis)
    except NotKnown:
        return None
    return (axis, taken) if taken and taken.step == 1 else None
