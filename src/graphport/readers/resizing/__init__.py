"""What `--input` does to a size that the file fixes, for any format.

A new batch size is carried through the graph, and any other new size is checked against its Reshapes.
"""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

from graphport.errors import InputError
from graphport.graph import Graph, Model, Shape, Value, sizes
from graphport.graph.model import Samples
from graphport.options import ReadOptions, RequestedShape
from graphport.readers.faults import abridged
from graphport.readers.interface import WhereOpen, requested_shape
from graphport.readers.resizing.carrying import Carrier
from graphport.readers.resizing.places import STACKED, Batch, Batched, Place, Stopped, measured
from graphport.readers.resizing.reshapes import misfit

Read = Callable[[ReadOptions], Model]

_BATCH_WORD = re.compile(r"batch", re.IGNORECASE)
_LENGTH_WORD = re.compile(r"seq|time|len|step|frame|token|height|width|^[thw]$", re.IGNORECASE)


@dataclass(frozen=True)
class _Change:
    """A new size for what may be the batch."""

    old: int
    new: int | str
    #: By the names of the inputs.
    axes: Mapping[str, int]
    #: Whether the name of the size says that it is the batch, and whether that or its position does.
    is_named: bool
    is_certain: bool


def read_resized(
    read: Read, options: ReadOptions, reveal: Callable[[Model], Model], any_batch: Container[str]
) -> Model:
    """The model that `read` gives, with the shapes that `options` ask for.

    `reveal` gives an equal model of which more shapes are known. The operators of `any_batch` come only from
    layers that the reader itself builds for whatever batch it is given.
    """
    asked = {name: shape for name, shape in options.inputs.items() if shape and name not in options.consts}
    try:
        declared = read(_with_shapes(options, {name: WhereOpen(shape) for name, shape in asked.items()}))
    except InputError:  # the file's own sizes do not fit, and the new ones may
        return read(options)
    shapes = {value.name or "": value.shape for value in declared.graph.inputs if value.name in asked}
    asked = {name: asked[name] for name in shapes}

    def at(wanted: Mapping[str, RequestedShape]) -> Model:
        if all(requested_shape(name, wanted[name]) == shape for name, shape in shapes.items()):
            return declared
        resized = read(_with_shapes(options, wanted))
        if problem := misfit(reveal(declared), reveal(resized)):
            raise InputError(
                f"--input changes a size that the model depends on: {problem}. "
                "Export the model at the new size, or with that axis dynamic."
            )
        return resized

    if not declared.indexes_batch and (change := _batch_change(shapes, asked)):
        singly = {
            name: tuple(change.old if axis == change.axes.get(name) else n for axis, n in enumerate(shape))
            for name, shape in asked.items()
        }
        try:
            single = at(singly)
            model, axes = _batched(reveal(single), change)
            samples = Samples(single, _with_shapes(options, singly), change.old, change.axes, axes)
            return replace(model, samples=samples)
        except Stopped as stopped:
            is_vector = all(len(shapes[name]) == 1 for name in change.axes) and change.old > 1
            is_batch = change.is_named or (change.is_certain and not stopped.is_length and not is_vector)
            if is_batch and stopped.node.kind not in any_batch:
                raise _refusal(change, str(stopped)) from None
    return at(asked)


def _with_shapes(options: ReadOptions, shapes: Mapping[str, RequestedShape]) -> ReadOptions:
    return replace(options, inputs={**options.inputs, **shapes})


def _batch_change(shapes: Mapping[str, Shape], asked: Mapping[str, RequestedShape]) -> _Change | None:
    """The batch is the size that is called so, or else the first axis, or else the second of time-major data."""

    def word(name: str, axis: int) -> str:
        """What the user called a size. The name that a `?` gets says nothing."""
        size = asked[name][axis]
        return "" if isinstance(size, int) else "?" if size == f"{name}_{axis}" else size

    changed = {
        (name, axis): old
        for name, shape in shapes.items()
        for axis, old in enumerate(shape)
        if isinstance(old, int) and 0 < old != asked[name][axis] and not _LENGTH_WORD.search(word(name, axis))
    }
    named = [place for place in changed if _BATCH_WORD.search(word(*place))]
    leading = sorted((place for place in changed if place[1] == 0), key=changed.__getitem__)
    time_major = [
        (name, axis)
        for (name, axis), old in changed.items()
        if axis == 1 and (old == 1 or (len(shapes[name]) == 3 and shapes[name][0] != 1))
    ]
    if not (candidates := [*named, *leading, *time_major]):
        return None
    first = candidates[0]
    old, new, axes = changed[first], asked[first[0]][first[1]], dict([first])
    for name, shape in shapes.items():
        for axis, size in enumerate(asked[name]):
            is_same = size == new or (word(name, axis) == word(*first) == "?" and (axis == 0 or old == 1))
            was_open = not isinstance(shape[axis], int) and size == new and (axis == 0 or word(*first))
            if was_open or (is_same and shape[axis] == old):
                axes.setdefault(name, axis)
    return _Change(old, new, axes, is_named=bool(named), is_certain=bool(named or leading))


def _batched(single: Model, change: _Change) -> tuple[Model, dict[str, int | None]]:
    """With the batch axis of each output that has one."""
    size = sizes.named(change.new) if isinstance(change.new, str) else change.new
    inputs = {}
    for old in single.graph.inputs:
        axis = change.axes.get(old.name or "")
        shape = old.facts.shape if axis is None else (*old.shape[:axis], size, *old.shape[axis + 1 :])
        inputs[old] = Value(old.facts._replace(shape=shape), old.name)
        inputs[old].notes = old.notes
    first = next(value for value in inputs.values() if value.name in change.axes)
    batch = Batch(change.old, size, measured(first, change.axes[first.name or ""]))
    carrier = Carrier(batch, is_certain=change.is_certain)
    for old, new in inputs.items():
        is_batched = old.name in change.axes
        carrier.made[old] = Batched(old, new, Place(change.axes[old.name or ""])) if is_batched else new

    outputs, axes = [], {}
    for name, item in zip(single.output_names, carrier.run(single.graph), strict=True):
        if isinstance(item, Batched):
            if name in single.state.values():
                raise _refusal(change, f"the samples all write the variable behind {name!r}")
            place = _output_place(item, name, change)
            axes[name], item = None if place == STACKED else place.axis, carrier.at(item, place)
        outputs.append(item)
    graph = Graph(list(inputs.values()), outputs)
    graph.name = single.graph.name
    warnings = list(single.warnings)
    if looped := abridged([node.label for node in carrier.looped]):
        warnings.append(f"These run in a loop, once for each sample, which is slow: {looped}.")
    return replace(single, graph=graph, warnings=warnings), axes


def _output_place(item: Batched, name: str, change: _Change) -> Place:
    """The answers follow each other along one axis: the batch's own, or else the first."""
    shape, place = item.source.facts.shape, item.place
    if change.old > 1:
        if place.outer != 1:
            raise _refusal(change, f"the output {name!r} interleaves the samples")
        return place
    if shape is None or (item.is_sure and place != STACKED and shape[place.axis] == 1):
        return place
    if shape[:1] == (1,):
        return Place(0)
    return place if place == STACKED or shape[place.axis] == 1 else Place(0)


def _refusal(change: _Change, reason: str) -> InputError:
    name, axis = next(iter(change.axes.items()))
    return InputError(
        f"--input {name}: the batch on axis {axis} cannot go from {change.old} to {change.new}, because {reason}. "
        "Export the model with a dynamic batch, or cut it ahead of that with --output. "
        "If the axis is no batch, call its size `length`."
    )
