"""Seeded inputs of several kinds. Each kind shows faults that the others hide."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphport.verify.hints import Hints
from graphport.verify.outline import Port
from graphport.verify.sizes import Shapes, guesses
from graphport.verify.subject import Array, Tensors, Unverifiable, Values

MOST_COMBINATIONS = 8  # of the inputs that steer branches
NEAR_ZERO = 1 / 64  # stands in for a default of 0, which no factor would vary
WORDS = ("", "a", "net", "graph", "Port")

# For inputs that decide sizes.
MOST_RATES, MILD_RATES = 4, (0.8, 1.25)
LONGEST_EMBEDDING, MILD_SHARE = 1024, 0.1


@dataclass(frozen=True)
class Kind:
    """A kind of input."""

    name: str
    floats: Callable[[Array], Array]  # from standard normal draws
    integers: tuple[int, int]  # the range where nothing else is known
    second_size: bool = False  # such a run also varies the inputs that have a default


NORMAL = Kind("normal", lambda draws: draws, (1, 5))
ZEROS = Kind("zero", np.zeros_like, (0, 0))
# What Log, Sqrt and rates accept.
POSITIVE = Kind("positive", lambda draws: 0.1 + np.abs(draws) % 0.9, (1, 1))
ALWAYS = (NORMAL, Kind("mostly negative", lambda draws: 3 * draws - 3, (-6, 3), second_size=True), ZEROS)
# For models that are cheap to run, and in place of runs that were dropped.
FURTHER = (
    POSITIVE,
    Kind("large", lambda draws: 64 * draws + 32, (-300, 300), second_size=True),
    Kind("small", lambda draws: draws / 1024, (0, 1)),
    Kind("coarse", lambda draws: np.round(8 * draws) / 4, (0, 2), second_size=True),  # lands on ties
)


@dataclass(frozen=True)
class Recipe:
    """What one run is fed."""

    number: int
    kind: Kind
    switches: Mapping[str, float]  # the value of each input that steers a branch
    mild: frozenset[str] = frozenset()  # inputs that decide sizes, and get values that keep those small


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
        for name, port in ports.items():
            if port.dtype is None:
                raise Unverifiable(f"input {name!r} is not a tensor")
            hint, whole = hints.values.get(name), port.dtype.kind in "iu"
            if name in promised:
                self._values[name] = promised[name]
            elif port.dtype.kind == "b" or (whole and "mask" in name.lower()):
                self._values[name] = Values(choices=(1, 0))
            elif hint and (whole or not hint.choices):  # a float that is compared may be anything
                self._values[name] = hint
        declared = {name: port.shape for name, port in ports.items()}
        #: The shapes to try for a run of the first size, and for one of the second.
        self.guesses = [guesses(declared, hints, second) for second in (False, True)]

    def recipes(self) -> tuple[list[Recipe], list[Recipe]]:
        """The runs that are always made, with one for each way through the branches, and further ones."""
        switches = {
            name: self._values[name].choices
            for name, port in self._ports.items()
            if name in self._values and self._values[name].choices and set(port.shape or ()) <= {1}
        }
        settings = _settings(list(switches.values()), self._seed)
        kinds = [NORMAL] * (len(settings) - 1) + [*ALWAYS, *FURTHER]
        recipes = [
            Recipe(number, kind, dict(zip(switches, setting, strict=True)))
            for number, (kind, setting) in enumerate(zip(kinds, itertools.cycle(settings)))
        ]
        return recipes[: -len(FURTHER)], recipes[-len(FURTHER) :]

    def feed(self, recipe: Recipe, shapes: Shapes) -> Tensors:
        """The inputs of one run."""
        generator = np.random.default_rng([self._seed, recipe.number])
        feed = {}
        for name, shape in shapes.items():
            dtype = np.dtype(self._ports[name].dtype)
            if name in recipe.switches:
                feed[name] = np.full(shape, recipe.switches[name]).astype(dtype)
                continue
            drawn = _draw(generator, recipe.kind, dtype, shape, self._values.get(name))
            if name in recipe.mild and dtype.kind == "f" and name not in self._values:
                drawn = _milder(generator, np.asarray(drawn))
            feed[name] = np.asarray(drawn, dtype)
        for name, default in self._defaults.items() if recipe.kind.second_size else ():
            if default.dtype.kind == "f":  # near the default, and of its sign: it may be a variance
                near = np.where(default == 0, NEAR_ZERO, default) * generator.uniform(0.5, 1.5, default.shape)
                feed[name] = np.asarray(near, default.dtype)
        return feed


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
            chosen[..., :1] = values.choices[0]  # a mask leaves something in each row
        return chosen.astype(dtype)
    if values is None and dtype.kind not in "iu":
        return kind.floats(generator.standard_normal(shape, np.float32))
    low, high = (values.low, values.high) if values else kind.integers
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        # Narrow integers are pixels, samples or quantized values.
        if values is None and dtype.itemsize <= 2 and kind is not POSITIVE:
            shrink = 4 if kind is NORMAL and limits.min else 1
            low, high = limits.min // shrink, limits.max // shrink
        low, high = max(low, limits.min), min(high, limits.max)
    if kind is ZEROS:
        return np.full(shape, min(max(0, low), high))
    return generator.integers(low, high, shape, endpoint=True)
