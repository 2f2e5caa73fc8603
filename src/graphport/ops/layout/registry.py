"""The table from an operator to the function that says how it follows a layout, or any other movement."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from graphport.graph import Node, NotKnown, Value
from graphport.ops.layout.followers import Follower, Pinned
from graphport.ops.layout.labels import Axes, Labelled
from graphport.ops.layout.targets import Target

Describe: TypeAlias = Callable[[Node, Target], Axes | Follower | None]
_Describe = TypeVar("_Describe", bound=Describe)

FOLLOWERS: dict[str, Describe] = {}
#: The operators that also follow movement which splits and merges axes.
REGROUPING: set[str] = set()
_PINNED = Pinned()
_SAME_OPERATORS = Target(may_replace_operators=False)
#: What a description raises for ranks or axes that do not fit together.
_MISFITS = (NotKnown, IndexError, ValueError, ZeroDivisionError)


def follows(*kinds: str, regroups: bool = False) -> Callable[[_Describe], _Describe]:
    """Register a description. It returns `None`, or raises `NotKnown`, for a node that is pinned.

    With `regroups`, the axes that it calls `carried` may also be split and merged.
    """

    def register(describe: _Describe) -> _Describe:
        FOLLOWERS.update(dict.fromkeys(kinds, describe))
        REGROUPING.update(kinds if regroups else ())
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
    except _MISFITS:
        return _PINNED


def regrouping_of(node: Node, rank: int) -> Axes | None:
    """The description of an operator in `REGROUPING`, if it has `rank` labels and no port skips one."""
    try:
        found = FOLLOWERS[node.kind](node, _SAME_OPERATORS)
    except _MISFITS:
        return None
    axes = found and (found.regrouped or found)
    if not isinstance(axes, Axes) or len(axes.outputs[0] or ()) != rank:
        return None
    return axes if axes.pointwise or axes.broadcasts or len(axes.inputs[0] or ()) == rank else None


def _is_packed(value: Value) -> bool:
    """Types such as int4 and float8, which older opsets and runtimes cannot transpose or reshape."""
    dtype = value.facts.dtype
    return dtype is not None and dtype.itemsize == 1 and dtype.kind not in "biu"
