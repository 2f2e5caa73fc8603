"""The description of a quantized tensor, which readers, passes and targets share.

In the graph it is spread over the operands and attributes of a QuantizeLinear or DequantizeLinear. `Quantization.of`
reads it from such a node, and `quantize` and `dequantize` make one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphport.graph import Array, DType, Facts, Node, Value
from graphport.ops.build import constant, op
from graphport.ops.parameters import axis_of
from graphport.ops.shapes import infers

#: A DequantizeLinear of weights whose layer may quantize its float input anew in each call ("dynamic range").
DEQUANTIZE_DYNAMIC = "graphport.DequantizeDynamic"
DEQUANTIZERS = ("DequantizeLinear", DEQUANTIZE_DYNAMIC)
INT4, UINT4 = np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4)
#: `numpy.iinfo`, for fewer than 8 bits too.
_integer_format: Callable[[DType], Any] = ml_dtypes.iinfo
_SMALLEST_STEP = float(np.finfo(np.float32).smallest_normal)


def is_integer(dtype: DType) -> bool:
    """Those of fewer than 8 bits too, which NumPy does not count as integers."""
    return dtype.name.startswith(("int", "uint"))


def code_range(dtype: DTypeLike) -> tuple[int, int]:
    limits = _integer_format(np.dtype(dtype))
    return int(limits.min), int(limits.max)


def recoded(codes: Array, dtype: DTypeLike) -> Array:
    """In the signed or unsigned type of the same width: the same numbers under `Quantization.retyped`."""
    offset = code_range(dtype)[0] - code_range(codes.dtype)[0]
    return np.asarray(codes.astype(f"i{2 * codes.itemsize}") + offset).astype(dtype)


def is_step(steps: Array | float) -> bool:
    """Whether kernels can work with these scales, and with their reciprocals."""
    return bool(np.size(steps) and np.all((steps >= _SMALLEST_STEP) & (steps <= 1 / _SMALLEST_STEP)))


@dataclass(frozen=True, eq=False)
class Quantization:
    """What the integers of a tensor stand for: `(code - zero) * step`. Make one with `quantization`.

    `steps` and `zeros` have one shape. That is `[1]` for the whole tensor, or a vector along `axis`. With a `block`
    it is the tensor's shape, but with one element for each `block` of them along `axis`.
    """

    dtype: DType
    steps: Array
    zeros: Array
    axis: int = 0
    block: int = 0
    #: For weights: whether their layer may quantize its float input in each call.
    dynamic: bool = False

    @staticmethod
    def of(node: Node | None) -> Quantization | None:
        """That of a quantizer, if its codes are integers and its parameters are constants."""
        if node is None or node.kind not in ("QuantizeLinear", *DEQUANTIZERS):
            return None
        codes, zero = node.output if node.kind == "QuantizeLinear" else node.input(0), node.optional(2)
        if any(value.constant is None for value in node.given[1:]):
            return None
        if codes.facts.dtype is None or not is_integer(codes.dtype):
            return None
        steps, block = node.input(1).array, node.attr("block_size", 0)
        axis = node.attr("axis", 1) if steps.size > 1 else 0
        axis = axis_of(node) if axis < 0 else axis
        dynamic = node.kind == DEQUANTIZE_DYNAMIC
        return quantization(codes.dtype, steps, zero.array if zero else 0, axis, block, dynamic=dynamic)

    @cached_property
    def _key(self) -> Hashable:
        arrays = self.steps.shape, self.steps.tobytes(), self.zeros.tobytes()
        return self.dtype, self.axis, self.block, self.dynamic, *arrays

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def is_per_tensor(self) -> bool:
        return self.steps.size == 1

    @property
    def is_symmetric(self) -> bool:
        """Whether zero lies in the middle of the codes: at 0 if they are signed, and at 128 for uint8."""
        low, high = code_range(self.dtype)
        return bool((self.zeros == (low + high + 1) // 2).all())

    @property
    def step(self) -> float:
        """The first, which is the only one of a tensor with one scale."""
        return float(self.steps.flat[0])

    @property
    def zero(self) -> int:
        return int(self.zeros.flat[0])

    @property
    def span(self) -> int:
        """How many steps from zero a code can be."""
        low, high = code_range(self.dtype)
        return max(high - int(self.zeros.min()), int(self.zeros.max()) - low)

    @property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest number that the codes stand for, over all channels."""
        low, high = ((code - self.zeros.astype(np.float64)) * self.steps for code in code_range(self.dtype))
        return float(low.min()), float(high.max())

    def retyped(self, dtype: DTypeLike) -> Quantization:
        """The same range of numbers, in the signed or unsigned type of the same width."""
        offset = code_range(dtype)[0] - code_range(self.dtype)[0]
        return replace(self, dtype=np.dtype(dtype), zeros=self.zeros + np.int32(offset))

    def real(self, codes: Array) -> Array:
        """The numbers that stored codes stand for, in float32."""
        steps, zeros = self._spread(codes.shape)
        return np.asarray((codes.astype(np.float32) - zeros.astype(np.float32)) * steps, np.float32)

    def codes(self, numbers: Array) -> Array:
        """The nearest codes, saturated."""
        steps, zeros = self._spread(numbers.shape)
        levels = np.rint(numbers.astype(np.float64) / steps) + zeros
        return np.asarray(np.clip(levels, *code_range(self.dtype))).astype(self.dtype)

    def _spread(self, shape: Sequence[int]) -> list[Array]:
        """The steps and the zeros, shaped to broadcast against the tensor."""
        if self.block:
            places = np.arange(shape[self.axis]) // self.block
            return [array.take(places, self.axis) for array in (self.steps, self.zeros)]
        along = [-1 if axis == self.axis else 1 for axis in range(len(shape))]
        return [array.reshape(along) for array in (self.steps, self.zeros)]

    def quantize(self, x: Value) -> Value:
        return self._quantizer("QuantizeLinear", x)

    def dequantize(self, x: Value) -> Value:
        if x.dtype == np.int64:  # the bias of a 16-bit layer, for which ONNX has no quantized type
            return constant(self.real(x.array), name=x.name)
        return self._quantizer(DEQUANTIZE_DYNAMIC if self.dynamic else "DequantizeLinear", x)

    def _quantizer(self, kind: str, x: Value) -> Value:
        shape = () if self.is_per_tensor else self.steps.shape
        steps, zeros = self.steps.reshape(shape), self.zeros.astype(self.dtype).reshape(shape)
        return op(kind, x, steps, zeros, axis=self.axis if shape else None, block_size=self.block or None)


def quantization(
    dtype: DTypeLike,
    steps: ArrayLike,
    zeros: ArrayLike = 0,
    axis: int = 0,
    block: int = 0,
    *,
    dynamic: bool = False,
) -> Quantization:
    """In the one form in which equal descriptions compare equal. One zero point may stand for all."""
    scales, points = np.asarray(steps).astype(np.float32, copy=False), np.asarray(zeros).astype(np.int32)
    if scales.size == 1:
        axis = block = 0
    if not block:
        scales, points = scales.ravel(), points.ravel()
    return Quantization(np.dtype(dtype), scales, np.broadcast_to(points, scales.shape), axis, block, dynamic)


@infers(DEQUANTIZE_DYNAMIC)
def _dequantized(node: Node) -> Facts:
    return Facts(node.input(1).dtype, node.input(0).facts.shape)
