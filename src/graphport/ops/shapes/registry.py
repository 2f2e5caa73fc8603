"""The table from operator to inference handler, and what handlers share."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import TypeVar

from graphport.graph import Facts, Node, NotKnown, Shape, Size, Value, sizes
from graphport.ops.traits import KNOWN_PURE

#: Gives the facts of the first output, or of several. It may raise `NotKnown`.
Handler = Callable[[Node], Facts | Sequence[Facts]]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[str, Handler] = {}
#: No tensor of sizes or indices is tracked past this many elements, and no rank is taken to be higher.
MAX_TRACKED = 64


def infers(*kinds: str) -> Callable[[H], H]:
    """Register a handler. For an operator outside the standard domain, this also declares it pure."""

    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        KNOWN_PURE.update(kind for kind in kinds if "." in kind)
        return handler

    return register


def like(value: Value, shape: Iterable[Size]) -> Facts:
    """A tensor of `value`'s element type."""
    return Facts(value.facts.dtype, tuple(shape))


def broadcast_shapes(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple(reduce(sizes.broadcast, column) for column in columns)[::-1]


def elements_or_unknown(value: Value) -> tuple[Size, ...]:
    """The elements of a short integer vector, with a new unknown for each if they are not known."""
    if value.facts.data is not None or value.facts.sizes is not None:
        return value.elements
    count = sizes.product(value.static_shape)
    if not isinstance(count, int) or count > MAX_TRACKED:
        raise NotKnown("content", value)
    return tuple(sizes.unknown(signed=True) for _ in range(count))


def as_extent(element: Size) -> Size:
    """An element of a tensor that is used as a length, and so cannot be negative in a run that succeeds."""
    return element if isinstance(element, int) or sizes.is_extent(element) else sizes.maximum(element, 0)
