"""Fourier transforms of any length, in n log n steps, from RFFT2D, which takes real signals and powers of two.

Any other length is a convolution with a chirp (Bluestein's algorithm), for which a power of two will do.
"""

from typing import NamedTuple

import numpy as np

from graphport.graph import Facts, Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import joined, length, lengths, positions, reshaped
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import int32
from graphport.targets.tflite.lowering.signs import nonnegative, nonzero

_POWERS_OF_TWO = 2 ** np.arange(1, 31, dtype=np.int64)


class _Complex(NamedTuple):
    """Signals along the last axis of two matrices."""

    real: Value
    imaginary: Value

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, op("Neg", self.imaginary))

    def times(self, other: "_Complex") -> "_Complex":
        (a, b), (c, d) = self, other
        return _Complex(
            op("Sub", op("Mul", a, c), op("Mul", b, d)), op("Add", op("Mul", a, d), op("Mul", b, c))
        )

    def over(self, count: Value) -> "_Complex":
        return _Complex(*(op("Div", part, nonzero(cast(count, np.float32))) for part in self))

    def resized(self, count: Value) -> "_Complex":
        """Cut off, or filled up with zeros."""
        if self.real.shape[1] == positions(count).shape[0]:
            return self
        missing = nonnegative(op("Max", op("Sub", count, length(self.real, 1)), 0))
        filled = (op("Pad", part, joined(0, 0, 0, missing)) for part in self)
        return _Complex(*(op("Slice", part, [0], count, [1]) for part in filled))

    def mirrored(self, count: Value) -> "_Complex":
        """The whole spectrum of a real signal, from its first half."""
        rising = positions(count)
        falling = op("Sub", count, rising)
        a, b = (op("Gather", part, nonnegative(op("Min", rising, falling)), axis=1) for part in self)
        return _Complex(
            a, op("Mul", b, op("Where", op("Greater", rising, falling), np.float32(-1), np.float32(1)))
        )


def transformed(x: Value, count: Value, *, inverse: bool, onesided: bool) -> Value:
    """As DFT, along the last axis but one, with `count` points."""
    rows = op("ReduceProd", joined(1, lengths(x, 0, -2)))
    parts = [reshaped(op("Slice", x, [i], [i + 1], [-1]), rows, length(x, -2)) for i in range(x.size(-1))]
    z = _Complex(parts[0], parts[1] if len(parts) > 1 else op("Mul", parts[0], 0))
    z = z.resized(_half(count)).mirrored(count) if inverse and onesided else z.resized(count)
    is_power_of_two = count.constant is not None and count.ints[0] in _POWERS_OF_TWO
    if is_power_of_two and len(parts) == 1 and not inverse:
        z = _of_real(z.real, count) if onesided else _of_real(z.real, count).mirrored(count)
    else:
        transform = _of_power_of_two if is_power_of_two else _of_any_length
        z = transform(z.conjugate(), count).conjugate().over(count) if inverse else transform(z, count)
    if len(parts) == 1 and not is_power_of_two:  # a real signal has a real mean, and a real highest frequency
        is_real = op("Equal", op("Mod", op("Mul", positions(count), 2), count), 0)
        z = _Complex(z.real, op("Where", is_real, 0, z.imaginary))
    kept = _half(count) if onesided and not inverse else count
    results = [op("Unsqueeze", part, [2]) for part in z.resized(kept)[: 1 if inverse and onesided else 2]]
    return reshaped(op("Concat", *results, axis=2), lengths(x, 0, -2), kept, len(results))


def _half(count: Value) -> Value:
    return op("Add", op("Div", count, 2), 1)


def _of_real(x: Value, count: Value) -> _Complex:
    """The first half of the spectrum. RFFT2D fills a signal up with zeros."""
    shape = (x.shape[0], 1, *positions(_half(count)).shape)
    operands = op("Unsqueeze", x, [1]), int32(joined(1, count))
    spectrum = builtin("RFFT2D", *operands, facts=Facts(np.dtype(np.complex64), shape))
    parts = (builtin(name, spectrum, facts=Facts(x.dtype, shape)) for name in ("REAL", "IMAG"))
    return _Complex(*(op("Squeeze", part, [1]) for part in parts))


def _of_power_of_two(z: _Complex, count: Value) -> _Complex:
    (a, b), (c, d) = (_of_real(part, count).mirrored(count) for part in z)
    return _Complex(op("Sub", a, d), op("Add", b, c))


def _of_any_length(z: _Complex, count: Value) -> _Complex:
    """2jk = j*j + k*k - (k - j)**2 turns the sum over j into a convolution."""
    powers = constant(_POWERS_OF_TWO)
    size = op("ReduceMin", op("Where", op("Less", powers, op("Mul", count, 2)), _POWERS_OF_TWO[-1], powers))
    chirp, steps = _chirp(positions(count), count), positions(size)
    kernel = _chirp(op("Min", steps, op("Sub", size, steps)), count).conjugate()
    product = _of_power_of_two(z.times(chirp), size).times(_of_power_of_two(kernel, size))
    return _of_power_of_two(product.conjugate(), size).resized(count).conjugate().times(chirp.over(size))


def _chirp(k: Value, count: Value) -> _Complex:
    """exp(-i pi k*k / count). Whole turns are taken off in integers, where no digit is lost."""
    rest = op("Sub", op("Mod", op("Add", op("Mul", k, k), count), op("Mul", count, 2)), count)
    half_turns = op("Div", cast(rest, np.float32), nonzero(cast(count, np.float32)))
    angles = op("Unsqueeze", op("Mul", half_turns, -np.pi), [0])
    return _Complex(op("Cos", angles), op("Sin", angles))
