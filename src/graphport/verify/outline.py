"""What the verifier sees of a model file, whatever its format."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from graphport.runtimes.process import Program
from graphport.verify.subject import Array, Shape

T = TypeVar("T")
NOTHING: Mapping[str, Array] = MappingProxyType({})

# Operators whose results depend on the shape of their input alone, in either vocabulary.
SHAPE_OPERATORS = frozenset({"Shape", "Size", "SHAPE", "RANK"})
# By name in either vocabulary, in lower case.
LOWER_BOUNDS = {"sigmoid": 0.0, "logistic": 0.0, "tanh": -1.0}
REARRANGING = frozenset(
    "depthtospace depth_to_space flatten identity reshape squeeze transpose unsqueeze".split()
)
STREAM_LENGTH = 8191  # a prime, so that the rows of a tensor do not repeat


class Grid(NamedTuple):
    """The codes of a quantized tensor stand for `(code - zero) * step`."""

    step: float
    zero: int


class Squash(NamedTuple):
    """A Sigmoid or Tanh that makes an output."""

    argument: str
    lower_bound: float


@dataclass(frozen=True)
class Port:
    """An input or output."""

    name: str
    dtype: np.dtype[Any] | None  # None for anything but a tensor
    shape: Shape | None
    grid: Grid | None = None
    optional: bool = False  # an input with a default

    @property
    def is_static(self) -> bool:
        """Whether it has one known shape."""
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)


@dataclass(frozen=True)
class NodeOutline:
    """A node of the main graph. Its inputs include what its subgraphs capture."""

    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Draw:
    """A random operator, by the names under which the other model may know it."""

    tensor: str
    node: str


class ModelFile(Protocol):
    """An ONNX or TFLite file."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    size: int  # in bytes, with the weights
    loops: bool
    branches: bool
    quantized: bool
    draws: list[Draw]

    def steps(self) -> list[NodeOutline]:
        """The nodes, each after those that it reads."""

    def codes(self) -> list[str]:
        """The tensors in which rounding can change a value by a whole step, in the order of their nodes."""

    def tensors(self) -> list[str]:
        """The computed tensors that can be looked at."""

    def program(
        self,
        streams: Sequence[int],
        shown: Collection[str] = (),
        fed: Mapping[str, Array] = NOTHING,
        *,
        defaults: bool = False,
    ) -> Program:
        """The model, ready to run: with exact kernels, or with the runtime's `defaults`, as users run it.

        Each of its `draws` reads the fixed stream of numbers that `streams` gives it. Each tensor in `shown`
        is also the output `shown_as(tensor)`. Those that are in `fed` too are cut off from their readers,
        which get the new input `fed_as(tensor)`, of the type of that array.
        """


def shown_as(tensor: str) -> str:
    """The name of the output that shows what a probed model computed for `tensor`."""
    return f"{tensor}/graphport.shown"


def fed_as(tensor: str) -> str:
    """The name of the input that takes the place of `tensor` in a probed model."""
    return f"{tensor}/graphport.fed"


def varying(steps: Iterable[NodeOutline], inputs: Iterable[str]) -> set[str]:
    """The tensors that depend on the values of the inputs."""
    found = set(inputs)
    for step in steps:
        if step.operator not in SHAPE_OPERATORS and not found.isdisjoint(step.inputs):
            found.update(step.outputs)
    return found


def upstream(steps: Sequence[NodeOutline], tensor: str) -> set[str]:
    """A tensor, and all that it is computed from."""
    found = {tensor}
    for step in reversed(steps):
        if not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found


def squashed(file: ModelFile) -> dict[str, Squash]:
    """The outputs that a Sigmoid or Tanh makes, rearranged at most."""
    makers, found = {name: step for step in file.steps() for name in step.outputs}, {}
    for output in file.outputs:
        step = makers.get(output)
        while step and step.operator.lower() in REARRANGING:
            step = makers.get(step.inputs[0])
        if step and step.operator.lower() in LOWER_BOUNDS and step.inputs[0] in makers:
            found[output] = Squash(step.inputs[0], LOWER_BOUNDS[step.operator.lower()])
    return found


def same_name(name: str, offered: Collection[str]) -> str | None:
    """The offered name that stands for `name`. TensorFlow's suffix `:0` is optional."""
    return next((n for n in (name, name.removesuffix(":0"), f"{name}:0") if n in offered), None)


def under_names(tensors: Mapping[str, T], offered: Collection[str]) -> dict[str, T]:
    """Those of the tensors that an offered name stands for, under that name."""
    return {own: array for name, array in tensors.items() if (own := same_name(name, offered))}


def sizes_agree(a: Shape | None, b: Shape | None, *, strictly: bool = False) -> bool:
    """Whether a tensor can have both shapes; `strictly`, whether every tensor of shape `a` has shape `b`."""
    if a is None or b is None:
        return True
    fixed = [
        (m, n) for m, n in zip(a, b, strict=False) if isinstance(n, int) and (strictly or isinstance(m, int))
    ]
    return len(a) == len(b) and all(m == n for m, n in fixed)


def stream(number: int, normal: bool) -> Array:
    """The numbers that stand in for a random operator's draws, over and over."""
    generator = np.random.default_rng(number)
    return (generator.standard_normal if normal else generator.random)(STREAM_LENGTH, dtype=np.float32)


def streams_for(draws: Sequence[Draw], reference: Sequence[Draw]) -> list[int]:
    """For each of `draws` the place of its counterpart in `reference`: by tensor, by node, then by order."""
    free = list(range(len(reference)))
    found: dict[int, int] = {}
    for key in (lambda draw: draw.tensor, lambda draw: draw.node, lambda draw: True):
        for place, draw in enumerate(draws):
            matches = [other for other in free if key(draw) and key(reference[other]) == key(draw)]
            if matches and place not in found:
                found[place] = matches[0]
                free.remove(matches[0])
    return [found.get(place, len(reference) + place) for place in range(len(draws))]
