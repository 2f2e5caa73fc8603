"""Seeded inputs, drawn from what the model's own constants tell about them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphport.verify import kinds
from graphport.verify.hints import Hints
from graphport.verify.kinds import Kind
from graphport.verify.outline import Port
from graphport.verify.scaling import Scaling
from graphport.verify.sizes import Shapes
from graphport.verify.subject import Array, Tensors, Unverifiable, Values

MOST_COMBINATIONS = 8  # of the inputs that steer branches
NEAR_ZERO = 1 / 64  # stands in for a default of 0, which no factor would vary
WORDS = ("", "a", "net", "graph", "Port")
MASK = Values(choices=(1, 0))
COMMON_LANDMARKS = (0.0, 1.0, -1.0)
PIXEL_VALUES = 256

# For inputs that decide sizes.
MOST_RATES, MILD_RATES = 4, (0.8, 1.25)
LONGEST_EMBEDDING, MILD_SHARE = 1024, 0.1


@dataclass(frozen=True)
class Recipe:
    """What one run is fed."""

    number: int
    kind: Kind
    switches: Mapping[str, float]  # the value of each input that steers a branch
    mild: frozenset[str] = frozenset()  # inputs that decide sizes, and get values that keep those small
    only: str = ""  # if given, the one input that is of the kind; the others are normal


class InputMaker:
    """Makes the inputs of one model."""

    def __init__(
        self,
        ports: Mapping[str, Port],
        hints: Hints,
        promised: Mapping[str, Values],
        defaults: Tensors,
        seed: int,
    ) -> None:
        """`ports` are the inputs that must be fed, and `defaults` those of the others that may be varied."""
        self._ports, self._defaults, self._seed = ports, defaults, seed
        self._values: dict[str, Values] = {}
        #: The inputs that may hold any number.
        self.free: dict[str, Scaling] = {}
        self._soft_masks = set[str]()  # floats that may be masks, or data with zeros
        for name, port in ports.items():
            if port.dtype is None:
                raise Unverifiable(f"input {name!r} is not a tensor")
            hint, whole = hints.values.get(name), port.dtype.kind in "iu"
            scaling, named = hints.scalings.get(name, Scaling()), "mask" in name.lower()
            if name in promised:
                self._values[name] = promised[name]
            elif port.dtype.kind == "b" or (whole and named) or scaling.shuts:
                self._values[name] = MASK
            elif hint and (whole or not hint.choices):  # a float that is compared may be anything
                self._values[name] = hint
            elif whole and scaling.is_truth:
                self._values[name] = MASK
            elif port.dtype.kind == "f" or (whole and port.dtype.itemsize > 2):
                self.free[name] = scaling
                self._soft_masks.update([name] * (named or scaling.is_truth))

    @property
    def has_masks(self) -> bool:
        """Whether some input is a mask of several elements."""
        masks = self._soft_masks | {name for name, values in self._values.items() if values is MASK}
        return any(not set(self._ports[name].shape or ()) <= {1} for name in masks)

    def recipes(self, always: Sequence[Kind], further: Sequence[Kind]) -> tuple[list[Recipe], list[Recipe]]:
        """The runs that are always made, with one for each way through the branches, and further ones."""
        switches = {
            name: self._values[name].choices
            for name, port in self._ports.items()
            if name in self._values and self._values[name].choices and set(port.shape or ()) <= {1}
        }
        settings = _settings(list(switches.values()), self._seed)
        first = [always[0]] * (len(settings) - 1) + [*always]
        recipes = [
            Recipe(number, kind, dict(zip(switches, setting, strict=True)))
            for number, (kind, setting) in enumerate(zip([*first, *further], itertools.cycle(settings)))
        ]
        return recipes[: len(first)], recipes[len(first) :]

    def feed(self, recipe: Recipe, shapes: Shapes) -> Tensors:
        """The inputs of one run."""
        generator = np.random.default_rng([self._seed, recipe.number])
        with np.errstate(all="ignore"):  # a value may be too large for its type, which drops the run
            feed = {name: self._one(generator, recipe, name, shape) for name, shape in shapes.items()}
        for name, default in self._defaults.items() if recipe.kind.second_size else ():
            if default.dtype.kind == "f":  # near the default, and of its sign: it may be a variance
                near = np.where(default == 0, NEAR_ZERO, default) * generator.uniform(0.5, 1.5, default.shape)
                feed[name] = np.asarray(near, default.dtype)
        return feed

    def _one(
        self, generator: np.random.Generator, recipe: Recipe, name: str, shape: tuple[int, ...]
    ) -> Array:
        dtype, kind, values = np.dtype(self._ports[name].dtype), recipe.kind, self._values.get(name)
        if recipe.only not in ("", name):
            kind = kinds.NORMAL
        if name in recipe.switches:
            return np.full(shape, recipe.switches[name]).astype(dtype)
        if values is MASK or (name in self._soft_masks and kind.masks != "random"):
            return _mask(generator, kind, shape).astype(dtype)
        if kind.evidence and name in self.free and name not in recipe.mild:
            evident = _evident(generator, kind, self.free[name], shape)
            if evident is not None:
                return in_type(evident, dtype)
        drawn = _draw(generator, kinds.NORMAL if kind.evidence else kind, dtype, shape, values)
        if name in recipe.mild and dtype.kind == "f" and values is None:
            drawn = _milder(generator, np.asarray(drawn))
        return np.asarray(drawn, dtype)


def in_type(numbers: Array, dtype: np.dtype[Any]) -> Array:
    """The nearest values that a type holds."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        numbers = np.clip(np.round(numbers), limits.min, np.nextafter(limits.max, 0))
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(dtype)


