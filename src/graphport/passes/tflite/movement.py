"""Operators that reshape, cut, join, pad or repeat a tensor.

A builtin is delegated only if its sizes are constants, so each rule first tries to say them as constants,
with a -1 or a mask for what is symbolic.
"""

import contextlib
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from graphport.graph import Facts, Node, NotKnown, Value, sizes
from graphport.ops import cast, constant, multi, op, traits
from graphport.ops.matching import scalar_of
from graphport.ops.parameters import ENDLESS, axes_in, axis_of, cuts, indices_of, permutation
from graphport.ops.tflite import builtin, builtins
from graphport.passes.tflite.extents import (
    INT32_MAX,
    constant_target,
    cropped,
    int32,
    length,
    narrow_source,
    shape_vector,
)
from graphport.passes.tflite.phases import SINGLE, primitive, selection
from graphport.passes.tflite.signs import is_nonnegative, nonnegative
from graphport.rewrite import NO_MATCH, Decline, Editor, Outcome, graph_pass

INT32 = np.dtype(np.int32)


@graph_pass(exact=True, phase=SINGLE)
def read_sizes_from_the_inputs(editor: Editor) -> None:
    """A target that no constant can say is computed from the sizes of the inputs, and so once for all layers"""
    inputs = [value for value in editor.model.graph.inputs if not value.is_static]
    for node in editor.nodes() if inputs else ():
        if (
            node.kind in ("Reshape", "Flatten")
            and editor.is_live(node)
            and constant_target(node.output) is None
        ):
            with contextlib.suppress(NotKnown):
                target = shape_vector(node.output.shape, *inputs)
                editor.replace({node.output: op("Reshape", node.input(0), target, allowzero=1)})


@primitive("Shape", "Size")
def lower_shape(node: Node) -> Outcome:
    """SHAPE, in 32 bits"""
    x = node.input(0)
    shape = cast(builtin("SHAPE", x, out_type="INT32"), np.int64)
    if node.kind == "Size":
        return op("ReduceProd", shape, keepdims=0)
    if node.output.shape == shape.shape or not {"start", "end"} & node.attributes.keys():
        return shape
    return op("Slice", shape, [node.attr("start")], [node.attr("end", ENDLESS)])


@primitive("Reshape", "Flatten")
def spell_out_target(node: Node) -> Outcome:
    """A target in which no 0 stands for a size of the input"""
    x, y = node.input(0), node.output
    if constant_target(y) is not None or node.attr("allowzero"):
        return NO_MATCH
    if node.kind == "Flatten":
        return op("Reshape", x, shape_vector(y.shape, x), allowzero=1)
    target = node.input(1)
    if target.constant is not None:
        parts = [constant([n], np.int64) if n else length(x, axis) for axis, n in enumerate(target.ints)]
        target = op("Concat", *parts, axis=0)
    elif target.facts.sizes is None or any(n == 0 or sizes.is_signed(n) for n in target.elements):
        count = target.size(0)
        own = op("Slice", op("Concat", op("Shape", x), [0] * count, axis=0), [0], [count])
        target = op("Where", op("Equal", target, 0), own, target)
    return op("Reshape", x, target, allowzero=1)


@selection(*traits.RESHAPES)
def select_reshape(node: Node) -> Outcome:
    """RESHAPE; SQUEEZE or EXPAND_DIMS where several sizes are symbolic"""
    x, y, given = node.input(0), node.output, node.optional(1)
    if (target := constant_target(y)) is not None:
        return builtin("RESHAPE", x, target)
    if node.kind == "Squeeze":
        return builtin("SQUEEZE", x, squeeze_dims=given.ints if given else ())
    if node.kind != "Unsqueeze":
        return builtin("RESHAPE", x, int32(node.input(1))) if node.attr("allowzero") else NO_MATCH
    if node.input(1).facts.shape in ((), (1,)):
        return builtin("EXPAND_DIMS", x, int32(node.input(1)))
    for axis in sorted(axes_in(node.input(1).ints, y.rank)):
        x = op("Unsqueeze", x, [axis])
    return x


@selection("Transpose")
def select_transpose(node: Node) -> Outcome:
    """TRANSPOSE"""
    return builtin("TRANSPOSE", node.input(0), permutation(node))


@selection("Concat")
def select_concat(node: Node) -> Outcome:
    """CONCATENATION"""
    axis = node.attr("axis") % node.output.rank
    parts = [value for value in node.given if value.facts.shape is None or value.shape[axis] != 0]
    return builtin("CONCATENATION", *parts, axis=axis) if len(parts) > 1 else (parts or node.given)[0]


