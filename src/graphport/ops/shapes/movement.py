"""Inference for operators that rearrange or repeat a tensor, and for those that make one from sizes."""

import numpy as np

from graphport.graph import Facts, Node, Size, sizes
from graphport.ops.parameters import axes_in, permutation
from graphport.ops.shapes.registry import as_extent, broadcast_shapes, elements_or_unknown, infers, like
from graphport.ops.shapes.zeros import stands

INT64 = np.dtype(np.int64)


@infers("Transpose")
def transpose(node: Node) -> Facts:
    x, order = node.input(0), permutation(node)
    if x.facts.shape is None:
        return like(x, (sizes.unknown() for _ in order))
    if sorted(order) != list(range(x.rank)):
        raise ValueError("not a permutation of the axes")
    return like(x, order.apply(x.shape))


@infers("Reshape")
def reshape(node: Node) -> Facts:
    x, source = node.input(0), node.input(0).facts.shape
    target: list[Size | None] = []
    asked = elements_or_unknown(node.input(1))
    for axis, size in enumerate(asked):
        if size == 0 and not node.attr("allowzero"):
            target.append(sizes.unknown() if source is None else source[axis])
        else:
            target.append(size if sizes.is_extent(size) and stands(node, asked, axis) else None)
    known = sizes.product(size for size in target if size is not None)
    if (
        source is not None
        and target.count(None) == 1
        and known != 0
        and (-1 in asked or isinstance(known, int))
    ):
        target[target.index(None)] = sizes.product(source) // known
    shape = [sizes.unknown() if size is None else size for size in target]
    before, after = sizes.product(shape if source is None else source), sizes.product(shape)
    if isinstance(before, int) and isinstance(after, int) and before != after:
        raise ValueError(f"{before} elements do not fill the shape {list(asked)}")
    return like(x, shape)


@infers("Flatten")
def flatten(node: Node) -> Facts:
    x, axis = node.input(0), node.attr("axis")
    return like(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@infers("Squeeze")
def squeeze(node: Node) -> Facts:
    x, axes = node.input(0), node.optional(1)
    if axes is None or not axes.ints:
        return (
            like(x, (size for size in x.static_shape if size != 1)) if x.is_static else Facts(x.facts.dtype)
        )
    dropped = axes_in(axes.ints, x.rank)
    if any(isinstance(x.shape[axis], int) and x.shape[axis] != 1 for axis in dropped):
        return Facts(x.facts.dtype)
    return like(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


@infers("Unsqueeze")
def unsqueeze(node: Node) -> Facts:
    x, axes = node.input(0), node.input(1).ints
    shape = list(x.shape)
    for axis in sorted(axes_in(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return like(x, shape)


@infers("DepthToSpace")
def depth_to_space(node: Node) -> Facts:
    (batch, channels, height, width), block = node.input(0).shape, node.attr("blocksize")
    return like(node.input(0), (batch, channels // block**2, height * block, width * block))


@infers("SpaceToDepth")
def space_to_depth(node: Node) -> Facts:
    (batch, channels, height, width), block = node.input(0).shape, node.attr("blocksize")
    return like(node.input(0), (batch, channels * block**2, height // block, width // block))


@infers("Expand")
def expand(node: Node) -> Facts:
    target = tuple(map(as_extent, elements_or_unknown(node.input(1))))
    return like(node.input(0), broadcast_shapes(node.input(0).shape, target))


@infers("Tile")
def tile(node: Node) -> Facts:
    x, repeats = node.input(0), elements_or_unknown(node.input(1))
    return like(x, (size * as_extent(count) for size, count in zip(x.shape, repeats, strict=True)))


@infers("Shape")
def shape(node: Node) -> Facts:
    source = node.input(0).facts.shape
    if source is None:
        return Facts(INT64, (sizes.unknown(),))
    return Facts(INT64, (len(source[node.attr("start") : node.attr("end")]),))


@infers("Size")
def size(_: Node) -> Facts:
    return Facts(INT64, ())


@infers("ConstantOfShape")
def constant_of_shape(node: Node) -> Facts:
    fill = node.attr("value")
    dtype = np.dtype(np.float32) if fill is None else fill.dtype
    return Facts(dtype, tuple(map(as_extent, elements_or_unknown(node.input(0)))))


@infers("Range")
def range_(node: Node) -> Facts:
    start, limit, delta = node.given
    if start.dtype.kind == "f":
        if any(value.constant is None for value in node.given):
            return like(start, [sizes.unknown()])
        count = np.ceil((float(limit.array.item()) - float(start.array.item())) / float(delta.array.item()))
        return like(start, [max(0, int(count)) if np.isfinite(count) else sizes.unknown()])
    (first,), (last,), (step,) = map(elements_or_unknown, node.given)
    if not isinstance(step, int):
        return like(start, [sizes.unknown()])
    distance = last - first if step > 0 else first - last
    return like(start, [sizes.maximum((distance + abs(step) - 1) // abs(step), 0)])
