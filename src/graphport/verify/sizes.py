"""Guess sizes for the symbolic and unknown axes of a model's inputs, the likeliest first."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from graphport.verify.hints import Hints
from graphport.verify.subject import Shape

Shapes: TypeAlias = dict[str, tuple[int, ...]]
#: A free axis is known by its symbol, so that equal symbols get equal sizes, or else by its input and place.
Axis: TypeAlias = str | tuple[str, int]

USUAL_LENGTHS = (16, 32, 48, 64, 128, 224, 256, 512, 1024, 4096, 16000)
TINY_SIZES = (1, 2, 3, 4)
SMALLEST_UNIT = 4
USUAL_STRIDE = 32  # a larger one is tried last, since it makes large inputs
MOST_ELEMENTS = 1 << 21  # in an input whose sizes are guessed
GUESSED_RANK = 2


def guesses(declared: Mapping[str, Shape | None], hints: Hints, second: bool) -> list[Shapes]:
    """Shapes to try. The `second` list begins with other sizes for every axis, some of them odd."""
    shapes = {name: _completed(name, shape, hints) for name, shape in declared.items()}
    axes: dict[str, list[int | Axis]] = {
        name: [(name, place) if size is None else size for place, size in enumerate(shape)]
        for name, shape in shapes.items()
    }
    free = list(dict.fromkeys(axis for own in axes.values() for axis in own if not isinstance(axis, int)))
    batches: set[int | Axis] = {axis for axis in free if isinstance(axis, str) and "batch" in axis.lower()}
    if any(len(own) > 1 for own in axes.values()):
        batches |= {own[0] for own in axes.values() if own}
    long = [axis for axis in free if axis not in batches]
    stretched = [name for name, own in axes.items() if not set(own).isdisjoint(long)]
    main = [axis for axis in long if axis in axes[stretched[0]]]

    found: list[Shapes] = []
    for plan in _plans(free, long, main, hints.stride, second):
        guess = {name: tuple(a if isinstance(a, int) else plan[a] for a in own) for name, own in axes.items()}
        if guess not in found and all(math.prod(guess[name]) <= MOST_ELEMENTS for name in stretched):
            found.append(guess)
    return found or [guess]


def _plans(
    free: list[Axis], long: list[Axis], main: list[Axis], stride: int, second: bool
) -> Iterator[dict[Axis, int]]:
    """Sizes for the `free` axes. The `long` ones are no batch, and the `main` ones are those of one input."""
    for batch in (2, 1) if second else (1,):
        short = dict.fromkeys(free, batch)
        for lengths in _lengths(stride, second):
            distinct = dict(zip(long, itertools.cycle(lengths)))
            yield short | distinct
            # Axes without a name may have to equal one another, or be a batch in second place.
            yield short | dict.fromkeys(long, lengths[0])
            yield short | {axis: distinct[axis] for axis in main}
    for size in TINY_SIZES:
        yield dict.fromkeys(free, size)


def _lengths(stride: int, second: bool) -> Iterator[tuple[int, ...]]:
    """Sizes for the axes that are not a batch, which differ so that a swap of two axes shows."""
    unit = min(stride * math.ceil(SMALLEST_UNIT / stride), USUAL_STRIDE)
    if second:
        yield 3 * unit + 1, 2 * unit + 1, unit + 2
        yield 3 * unit, 2 * unit, 5 * unit
    else:
        yield 2 * unit, 3 * unit, 4 * unit
    # A length far below the stride is likely to be rejected, and one far above it is slow.
    usual = sorted(USUAL_LENGTHS, key=lambda length: max(length / stride, stride / length))
    for length in usual:
        yield (length, 2 * length) if second else (length,)
    if second:
        yield from ((length,) for length in usual)
    yield (2 * stride, stride) if second else (stride,)


def _completed(name: str, shape: Shape | None, hints: Hints) -> Shape:
    """A declared shape with the rank and the sizes that the input's readers need."""
    sizes = list((None,) * hints.ranks.get(name, GUESSED_RANK) if shape is None else shape)
    for axis, size in hints.sizes.get(name, {}).items():
        if -len(sizes) <= axis < len(sizes) and not isinstance(sizes[axis], int):
            sizes[axis] = size
    return tuple(sizes)
