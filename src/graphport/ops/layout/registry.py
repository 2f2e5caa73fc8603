"""The table from an operator to the function that says how it follows a layout."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from graphport.graph import Node, NotKnown, Value
from graphport.ops.layout.followers import Follower, Pinned
from graphport.ops.layout.labels import Axes, Labelled
from graphport.ops.layout.targets import Target

Describe: TypeAlias = Callable[[Node, Target], Axes | Follower | None]
_Describe = TypeVar("_Describe", bound=Describe)

FOLLOWERS: dict[str, Describe] = {}
_PINNED = Pinned()


def follows(*kinds: str) -> Callable[[_Describe], _Describe]:
    """Register a description. It returns `None`, or raises `NotKnown`, for a node that is pinned."""

    def register(describe: _Describe) -> _Describe:
        FOLLOWERS.update(dict.fromkeys(kinds, describe))
        return describe

    return register


def follower_of(node: Node, target: Target) -> Follower:
    describe = FOLLOWERS.get(node.kind)
    if describe is None or node.kind in target.pinned:
        return _PINNED
    if any(_is_packed(value) for value in (*node.given, *node.outputs) if not value.is_stored):
        return _PINNED
    try:
        found = describe(node, target)
        return Labelled(found, node.inputs, node.outputs) if isinstance(found, Axes) else found or _PINNED
    except (NotKnown, IndexError, ValueError, ZeroDivisionError):  # ranks or axes that do not fit together
        return _PINNED


def _is_packed(value: Value) -> bool:
    """Types such as int4 and float8, which older opsets and runtimes cannot transpose or reshape."""
    dtype = value.facts.dtype
    return dtype is not None and dtype.itemsize == 1 and dtype.kind not in "biu"
