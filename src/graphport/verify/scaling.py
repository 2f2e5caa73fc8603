"""Tell from the first constants that an input meets what its real values look like.

A model that divides by 255 expects pixels, and one that subtracts a mean expects values near it. So an input is
followed through sums and products with constants, to `factor * input + offset`, and that is taken to be of the
order of 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from graphport.verify.onnx_edits import attribute
from graphport.verify.onnx_index import COMPARISONS, KEEP_AXES, KEEP_VALUES, Index
from graphport.verify.subject import Array

USUAL = 4  # standard normal values serve unless the deviation or the mean is off by more
FAR = 16  # deviations between the mean and 0
PIXEL_DEVIATIONS, PIXEL_MEANS = (32, 300), (50, 200)
MASKING = 1e4  # a factor from here on serves to shut a Softmax
WIDE = 256  # an int64 constant from here on converts between units, such as seconds and samples
MOST_LANDMARKS = 16


@dataclass(frozen=True)
class Scaling:
    """What a model expects of one input. The arrays broadcast to its shape."""

    mean: Array = field(default_factory=lambda: np.zeros(()))
    deviation: Array = field(default_factory=lambda: np.ones(()))  # negative if the model flips the sign
    landmarks: tuple[float, ...] = ()  # values at which a sum cancels, or a comparison ties
    shuts: bool = False  # it is a mask that is turned into a bias for a Softmax
    is_truth: bool = False  # it is cast to bool
    is_wide: bool = False  # it goes into 64-bit arithmetic with a large constant

    @property
    def is_telling(self) -> bool:
        """Whether standard normal values are unlike the real ones."""
        size = np.abs(self.deviation)
        return bool(np.any((size > USUAL) | (size < 1 / USUAL) | (np.abs(self.mean) > USUAL * size)))

    @property
    def is_far_from_zero(self) -> bool:
        """Whether a rounding error in the input is large beside what is left once the mean is taken off."""
        return bool(np.any(np.abs(self.mean) > FAR * np.abs(self.deviation)))

    @property
    def is_pixels(self) -> bool:
        """Whether the values are likely to go from 0 to 255."""
        size = np.abs(self.deviation)
        divided = _within(size, PIXEL_DEVIATIONS) and _within(self.mean, (0, PIXEL_MEANS[1]))
        return divided or (_within(self.mean, PIXEL_MEANS) and _within(size, (1, PIXEL_DEVIATIONS[1])))


class _Form(NamedTuple):
    """A tensor as `factor * input + offset`."""

    factor: Array
    offset: Array
    axes: tuple[int, ...] | None  # the input's axis behind each axis, while that is known
    steps: int = 0

    def fitted(self, constant: Array) -> Array:
        """A constant in the input's layout."""
        constant = constant.astype(np.float64)
        if self.axes is None or constant.ndim > len(self.axes) or constant.size == 1:
            return np.asarray(np.sort(constant, axis=None)[constant.size // 2])
        return constant.reshape((1,) * (len(self.axes) - constant.ndim) + constant.shape).transpose(
            np.argsort(self.axes)
        )

    def then(self, factor: Array | float = 1, offset: Array | float = 0) -> "_Form":
        return _Form(self.factor * factor, self.offset * factor + offset, self.axes, self.steps + 1)


def scaling_of(index: Index, name: str, rank: int | None) -> Scaling:
    """The longest chain of constants counts."""
    longest = start = _Form(np.ones(()), np.zeros(()), None if rank is None else tuple(range(rank)))
    found, landmarks = Scaling(), dict[float, None]()
    pending, seen = [(name, start)], {name}
    while pending:
        tensor, form = pending.pop()
        for node, place in index.readers[tensor]:
            if node.op_type in COMPARISONS | {"Clip", "Max", "Min"} and not form.steps:
                landmarks.update((n, None) for other in node.input for n in index.numbers(other)[:1])
            if node.op_type == "Cast" and attribute(node, "to", 0) == TensorProto.BOOL and not form.steps:
                found = replace(found, is_truth=True)
            if node.op_type in ("Div", "Mod", "Mul", "Sub") and any(map(_is_wide, _operands(index, node))):
                found = replace(found, is_wide=True)
            with np.errstate(all="ignore"):
                after = _followed(index, node, place, form)
            if after and _is_sound(after) and node.output[0] not in seen:
                pending += [(output, after) for output in node.output]
                seen.update(node.output)
                landmarks.update(
                    dict.fromkeys((-after.offset / after.factor).ravel()[:MOST_LANDMARKS].tolist())
                )
                found = replace(found, shuts=found.shuts or _shuts(after))
                longest = max(longest, after, key=lambda form: form.steps)
    usable = tuple(number for number in landmarks if abs(number) < float(np.finfo(np.float32).max) ** 0.5)
    mean, deviation = np.asarray(-longest.offset / longest.factor), np.asarray(1 / longest.factor)
    return replace(found, mean=mean, deviation=deviation, landmarks=usable[:MOST_LANDMARKS])


def _operands(index: Index, node: NodeProto) -> Iterator[Array]:
    return (array for name in node.input if (array := index.array(name)) is not None and array.size)


def _followed(index: Index, node: NodeProto, place: int, form: _Form) -> _Form | None:
    """What a node makes of a form, if it is one still."""
    operator, constants = node.op_type, list(_operands(index, node))
    if operator in KEEP_AXES and place == 0:
        return form
    if operator == "Transpose" and form.axes is not None:
        order = attribute(node, "perm", range(len(form.axes))[::-1])
        return form._replace(axes=tuple(form.axes[axis] for axis in order))
    if operator in KEEP_VALUES and (place == 0 or operator == "Concat"):
        return form._replace(axes=None)
    if operator == "BatchNormalization" and len(constants) == len(node.input) - 1:
        trailing = (1,) * (len(form.axes or ()) - 2)
        mean, variance = (form.fitted(array.reshape(-1, *trailing)) for array in constants[2:])
        return form.then(offset=-mean).then(1 / np.sqrt(variance + attribute(node, "epsilon", 1e-5)))
    if operator not in ("Add", "Sub", "Mul", "Div") or len(constants) != 1:
        return None
    constant = form.fitted(constants[0])
    if operator == "Add":
        return form.then(offset=constant)
    if operator == "Sub":
        return form.then(-1, constant) if place else form.then(offset=-constant)
    if operator == "Mul":
        return form.then(constant)
    return None if place else form.then(1 / constant)


def _is_sound(form: _Form) -> bool:
    return bool(np.isfinite(form.factor).all() and np.isfinite(form.offset).all() and np.all(form.factor))


def _shuts(form: _Form) -> bool:
    """Whether 0 and 1 turn into 0 and a large negative number, in either order."""
    low, high = np.sort(np.broadcast_arrays(form.offset, form.offset + form.factor), axis=0)
    return bool(np.all((low <= -MASKING) & (high == 0)))


def _is_wide(constant: Array) -> bool:
    return constant.dtype == np.int64 and bool(np.abs(constant).max() >= WIDE)


def _within(array: Array, bounds: tuple[float, float]) -> bool:
    return bool(np.all((bounds[0] <= array) & (array <= bounds[1])))