def _settings(switches: list[tuple[float, ...]], seed: int) -> list[tuple[float, ...]]:
    """Every combination of the switches' values; or of too many, each value once and the rest at random."""
    if math.prod(map(len, switches)) <= MOST_COMBINATIONS:
        return list(itertools.product(*switches))
    generator = np.random.default_rng(seed)
    return [
        tuple(values[row if row < len(values) else generator.integers(len(values))] for values in switches)
        for row in range(MOST_COMBINATIONS)
    ]


def _milder(generator: np.random.Generator, drawn: Array) -> Array:
    """A few numbers are taken for rates or factors, and a vector for an embedding. More are the data itself."""
    if drawn.size <= MOST_RATES:
        return generator.uniform(*MILD_RATES, drawn.shape)
    return drawn * MILD_SHARE if drawn.size <= LONGEST_EMBEDDING else drawn


def _mask(generator: np.random.Generator, kind: Kind, shape: tuple[int, ...]) -> Array:
    mask = np.asarray(generator.integers(2, size=shape))
    if not mask.ndim or not mask.size:
        return mask
    rows = mask.reshape(-1, shape[-1])
    if kind.masks == "left padding" and shape[-1] > 1:
        rows[...] = np.arange(shape[-1]) >= generator.integers(1, shape[-1], (len(rows), 1))
    else:
        rows[:, 0] = 1
    if kind.masks == "empty row":
        rows[-1] = 0
    return mask


def _evident(
    generator: np.random.Generator, kind: Kind, scaling: Scaling, shape: tuple[int, ...]
) -> Array | None:
    """Values as the model's constants suggest them, if they do."""
    if kind.evidence == "wide":
        return np.asarray(generator.integers(*kind.integers, shape)) if scaling.is_wide else None
    if kind.evidence == "landmarks":
        landmarks = list(dict.fromkeys([*scaling.landmarks, *COMMON_LANDMARKS]))
        return generator.permutation(np.resize(generator.permutation(landmarks), math.prod(shape))).reshape(
            shape
        )
    if not scaling.is_telling:
        return None
    if kind.evidence == "range" and scaling.is_pixels:
        return np.asarray(generator.integers(PIXEL_VALUES, size=shape))
    draws = generator.random(shape) if kind.evidence == "range" else generator.standard_normal(shape)
    return fitted(scaling.mean, shape) + fitted(scaling.deviation, shape) * draws


def fitted(constant: Array, shape: tuple[int, ...]) -> Array:
    """A constant in the shape of an input. One that is larger stands in with one of its values."""
    try:
        return np.broadcast_to(constant, shape)
    except ValueError:
        return np.full(shape, constant.flat[0])


def _draw(
    generator: np.random.Generator,
    kind: Kind,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    values: Values | None,
) -> Any:
    if dtype.kind in "OSU":
        return generator.choice(WORDS, shape)
    if values and values.choices:
        chosen = generator.choice(values.choices, shape)
        if chosen.ndim:
            chosen[..., :1] = values.choices[0]  # it may be a mask, which leaves something in each row
        return chosen.astype(dtype)
    if values is None and dtype.kind not in "iu":
        return kind.floats(np.asarray(generator.standard_normal(shape, np.float32)))
    low, high = (values.low, values.high) if values else kind.integers
    if values and kind is kinds.POSITIVE:  # so few indices that they repeat
        high = min(high, low + 2)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        # Narrow integers are pixels, samples or quantized values.
        if values is None and dtype.itemsize <= 2 and kind is not kinds.POSITIVE:
            shrink = 4 if kind is kinds.NORMAL and limits.min else 1
            low, high = limits.min // shrink, limits.max // shrink
        low, high = max(low, limits.min), max(min(high, limits.max), limits.min)
    if kind is kinds.ZEROS:
        return np.full(shape, min(max(0, low), high))
    return generator.integers(low, high, shape, endpoint=True)