@selection("Split")
def select_split(node: Node) -> Outcome:
    """SPLIT for equal parts; else a SLICE for each, which XNNPACK takes, or SPLIT_V"""
    x, axis, given, count = node.input(0), axis_of(node), node.optional(1), len(node.outputs)
    parts, facts = [value.shape[axis] for value in node.outputs], [value.facts for value in node.outputs]
    if count == 1:
        return x
    if len(set(parts)) == 1 and parts[0] != 0:
        return builtins("SPLIT", facts, axis, x, num_splits=count)
    if all(isinstance(part, int) for part in parts):
        bounds = accumulate((value.size(axis) for value in node.outputs), initial=0)
        return [op("Slice", x, [start], [end], [axis]) for start, end in pairwise(bounds)]
    if given is None:
        part = op("Div", op("Add", length(x, axis), count - 1), count)
        given = op("Concat", *[part] * (count - 1), [-1], axis=0)
    return builtins("SPLIT_V", facts, x, int32(given), axis, num_splits=count)


@selection("Slice")
def select_slice(node: Node) -> Outcome:
    """SLICE, or STRIDED_SLICE with steps or symbolic sizes"""
    x, starts, ends = node.given[:3]
    given_axes, given_steps, count = node.optional(3), node.optional(4), starts.size(0)
    axes = axes_in(given_axes.ints, x.rank) if given_axes else range(count)
    steps = given_steps or constant([1] * count, np.int64)
    if all(bound.constant is not None for bound in (starts, ends, steps)):
        taken = {
            axis: indices_of(cut, x.size(axis))
            for axis, cut in cuts(node).items()
            if isinstance(x.shape[axis], int)
        }
        if len(taken) == count and all(part.step == 1 or len(part) < 2 for part in taken.values()):
            begin = [max(0, taken[axis].start) if axis in taken else 0 for axis in range(x.rank)]
            return builtin("SLICE", x, begin, [len(taken[a]) if a in taken else -1 for a in range(x.rank)])
    whole = sum(1 << axis for axis in range(x.rank) if axis not in axes)
    endless = 0
    if ends.constant is not None and steps.constant is not None:
        bounds = zip(axes, ends.ints, steps.ints, strict=True)
        endless = sum(1 << axis for axis, end, step in bounds if (end if step > 0 else -end) >= ENDLESS)
    if steps.constant is None or (
        (steps.array < 0).any() and (starts.constant is None or (starts.array[steps.array < 0] < -1).any())
    ):
        starts = _within_the_axes(_saturated(starts), x, axes)
    vectors = [
        _for_all_axes(_saturated(v), axes, x.rank, rest) for v, rest in ((starts, 0), (ends, 0), (steps, 1))
    ]
    return builtin("STRIDED_SLICE", x, *vectors, begin_mask=whole, end_mask=whole | endless)


def _within_the_axes(starts: Value, x: Value, axes: Sequence[int]) -> Value:
    """A backward slice that starts before its axis takes the first element in ONNX, and none in TFLite."""
    lengths = op("Gather", int32(op("Shape", x)), np.array(axes, np.int32))
    return op("Max", starts, op("Neg", op("Max", lengths, 1)))


def _saturated(bounds: Value) -> Value:
    if bounds.constant is None and bounds.dtype == np.int64 and not narrow_source(bounds):
        bounds = op("Max", op("Min", bounds, INT32_MAX), -INT32_MAX)
    return int32(bounds)


def _for_all_axes(vector: Value, axes: Sequence[int], rank: int, rest: int) -> Value:
    """A vector with an element for each of `axes`, as one with an element for each axis."""
    return _picked(vector, [axes.index(axis) if axis in axes else len(axes) for axis in range(rank)], rest)


def _picked(vector: Value, places: Sequence[int] | Sequence[Sequence[int]], rest: int) -> Value:
    """Elements of a vector of int32, where the place behind its end holds `rest`."""
    order = np.array(places, np.int32)
    if order.max() == vector.size(0):
        vector = op("Concat", vector, np.array([rest], np.int32), axis=0)
    return vector if np.array_equal(order, np.arange(vector.size(0))) else op("Gather", vector, order)


