"""Layers that Keras builds from Reshapes around another operator."""

from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Shape, Value
from graphport.ops import op
from graphport.ops.matching import all_equal
from graphport.ops.traits import RESHAPES
from graphport.rewrite import NO_MATCH, Context, Outcome, rule


class _Repeat(NamedTuple):
    """Each entry along one axis of an image, several `times` in place. `source` holds the image, in five axes."""

    source: Value
    axis: int
    times: int
    before: Shape
    after: Shape


def _repeat(value: Value) -> _Repeat | None:
    while merge := value.made_by(*RESHAPES):
        value = merge.input(0)
    tile = value.made_by("Tile")
    if tile is None or value.rank != 5 or (counts := tile.input(1).ints).count(1) != 4:
        return None
    new, source = next(axis for axis, count in enumerate(counts) if count != 1), tile.input(0)
    before = source.shape[:new] + source.shape[new + 1 :]
    after = tuple(size * counts[new] if axis == new - 1 else size for axis, size in enumerate(before))
    return (
        _Repeat(source, new - 1, counts[new], before, after)
        if source.shape[new] == 1 and counts[new]
        else None
    )


@rule("Reshape", exact=True)
def fuse_upsampling(node: Node) -> Outcome:
    """Repeating each row of an image and then each column = Resize(nearest)"""
    columns = _repeat(node.output) if node.output.dtype == np.float32 else None
    rows = columns and _repeat(columns.source)
    if not columns or not rows or (rows.axis, columns.axis) not in ((1, 2), (2, 3)):
        return NO_MATCH
    if (rows.after, columns.after) != (columns.before, node.output.shape):
        return NO_MATCH
    scales = np.ones(4, np.float32)
    scales[[rows.axis, columns.axis]] = rows.times, columns.times
    image = op("Squeeze", rows.source, [rows.axis + 1])
    return op(
        "Resize",
        image,
        None,
        scales,
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _holds_only(value: Value, number: float) -> bool:
    if fill := value.made_by("ConstantOfShape"):
        return bool(fill.attr("value", np.zeros(1)).item() == number)
    return value.constant is not None and all_equal(value.constant, number)


@rule("Reshape", exact=False)
def fuse_reshaped_layer_norm(node: Node, context: Context) -> Outcome:
    """A plain InstanceNormalization of x's rows, taken as channels = LayerNormalization(x)"""
    norm = node.input(0).made_by("InstanceNormalization")
    rows = norm and norm.input(0).made_by(*RESHAPES)
    if norm is None or rows is None or context.opset < 17:
        return NO_MATCH
    x, (_, _, width, *rest) = rows.input(0), norm.output.shape
    is_plain = _holds_only(norm.input(1), 1) and _holds_only(norm.input(2), 0)
    if not is_plain or x.shape != node.output.shape or x.shape[-1:] != (width,) or set(rest) - {1}:
        return NO_MATCH
    return op("LayerNormalization", x, np.ones(x.size(-1), x.dtype), epsilon=norm.attr("epsilon"))
