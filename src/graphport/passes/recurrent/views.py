"""Looking through the operators that only reorder axes, or add and drop axes of size 1."""

from typing import NamedTuple

from graphport.graph import Node, Value
from graphport.ops import replayed, traits
from graphport.ops.parameters import permutation


class View(NamedTuple):
    base: Value
    #: For each axis, the axis of `base` that it is, or `None` if its size is 1.
    axes: tuple[int | None, ...]
    #: The nodes that lead from `base` to the value.
    path: tuple[Node, ...]

    def on(self, other: Value) -> Value:
        """The same view of another tensor, which has the shape of `base`."""
        return replayed(self.path, other)


def view(value: Value) -> View:
    axes: list[int | None] = [None if size == 1 else axis for axis, size in enumerate(value.shape)]
    path: list[Node] = []
    while (node := value.node) and (sources := _source_axes(node)) is not None:
        axes = [None if axis is None else sources[axis] for axis in axes]
        path.append(node)
        value = node.input(0)
    return View(value, tuple(axes), tuple(reversed(path)))


def _source_axes(node: Node) -> dict[int, int] | None:
    if node.kind not in {"Transpose", *traits.RESHAPES} or node.input(0).facts.shape is None:
        return None
    if node.kind == "Transpose":
        return dict(enumerate(permutation(node)))
    after, before = (
        {axis: size for axis, size in enumerate(value.shape) if size != 1}
        for value in (node.output, node.input(0))
    )
    return dict(zip(after, before, strict=True)) if list(after.values()) == list(before.values()) else None
