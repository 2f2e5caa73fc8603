"""Where the samples of a batch lie in a tensor, and how they are moved to another place.

Shapes here are those of the source, at the batch size that it was exported with. With that size at 1, the samples
may lie anywhere, since a Reshape and a Transpose put them elsewhere. With a larger one, they stay where they are.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from graphport.graph import Facts, Node, NotKnown, Shape, Size, Value, sizes
from graphport.ops import constant, op, transpose
from graphport.ops.evaluation import evaluated
from graphport.ops.lengths import joined, reshaped

#: In place of an axis: the samples are stacked on a first axis that the source's tensor lacks.
ADDED = -1


class Blocked(Exception):
    """The batch cannot be carried through a node. The message completes a sentence that begins with its name."""


class Stopped(Exception):
    """The node at which the batch could not be carried on."""

    def __init__(self, node: Node, reason: str, *, is_length: bool = False) -> None:
        super().__init__(f"{node.label} {reason}")
        self.node = node
        #: Whether the node shows that the axis counts steps or pixels.
        self.is_length = is_length


class Place(NamedTuple):
    """An axis is read as (`outer`, batch, rest), as when steps or windows are merged with the batch."""

    axis: int
    outer: Size = 1

    def offset(self, shape: Shape) -> Size:
        """The product of the sizes ahead of the batch. A Reshape leads from one place to another of equal offset."""
        return 1 if self.axis == ADDED else sizes.product(shape[: self.axis]) * self.outer


STACKED = Place(ADDED)


class Batched(NamedTuple):
    """The new form of a tensor that differs from sample to sample."""

    source: Value
    value: Value
    place: Place
    #: False once a Reshape left a choice, as between two axes of size 1.
    is_sure: bool = True


#: What stands for a tensor of the source. A plain value is the same for all samples.
Item: TypeAlias = Value | Batched


def shared(item: Item) -> Value:
    assert isinstance(item, Value), "it differs from sample to sample"
    return item


def measured(x: Value, axis: int) -> Value:
    """One size as a vector, in a form that every opset has."""
    size = x.shape[axis]
    return joined(size) if isinstance(size, int) else op("Gather", op("Shape", x), [axis])


def entry(vector: Value, index: int) -> Value:
    taken = op("Gather", vector, [index])
    return taken if taken.constant is None else constant(taken.constant)


def with_entry(vector: Value, index: int, new: Value | int) -> Value:
    return joined(*(new if at == index else entry(vector, at) for at in range(vector.size(0))))


def computed(kind: str, a: Value, b: Value | int) -> Value:
    """A product or quotient of lengths, as a constant where it can be."""
    b = b if isinstance(b, Value) else joined(b)
    if b.constant is not None and b.ints == (1,):
        return a
    if kind == "Mul" and a.constant is not None and a.ints == (1,):
        return b
    result = op(kind, a, b)
    return result if result.constant is None else constant(result.constant)


def regrouped(x: Value, parts: list[Value]) -> Value:
    """`x` in the shape that these lengths make up."""
    varying = [part for part in parts if part.constant is None]
    if len(varying) == 1 and all(part.ints[0] > 0 for part in parts if part.constant is not None):
        result = op("Reshape", x, joined(*(-1 if part.constant is None else part for part in parts)))
    else:
        result = reshaped(x, *parts)
    return x if result.facts.shape == x.shape else result


@dataclass(frozen=True)
class Batch:
    """The change from `old` samples to `new` ones. `length` holds the new count as a vector."""

    old: int
    new: Size
    length: Value

    def inner(self, shape: Shape, place: Place) -> Size | None:
        """The size of what follows the batch within its axis. `None` if the axis cannot be read so."""
        inner = sizes.exact_quotient(shape[place.axis], place.outer * self.old)
        return inner if isinstance(inner, int) or isinstance(place.outer, int) else None

    def places_at(self, shape: Shape, offset: Size) -> list[Place]:
        """The places of this offset: first the axes that hold the batch alone, then those that it leads."""
        found = []
        for axis in range(len(shape)):
            outer = sizes.exact_quotient(offset, sizes.product(shape[:axis]))
            if outer is not None and self.inner(shape, Place(axis, outer)) is not None:
                found.append(Place(axis, outer))
        return sorted(found, key=lambda place: (shape[place.axis] != self.old, place.outer != 1))

    def batched(self, source: Value, value: Value, place: Place, *, is_sure: bool = True) -> Batched:
        """It also tells `value` the sizes that follow from the source's, which inference may not find."""
        if source.facts.shape is not None:
            shape = list(source.shape)
            if place.axis == ADDED:
                shape.insert(0, self.new)
            else:
                shape[place.axis] = shape[place.axis] // self.old * self.new
            value.facts = value.facts.refined(Facts(source.facts.dtype, tuple(shape)))
        return Batched(source, value, place, is_sure)

    def source_lengths(self, x: Batched) -> list[Value]:
        """The sizes that the source's tensor has."""

        def one(axis: int, size: Size) -> Value:
            if isinstance(size, int):
                return joined(size)
            if axis == x.place.axis:
                return computed("Mul", computed("Div", measured(x.value, axis), self.length), self.old)
            return measured(x.value, axis + (x.place.axis == ADDED))

        return [one(axis, size) for axis, size in enumerate(x.source.shape)]

    def grown(self, length: Value) -> Value:
        """The new length of an axis that holds the batch."""
        return computed("Mul", computed("Div", length, self.old), self.length)

    def moved(self, x: Batched, place: Place) -> Value:
        if place == x.place:
            return x.value
        assert self.old == 1, "only single samples can be moved"
        shape, lengths, value = x.source.shape, self.source_lengths(x), x.value
        if x.place.offset(shape) != place.offset(shape):
            if x.place.offset(shape) != 1:
                before, after = self._around(shape, lengths, x.place)
                value = _axis_moved(regrouped(value, [*before, self.length, *after]), len(before), 0)
            if place.offset(shape) != 1:
                before, after = self._around(shape, lengths, place)
                value = _axis_moved(regrouped(value, [self.length, *before, *after]), 0, len(before))
        return self.batched(x.source, regrouped(value, self.lengths_at(lengths, place)), place).value

    def spread(self, x: Value, place: Place) -> Value:
        """A tensor that is the same for all samples, once for each of them."""
        if self.old > 1:
            x = self._one_sample(x, place)
        lengths = [measured(x, axis) for axis in range(x.rank)]
        if place.axis != ADDED and x.shape[place.axis] == 1:
            return op(
                "Expand",
                x,
                joined(*[1] * place.axis, self.length, *[1] * (x.rank - place.axis - 1)),
            )
        single = Batch(1, self.new, self.length)
        before, after = single._around(x.shape, lengths, place)
        apart = regrouped(x, [*before, joined(1), *after])
        copies = op("Expand", apart, joined(*[1] * len(before), self.length, *[1] * len(after)))
        return regrouped(copies, single.lengths_at(lengths, place))

    def _one_sample(self, x: Value, place: Place) -> Value:
        """What a tensor that was made for the old batch holds for each sample."""
        if (fill := x.made_by("ConstantOfShape", "Expand")) and x.shape[place.axis] == self.old:
            index = place.axis - x.rank
            small = fill.input(0).shape if fill.kind == "Expand" else ()
            if len(small) < -index or small[index] == 1:
                target = with_entry(fill.given[-1], index + fill.given[-1].size(0), 1)
                return op(fill.kind, *fill.given[:-1], target, **fill.attributes)
        contents, offset = evaluated(x), place.offset(x.shape)
        if contents is None or not isinstance(offset, int):
            raise Blocked(f"reads {x.label}, which has room for exactly {self.old} samples")
        rows = contents.reshape(offset, self.old, contents.size // max(offset * self.old, 1))
        if not np.array_equal(rows, np.broadcast_to(rows[:, :1], rows.shape)):
            raise Blocked(f"reads {x.label}, which differs for each of the {self.old} samples")
        shape = [size // self.old if axis == place.axis else size for axis, size in enumerate(contents.shape)]
        return constant(rows[:, 0].reshape(shape))

    def lengths_at(self, lengths: list[Value], place: Place) -> list[Value]:
        if place.axis == ADDED:
            return [self.length, *lengths]
        return [self.grown(length) if axis == place.axis else length for axis, length in enumerate(lengths)]

    def _around(self, shape: Shape, lengths: list[Value], place: Place) -> tuple[list[Value], list[Value]]:
        """The lengths ahead of a single sample's batch and behind it."""
        if place.axis == ADDED:
            return [], lengths
        whole, inner = lengths[place.axis], self.inner(shape, place)
        if isinstance(place.outer, int):
            halves = joined(place.outer), computed("Div", whole, place.outer)
        elif isinstance(inner, int):
            halves = computed("Div", whole, inner), joined(inner)
        else:
            raise NotKnown("shape", whole)
        before = [*lengths[: place.axis], *halves[: place.outer != 1]]
        return before, [*halves[1 : 1 + (inner != 1)], *lengths[place.axis + 1 :]]


def _axis_moved(x: Value, axis: int, to: int) -> Value:
    order = [other for other in range(x.rank) if other != axis]
    order.insert(to, axis)
    return transpose(x, order)
