"""Moves that rearrange, cut and join tensors, and those that compute with sizes."""

import math
from itertools import pairwise

import numpy as np
from onnx import numpy_helper

from trust.graphs.moves import any_axis, maybe, move, need, partner_for, some_axes, tensor_of
from trust.graphs.tensors import code_of

ENDLESS = 2**63 - 1


@move("movement", 4)
@move("layout", 4)
def transpose(g, x):
    return g.add("Transpose", x, perm=maybe(g, g.sample(range(x.rank), x.rank), 0.95))


@move("movement", 4)
@move("layout")
def reshape(g, x):
    sizes = x.sizes
    for _ in range(g.one_of(1, 1, 2)):
        at = g.randint(0, len(sizes))
        run = sizes[at : at + g.one_of(0, 1, 2, 2, 3)]
        if all(isinstance(size, int) for size in run):
            total = math.prod(run)
            first = g.choice([n for n in range(1, total + 1) if total % n == 0] or [1])
            sizes[at : at + len(run)] = g.one_of([total], [first, total // first])
        else:
            sizes[at : at + len(run)] = [None]
    target = []
    for axis, size in enumerate(sizes):
        is_fixed = isinstance(size, int)
        copies = x.sizes[axis : axis + 1] == [size] and g.chance(0.2 if is_fixed else 0.7)
        target.append(0 if copies else size if is_fixed else -1)
    if target and -1 not in target and g.chance(0.3):
        target[g.randrange(len(target))] = -1
    return g.add("Reshape", x, target, allowzero=maybe(g, 1, 0.1 * (g.opset >= 14)))


@move("movement", 3)
def change_rank(g, x):
    if (ones := [axis for axis, size in enumerate(x.sizes) if size == 1]) and g.chance(0.6):
        return g.add("Squeeze", x, axes=maybe(g, g.sample(ones, g.randint(1, len(ones))), 0.9))
    if g.chance(0.3):
        return g.add("Flatten", x, axis=g.randint(-x.rank * (g.opset >= 11), x.rank))
    return g.add("Unsqueeze", x, axes=some_axes(g, x.rank + 1))


@move("movement")
def shuffle_blocks(g, x):
    if g.chance(0.5):
        return g.add("SpaceToDepth", x, blocksize=2)
    return g.add("DepthToSpace", x, blocksize=2, mode=maybe(g, "CRD"))


@move("parts", 4)
@move("layout")
def cut(g, x):
    axes = some_axes(g, x.rank)
    steps = maybe(g, [g.one_of(1, 1, 2, -1, -2) for _ in axes], 0.4 * (g.opset >= 10))
    bounds = []
    for axis, step in zip(axes, steps or [1] * len(axes), strict=True):
        size = x.shape[axis]
        if step > 0:
            bounds.append(
                (g.one_of(0, 0, 0, 1, size // 2, -2, -9), g.one_of(size, ENDLESS, -1, size // 2 + 1, 99))
            )
        else:
            bounds.append((g.one_of(-1, -1, ENDLESS, size - 1, -2), g.one_of(-ENDLESS, -size - 1, 0)))
    starts, ends = map(list, zip(*bounds, strict=True))
    result = g.add("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)
    return result if result.runs[0].size or g.chance(0.2) else x


def _parts(g, x, axis):
    size = x.shape[axis]
    need(size > 1)
    edges = [0, *sorted(g.sample(range(1, size), min(size - 1, g.one_of(1, 1, 2)))), size]
    style, lengths = g.random(), np.diff(edges).tolist()
    if style < 0.35:
        return g.add_many("Split", len(lengths), x, axis=axis, split=lengths)
    if style < 0.55:
        return g.add_many("Split", 2, x, axis=axis, num_outputs=2 if g.opset >= 18 else None)
    if style < 0.7:
        items = g.add(
            "SplitToSequence", x, *g.one_of([lengths], [np.int64(2)], []), axis=axis, keepdims=maybe(g, 0)
        )
        return [g.add("SequenceAt", items, np.int64(index)) for index in (0, -1)]
    if style < 0.8 and size <= 4:
        return [g.add("Gather", x, np.int64(index), axis=axis) for index in range(size)]
    edges[-1] = g.one_of(size, ENDLESS)
    return [g.add("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in pairwise(edges)]


@move("parts", 4)
@move("layout")
def split_and_join(g, x):
    axis = any_axis(g, x.rank)
    parts = _parts(g, x, axis)
    if g.chance(0.3):
        return g.choice(parts)
    if g.chance(0.4):
        order = g.sample(range(parts[0].rank), parts[0].rank)
        kind, how = g.one_of(("Relu", {}), ("Transpose", {"perm": order}), ("Unsqueeze", {"axes": [0]}))
        parts, axis = [g.add(kind, part, **how) for part in parts], g.one_of(axis, any_axis(g, x.rank))
    parts = g.sample(parts, len(parts)) if g.chance(0.3) else parts
    if g.chance(0.15):
        return g.add(
            "ConcatFromSequence", g.add("SequenceConstruct", *parts), axis=axis, new_axis=maybe(g, 1)
        )
    return g.add("Concat", *parts, axis=axis)


@move("parts", 3)
@move("layout")
def join(g, x):
    axis, parts = any_axis(g, x.rank), [x]
    for _ in range(g.one_of(0, 1, 1, 1, 2, 3)):
        sizes = x.sizes
        sizes[axis] = g.one_of(0, 1, 2, sizes[axis], sizes[axis])
        part = g.one_of(lambda *a: tensor_of(g, *a), g.weight, lambda *_: partner_for(g, x))(sizes, x.dtype)
        parts.insert(g.randint(0, len(parts)), part)
    return g.add("Concat", *parts, axis=axis)


@move("parts", 3)
@move("layout")
def pad(g, x):
    axes = maybe(g, some_axes(g, x.rank), 0.3 * (g.opset >= 18))
    mode = g.one_of(None, None, None, "reflect", "edge", "wrap" if g.opset >= 19 else None)
    pads = [g.one_of(0, 0, 0, 0, 1, 1, 2, 0 if mode else -1) for _ in range(2 * len(axes or x.shape))]
    need(not mode or (x.is_filled))
    return g.add("Pad", x, pads=pads, mode=mode, value=maybe(g, g.one_of(0.0, 2.0), 0.4), axes=axes)


@move("parts", 2)
def gather(g, x):
    axis = any_axis(g, x.rank)
    size = min(run.shape[axis] for run in x.runs)
    need(size > 0)
    kind = g.one_of("Gather", "Gather", "Gather", "GatherElements", "GatherND", "ScatterND")
    if kind.endswith("ND"):
        indices = np.array(g.sample(range(x.shape[0]), min(2, x.shape[0])), np.int64)[:, None]
        updates = [tensor_of(g, [len(indices), *x.sizes[1:]], x.dtype)] if kind == "ScatterND" else []
        return g.add(kind, x, indices, *updates)
    shape = g.one_of((), (1,), (2,), (size,), (2, 2)) if kind == "Gather" else np.minimum(x.shape, 2)
    indices = np.arange(size) if g.chance(0.15) else g.numbers.integers(-size * (g.opset >= 11), size, shape)
    return g.add(kind, x, np.asarray(indices, np.int64), axis=axis)


@move("parts")
def triangle(g, x):
    return g.add("Trilu", x, np.int64(g.one_of(0, 1, -1)), upper=maybe(g, 0))


@move("sizes", 2)
@move("movement")
def repeat(g, x):
    if g.chance(0.4):
        return g.add("Tile", x, [g.one_of(1, 1, 2) for _ in x.shape])
    target = [g.one_of(1, 3) if n == 1 else g.one_of(1, n) if isinstance(n, int) else 1 for n in x.sizes]
    return g.add("Expand", x, g.one_of([], [], [1], [2]) + target)


def _size(g, x, axis):
    """A vector of one element that holds a size of `x`, in one of the ways that exporters write it."""
    style = g.random()
    if style < 0.2 and g.opset >= 15:
        return g.add("Shape", x, start=axis, end=axis + 1)
    shape = g.add("Shape", x)
    if style < 0.5:
        return g.add("Slice", shape, starts=[axis], ends=[axis + 1])
    if style < 0.6:
        narrow = g.add("Cast", shape, to=code_of(g.one_of(np.int32, np.float32)))
        return g.add("Cast", g.add("Gather", narrow, [axis]), to=code_of(np.int64))
    return g.add("Unsqueeze", g.add("Gather", shape, np.int64(axis)), axes=[0])


def _computed_size(g, x):
    size = _size(g, x, any_axis(g, x.rank) % x.rank)
    for _ in range(g.one_of(0, 1, 1, 2, 3)):
        kind = g.one_of("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max")
        free = kind not in ("Div", "Mod") and g.chance(0.3)
        other = _size(g, x, g.randrange(x.rank)) if free else [g.one_of(1, 2, 2, 3, 4, -1, -2)]
        pair = (other, size) if kind == "Sub" and g.chance(0.4) else (size, other)
        size = g.add(kind, *pair, fmod=maybe(g, 1) if kind == "Mod" else None)
    return size


@move("sizes", 3)
def reshape_by_sizes(g, x):
    need(x.rank > 0)
    parts = [[n] if isinstance(n, int) and g.chance(0.6) else _size(g, x, at) for at, n in enumerate(x.sizes)]
    if g.chance(0.3):
        g.shuffle(parts)
    at, style = g.randrange(len(parts)), g.random()
    if style < 0.3 and at:
        parts[at - 1 : at + 1] = [g.add("Mul", parts[at - 1], parts[at])]
    elif style < 0.7:
        parts[at : at + g.one_of(1, 2)] = g.one_of([[-1]], [[1], [-1]], [[-1], [2]])
    return g.add("Reshape", x, g.add("Concat", *parts, axis=0))


@move("sizes", 3)
def use_a_size(g, x):
    size, axis, style = _computed_size(g, x), any_axis(g, x.rank), g.random()
    if style < 0.4:
        starts, ends = g.one_of(([0], size), (size, [ENDLESS]), ([1], size))
        return g.add("Slice", x, starts=starts, ends=ends, axes=[axis])
    need(all(abs(run.item()) < 20 for run in size.runs))
    if style < 0.55:
        return g.add("Pad", x, pads=g.add("Concat", [0] * (2 * x.rank - 1), size, axis=0))
    if style < 0.7:
        start, step = np.int64(g.one_of(0, 1, 5)), np.int64(g.one_of(1, 2, -1))
        return g.add("Range", start, g.add("Squeeze", size, axes=[0]), step)
    if style < 0.85:
        size = g.add(g.one_of("Less", "Equal", "Greater"), size, [g.one_of(0, 1, 2, 3)])
    return g.add("Mul", x, g.add("Cast", size, to=code_of(x.dtype)))


@move("sizes", 2)
def fill(g, x):
    shape = g.add("Shape", x)
    if g.chance(0.5):
        value = numpy_helper.from_array(np.array([g.one_of(0, 1, 2)], x.dtype))
        filled = g.add("ConstantOfShape", shape, value=value)
    else:
        filled = g.add("Expand", partner_for(g, x), shape)
    return g.add(g.one_of("Add", "Mul", "Sub"), filled, g.one_of(x, partner_for(g, x)))
