"""Resize, and the operators that trade depth for space.

TFLite resizes two axes by the ratio of their sizes, in three variants. Any other Resize is done one axis
at a time: gather the neighbours of each new position, and weigh them.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graphport.graph import Array, Node, Value, sizes
from graphport.ops import cast, constant, op
from graphport.ops.lengths import length, scalar
from graphport.ops.parameters import axes_in
from graphport.rewrite import Decline, Outcome, Refused
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import along
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.formulas import polynomial
from graphport.targets.tflite.lowering.lowerings import lowering, selection
from graphport.targets.tflite.lowering.signs import nonnegative
from graphport.targets.tflite.lowering.windows import channels_first, channels_last

_PLAIN, _CENTERS, _CORNERS = "plain", "half_pixel_centers", "align_corners"
_LINEAR_VARIANTS = {"asymmetric": _PLAIN, "half_pixel": _CENTERS, "align_corners": _CORNERS}
#: So many new positions show whether two ways to multiply a length pick the same places.
_SAMPLE = 4096


@lowering("DepthToSpace", "SpaceToDepth")
def lower_depth_and_space(node: Node) -> Outcome:
    """DEPTH_TO_SPACE or SPACE_TO_DEPTH, with the channels reordered for the mode CRD"""
    x, block = node.input(0), node.attr("blocksize")
    by_channel = node.attr("mode") == "CRD"
    if node.kind == "SpaceToDepth":
        y = channels_first(builtin("SPACE_TO_DEPTH", channels_last(x), block_size=block))
        return _shuffled(y, block**2) if by_channel else y
    x = _shuffled(x, x.size(1) // block**2) if by_channel else x
    return channels_first(builtin("DEPTH_TO_SPACE", channels_last(x), block_size=block))


def _shuffled(x: Value, rows: int) -> Value:
    order = np.arange(x.size(1)).reshape(rows, -1).T.ravel()
    return x if rows in (1, x.size(1)) else op("Gather", x, order, axis=1)


class _Axis(NamedTuple):
    """One resized axis. The lengths are vectors of one int64."""

    number: int
    old: Value
    new: Value
    #: The factor that the node gives, if it gives no sizes.
    scale: Value | None
    #: The whole number by which the length grows, or 0.
    factor: int = 0

    @property
    def has_ratio_of_sizes(self) -> bool:
        if self.scale is None or self.scale.constant is None:
            return self.scale is None
        scaled = self.scale.array * (1 if self.old.constant is None else self.old.array.astype(np.float32))
        return bool(scaled % 1 == 0)

    def sample(self, transformation: str) -> "_Axis":
        """An axis of fixed length that stands for this one, since a whole factor rounds alike at every length."""
        if not self.factor or transformation == "align_corners":
            return self
        old = max(_SAMPLE // self.factor, 1)
        return self._replace(old=constant([old], np.int64), new=constant([old * self.factor], np.int64))


@lowering("Resize")
def lower_resize(node: Node) -> Outcome:
    """RESIZE_BILINEAR or RESIZE_NEAREST_NEIGHBOR where they sample the same places, and else GATHER"""
    x = node.input(0)
    if node.attr("coordinate_transformation_mode") not in _SOURCES:
        return Decline("it crops as it resizes")
    if (
        node.attr("antialias")
        or node.attr("exclude_outside")
        or node.attr("keep_aspect_ratio_policy") != "stretch"
    ):
        return Decline("it has antialias, exclude_outside or an aspect ratio policy")
    if x.dtype.kind != "f" and node.attr("mode") != "nearest":
        return Decline("it interpolates integers, which LiteRT rounds otherwise; cast them to float first")
    axes = _resized_axes(node)
    for spatial in ((2, 3), (1, 2)) if x.rank == 4 else [(2,)] if x.rank == 3 else []:
        if axes and {axis.number for axis in axes} <= set(spatial) and (variant := _variant(node, axes)):
            new = {axis.number: axis.new for axis in axes}
            lengths = [new.get(number) or length(x, number) for number in spatial]
            size = cast(op("Concat", *[[1]] * (4 - x.rank), *lengths, axis=0), np.int32)
            name = "RESIZE_BILINEAR" if node.attr("mode") == "linear" else "RESIZE_NEAREST_NEIGHBOR"
            options: dict[str, Any] = {flag: flag == variant for flag in (_CENTERS, _CORNERS)}
            if (node.attr("mode"), node.attr("coordinate_transformation_mode")) == (
                "linear",
                "pytorch_half_pixel",
            ):
                x = reduce(_first_of_single_results, axes, x)
            if spatial == (1, 2):
                return builtin(name, x, size, **options)
            image = channels_last(x if x.rank == 4 else op("Unsqueeze", x, [2]))
            y = channels_first(builtin(name, image, size, **options))
            return y if x.rank == 4 else op("Squeeze", y, [2])
    for axis in axes:
        x = _resampled(x, node, axis)
    return x


def _resized_axes(node: Node) -> list[_Axis]:
    x, scales, wanted = node.input(0), node.optional(2), node.optional(3)
    axes = []
    for place, number in enumerate(axes_in(node.attr("axes") or range(x.rank), x.rank)):
        old = length(x, number)
        given = computed("Slice", wanted or scales, [place], [place + 1])
        if wanted is not None and x.shape[number] != node.output.shape[number]:
            ratio = sizes.exact_quotient(node.output.shape[number], x.shape[number])
            axes.append(_Axis(number, old, given, None, ratio if isinstance(ratio, int) else 0))
        elif wanted is None and (given.constant is None or given.array != 1):
            factor = int(given.array[0]) if given.constant is not None and given.array % 1 == 0 else 0
            new = (
                op("Mul", old, factor) if factor else cast(op("Mul", cast(old, np.float32), given), np.int64)
            )
            axes.append(_Axis(number, old, new, given, factor))
    return axes


def _variant(node: Node, axes: list[_Axis]) -> str | None:
    mode, transformation = node.attr("mode"), node.attr("coordinate_transformation_mode")
    if mode == "nearest":
        return _nearest_variant(node, [axis.sample(transformation) for axis in axes])
    if transformation != "align_corners" and not all(axis.has_ratio_of_sizes for axis in axes):
        return None
    transformation = transformation.removesuffix("_symmetric").removeprefix("pytorch_")
    return _LINEAR_VARIANTS.get(transformation) if mode == "linear" else None


def _nearest_variant(node: Node, axes: list[_Axis]) -> str | None:
    """The builtin multiplies by old / new where ONNX divides by new / old, so only a comparison can tell."""
    picks = [(_picks(node, axis).constant, axis) for axis in axes]
    if any(wanted is None for wanted, _ in picks):
        return None
    fitting = (
        variant
        for variant in (_PLAIN, _CENTERS, _CORNERS)
        if all(np.all(wanted == _builtin_picks(axis, variant)) for wanted, axis in picks)
    )
    return next(fitting, None)


def _first_of_single_results(x: Value, axis: _Axis) -> Value:
    """`pytorch_half_pixel` takes the first element for a result of length 1, and the builtin the middle one."""
    if axis.factor or (axis.new.constant is not None and axis.new.constant != 1):
        return x
    return op("Slice", x, [0], computed("Where", computed("Equal", axis.new, 1), 1, axis.old), [axis.number])


def _builtin_picks(axis: _Axis, variant: str) -> Array:
    """The indices that RESIZE_NEAREST_NEIGHBOR reads, in its own float32 arithmetic."""
    (old,), (new,), half = axis.old.ints, axis.new.ints, np.float32(0.5)
    ends = int(variant == _CORNERS and new > 1)
    places = np.arange(new, dtype=np.float32) + half * (variant == _CENTERS)
    places *= np.float32(old - ends) / np.float32(new - ends)
    return np.minimum(np.floor(places + half * (variant == _CORNERS)), old - 1)


def _divided(places: Value, divisor: Value) -> Value:
    """As a builtin at once, lest it become a product with the reciprocal, which puts a tie on its other side."""
    quotient = computed("Div", places, divisor)
    return (
        quotient if quotient.constant is not None else builtin("DIV", places, divisor, facts=quotient.facts)
    )


def _half_pixel(i: Value, _: Value, __: Value, scale: Value) -> Value:
    return computed("Sub", _divided(computed("Add", i, 0.5), scale), 0.5)


def _symmetric(i: Value, old: Value, new: Value, scale: Value) -> Value:
    adjustment = _divided(new, computed("Mul", scale, old))
    offset = computed("Mul", computed("Mul", old, 0.5), computed("Sub", 1, adjustment))
    if i.constant is None or offset.constant is None:
        return computed("Add", _half_pixel(i, old, new, scale), offset)
    # ONNX Runtime computes this one in float64, which decides between two nearest neighbours.
    return constant(offset.array + (i.array.astype(np.float64) + 0.5) / scale.array - 0.5, np.float32)


#: Where each new position `i` lies on the old axis, by `coordinate_transformation_mode`.
_SOURCES: dict[str, Callable[[Value, Value, Value, Value], Value]] = {
    "asymmetric": lambda i, old, new, scale: _divided(i, scale),
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "tf_half_pixel_for_nn": lambda i, old, new, scale: _divided(computed("Add", i, 0.5), scale),
    "pytorch_half_pixel": lambda i, old, new, scale: computed(
        "Mul", _half_pixel(i, old, new, scale), computed("Min", computed("Sub", new, 1), 1)
    ),
    "align_corners": lambda i, old, new, scale: _divided(
        computed("Mul", i, computed("Sub", old, 1)), computed("Max", computed("Sub", new, 1), 1)
    ),
}
#: ONNX Runtime takes a place that is this near to a half for a tie.
_TIE = 1e-6
#: For the modes that round to the nearest, how the fraction of a place compares with what if it rounds up.
_ROUNDS_UP = {
    "round_prefer_floor": ("Greater", 0.5 + _TIE),
    "round_prefer_ceil": ("GreaterOrEqual", 0.5 - _TIE),
}


def _sources(node: Node, axis: _Axis) -> Value:
    old, new = cast(axis.old, np.float32), cast(axis.new, np.float32)
    steps = computed("Range", constant(0, np.int64), scalar(axis.new), 1)
    locate = _SOURCES[node.attr("coordinate_transformation_mode")]
    return locate(computed("Cast", steps, to=TensorProto.FLOAT), old, new, axis.scale or op("Div", new, old))


def _inside(places: Value, axis: _Axis) -> Value:
    return computed("Min", computed("Max", places, 0), op("Sub", cast(axis.old, np.float32), 1))


def _picks(node: Node, axis: _Axis) -> Value:
    rounding, places = node.attr("nearest_mode"), _sources(node, axis)
    if places.constant is None and node.attr("coordinate_transformation_mode") == "half_pixel_symmetric":
        raise Refused("its nearest neighbours take float64 to find. Fix the sizes with --input")
    whole = computed("Ceil" if rounding == "ceil" else "Floor", places)
    if rounding in _ROUNDS_UP:
        kind, limit = _ROUNDS_UP[rounding]
        is_up = computed(kind, computed("Sub", places, whole), limit)
        whole = computed("Add", whole, computed("Cast", is_up, to=TensorProto.FLOAT))
    return _inside(whole, axis)


def _resampled(x: Value, node: Node, axis: _Axis) -> Value:
    def gathered(places: Value) -> Value:
        return op("Gather", x, nonnegative(cast(places, np.int32)), axis=axis.number)

    if node.attr("mode") == "nearest":
        return gathered(_picks(node, axis))
    terms = [
        op("Mul", gathered(_inside(places, axis)), along(cast(weight, x.dtype), axis.number, x.rank))
        for places, weight in neighbours(_sources(node, axis), node.attr("mode"), node.attr("cubic_coeff_a"))
    ]
    return op("Sum", *terms)


def neighbours(sources: Value, mode: str, a: float) -> list[tuple[Value, Value]]:
    """The whole places around `sources`, each with its weight in a linear or cubic interpolation."""
    below, found = op("Floor", sources), []
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        places = op("Add", below, offset)
        distance = op("Abs", op("Sub", sources, places))
        cubic = (a + 2, -a - 3, 0, 1) if offset in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
        found.append((places, op("Sub", 1, distance) if mode == "linear" else polynomial(distance, cubic)))
    return found


@selection("tensorflow.ResizeNearestNeighbor")
def select_nearest_resize(node: Node) -> Outcome:
    """RESIZE_NEAREST_NEIGHBOR, which rounds as TensorFlow does"""
    return builtin("RESIZE_NEAREST_NEIGHBOR", *node.given, **node.attributes)