@primitive("Pad")
def plain_pad(node: Node) -> Outcome:
    """Negative padding as a slice, and the modes `edge` and `wrap` as GATHER"""
    x, pads, mode = node.input(0), node.input(1), node.attr("mode")
    given = node.optional(3)
    axes = axes_in(given.ints, x.rank) if given else range(x.rank)
    if not is_nonnegative(pads):
        growth = nonnegative(op("Max", pads, 0))
        if mode == "constant":  # it may crop more than there was
            return _cut(op("Pad", x, growth, *node.inputs[2:]), pads, axes)
        return op("Pad", _cut(x, pads, axes), growth, *node.inputs[2:], mode=mode)
    if mode in ("constant", "reflect"):
        return NO_MATCH
    for place, axis in enumerate(axes):
        before, after = (
            op("Gather", pads, constant(index, np.int64)) for index in (place, place + len(axes))
        )
        if scalar_of(before) != 0 or scalar_of(after) != 0:
            size = op("Squeeze", length(x, axis), [0])
            places = op("Range", op("Neg", before), op("Add", size, after), 1)
            inside = (
                op("Mod", places, size)
                if mode == "wrap"
                else op("Min", op("Max", places, 0), op("Sub", size, 1))
            )
            x = op("Gather", x, nonnegative(inside), axis=axis)
    return x


def _cut(x: Value, pads: Value, axes: Sequence[int]) -> Value:
    """`x` without what the negative ones among `pads` take away."""
    if pads.constant is not None:
        margins = np.zeros((2, x.rank), np.int64)
        margins[:, axes] = np.maximum(0, -pads.array.astype(np.int64)).reshape(2, -1)
        return cropped(x, margins.T.tolist())
    starts, after = multi("Split", 2, op("Max", op("Neg", pads), 0), num_outputs=2)
    return op("Slice", x, starts, op("Sub", op("Gather", op("Shape", x), axes), after), axes)


@selection("Pad")
def select_pad(node: Node) -> Outcome:
    """PAD, PADV2 or MIRROR_PAD"""
    x, fill, given = node.input(0), node.optional(2), node.optional(3)
    axes = axes_in(given.ints, x.rank) if given else range(x.rank)
    count = len(axes)
    places = [[axes.index(a), axes.index(a) + count] if a in axes else [2 * count] * 2 for a in range(x.rank)]
    amounts = _picked(int32(node.input(1)), places, 0)
    if node.attr("mode") == "reflect":
        return builtin("MIRROR_PAD", x, amounts, mode="REFLECT")
    if fill is None or scalar_of(fill) == 0:
        return builtin("PAD", x, amounts)
    return builtin("PADV2", x, amounts, fill)


@selection("Expand")
def select_expand(node: Node) -> Outcome:
    """BROADCAST_TO"""
    x, y, shape = node.input(0), node.output, int32(node.input(1))
    if y.is_static:
        return builtin("BROADCAST_TO", x, y.static_shape) if y.rank else x
    if node.input(1).facts.sizes is None or node.input(1).elements != y.shape:
        shape = builtin("BROADCAST_ARGS", int32(op("Shape", x)), shape, facts=Facts(INT32, (y.rank,)))
    return builtin("BROADCAST_TO", x, shape)


@selection("Tile")
def select_tile(node: Node) -> Outcome:
    """TILE"""
    return builtin("TILE", node.input(0), int32(node.input(1)))


@selection("ConstantOfShape")
def select_fill(node: Node) -> Outcome:
    """FILL"""
    return builtin(
        "FILL", int32(node.input(0)), constant(node.attr("value", np.zeros(1, np.float32)).reshape(()))
    )


@selection("Range")
def select_range(node: Node) -> Outcome:
    """RANGE"""
    start, limit, step = (op("Reshape", v, np.zeros(0, np.int64)) if v.shape else v for v in node.given)
    if not (scalar_of(start) == 0 and is_nonnegative(limit) and is_nonnegative(step)):
        # RANGE fails where the standard operator gives an empty vector
        rising, falling = op("Max", limit, start), op("Min", limit, start)
        if (known := scalar_of(step)) is None:
            limit = op("Where", op("Greater", step, 0), rising, falling)
        else:
            limit = rising if known > 0 else falling
    return builtin("RANGE", start, limit, step)


@primitive("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def lower_random(node: Node) -> Outcome:
    """RANDOM_STANDARD_NORMAL or RANDOM_UNIFORM, with LiteRT's own generator"""
    y = node.output
    if y.dtype.kind != "f":
        return Decline("it draws no floats")
    shape = int32(op("Shape", node.input(0))) if node.inputs else node.attr("shape")
    if "Normal" in node.kind:
        name, scale, offset = "RANDOM_STANDARD_NORMAL", node.attr("scale"), node.attr("mean")
    else:
        name, scale, offset = "RANDOM_UNIFORM", node.attr("high") - node.attr("low"), node.attr("low")
    seed = node.attr("seed")  # two zeros ask for a new seed in each run
    seeds = {} if seed is None else {"seed": int(np.float32(seed).view(np.int32)), "seed2": 1}
    draws = builtin(name, shape, facts=Facts(np.dtype(np.float32), y.facts.shape), **seeds)
    draws = draws if scale == 1 else op("Mul", draws, scale)
    return cast(op("Add", draws, offset) if offset else draws, y.dtype)
