"""Guess sizes for the symbolic and unknown axes of a model's inputs, the likeliest first."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeAlias

from graphport.verify.hints import Hints
from graphport.verify.subject import Shape

Shapes: TypeAlias = dict[str, tuple[int, ...]]

USUAL_LENGTHS = (16, 32, 48, 64, 128, 224, 256, 512, 1024, 4096, 16000)
SMALLEST_UNIT = 4
USUAL_STRIDE = 32  # a larger one is tried last, since it makes large inputs
MOST_ELEMENTS = 1 << 21  # in an input whose sizes are guessed
GUESSED_RANK = 2


def guesses(declared: Mapping[str, Shape | None], hints: Hints, second: bool) -> list[Shapes]:
    """Shapes to try. The `second` list begins with other sizes for every axis, some of them odd."""
    shapes = {name: _completed(name, shape, hints) for name, shape in declared.items()}
    # An axis is known by its symbol, so that equal symbols get equal sizes.
    axes: dict[str, list[Hashable]] = {
        name: [(name, axis) if size is None else size for axis, size in enumerate(shape)]
        for name, shape in shapes.items()
    }
    free = list(dict.fromkeys(key for keys in axes.values() for key in keys if not isinstance(key, int)))
    batches = {keys[0] for keys in axes.values() if keys and max(map(len, axes.values())) > 1}
    batches |= {key for key in free if isinstance(key, str) and "batch" in key.lower()}
    long = [key for key in free if key not in batches]
    main = [key for key in long if key in next(keys for keys in axes.values() if long[0] in keys)]

    def plans() -> Iterator[dict[Hashable, int]]:
        for batch in (2, 1) if second else (1,):
            for lengths in _lengths(hints.stride, second):
                distinct = {key: lengths[place % len(lengths)] for place, key in enumerate(long)}
                # Axes without a name may have to equal one another, or be a batch in second place.
                for chosen in (
                    distinct,
                    dict.fromkeys(long, lengths[0]),
                    {key: distinct[key] for key in main},
                ):
                    yield dict.fromkeys(free, batch) | chosen
        for size in (1, 2, 3, 4):
            yield dict.fromkeys(free, size)

    found: list[Shapes] = []
    for plan in plans():
        guess = {
            name: tuple(k if isinstance(k, int) else plan[k] for k in keys) for name, keys in axes.items()
        }
        small = all(math.prod(guess[name]) <= MOST_ELEMENTS for name in axes if set(axes[name]) & {*long})
        if small and guess not in found:
            found.append(guess)
    return found or [guess]


def _lengths(stride: int, second: bool) -> Iterator[tuple[int, ...]]:
    """Sizes for the axes that are not a batch, which differ so that a swap of two axes shows."""
    unit = min(stride * math.ceil(SMALLEST_UNIT / stride), USUAL_STRIDE)
    if second:
        yield 3 * unit + 1, 2 * unit + 1, unit + 2
        yield 3 * unit, 2 * unit, 5 * unit
    else:
        yield 2 * unit, 3 * unit, 4 * unit
    # An axis shorter than the stride can leave a pool less than one window. ONNX Runtime makes something up
    # for that and LiteRT fails, so the nearest lengths come first and the shortest last.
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
