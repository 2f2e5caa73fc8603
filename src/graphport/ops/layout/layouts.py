"""The ways in which one tensor can lie in memory.

A layout lists the tensor's axes in their stored order. Axes of size 1 hold no order, so they are all written
`UNIT`, and a layout may have more or fewer of them than the tensor. For a shape of (1, 8, 5, 7):

    (UNIT, 1, 2, 3)   as written          (UNIT, 2, 3, 1)   channels last          (1, 2, 3)   squeezed

So Transpose, Squeeze and Unsqueeze all just change the layout, and equal layouts are equal in memory.
"""

from functools import lru_cache
from typing import TypeAlias

from graphport.graph import Shape

UNIT = -1
#: QONNX's letters for the axes of a tensor, which a new layout makes false.
LAYOUT_NOTE = "tensor_layout"
Layout: TypeAlias = tuple[int, ...]
#: A graph has few distinct layouts, and asks about each of them once per node.
_remembered = lru_cache(maxsize=4096)


@_remembered
def plain(shape: Shape) -> Layout:
    """The layout of a tensor as it is written."""
    return tuple(UNIT if size == 1 else axis for axis, size in enumerate(shape))


def shape_in(layout: Layout, shape: Shape) -> Shape:
    return tuple(1 if axis == UNIT else shape[axis] for axis in layout)


@_remembered
def significant(layout: Layout) -> Layout:
    """The order of the elements. Between layouts that share it, no data moves."""
    return tuple(axis for axis in layout if axis != UNIT)


@_remembered
def through(view: Layout, layout: Layout) -> Layout:
    """A `layout` of a view of a tensor, as a layout of the tensor."""
    return tuple(UNIT if axis == UNIT else view[axis] for axis in layout)


@_remembered
def within(view: Layout, layout: Layout) -> Layout:
    """A `layout` of a tensor, as a layout of its view."""
    return tuple(UNIT if axis == UNIT else view.index(axis) for axis in layout)
