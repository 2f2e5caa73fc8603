"""Spectra. ONNX computes nothing in complex numbers, so one travels as its real and imaginary parts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphport.errors import InputError
from graphport.graph import Array, DType, Value
from graphport.ops import cast, constant, op, transpose
from graphport.ops.lengths import (
    joined,
    length,
    lengths,
    reshaped,
    unsqueezed,
    zeros,
)
from graphport.readers.tensorflow.call import Call, Item
from graphport.readers.tensorflow.operators import shapes, tails  # noqa: F401  (registers what this module extends)
from graphport.readers.tensorflow.operators.arithmetic import add, atan2, mul, square, sub
from graphport.readers.tensorflow.operators.slicing import Cut, sliced
from graphport.readers.tensorflow.registry import OPERATORS, operator, translates

#: Up to this length a Fourier transform is a matrix product, which every runtime has and runs quickly.
_LONGEST_AS_MATRIX = 1024
_LARGEST_BASIS = 1 << 25
_QUIETEST_BAND = 1e-12


@dataclass(frozen=True)
class ComplexTensor:
    real: Value
    imaginary: Value


def _complex(call: Call, index: int = 0) -> ComplexTensor:
    item = call.items[index]
    if isinstance(item, ComplexTensor):
        return item
    value = call.input(index)
    if value.dtype.kind == "c":
        return ComplexTensor(constant(value.array.real), constant(value.array.imag))
    return ComplexTensor(value, zeros(lengths(value), value))


def _squared_magnitude(z: ComplexTensor) -> Value:
    return add(square(z.real), square(z.imaginary))


def _on_complex(function: Callable[[ComplexTensor], Item]) -> Callable[[Call], Item]:
    return lambda call: function(_complex(call))


@translates("Complex")
def from_parts(real: Value, imaginary: Value) -> ComplexTensor:
    return ComplexTensor(op("Expand", real, lengths(imaginary)), op("Expand", imaginary, lengths(real)))


operator("Real")(_on_complex(lambda z: z.real))
operator("Imag")(_on_complex(lambda z: z.imaginary))
operator("Angle")(_on_complex(lambda z: atan2(z.imaginary, z.real)))
operator("Conj")(_on_complex(lambda z: ComplexTensor(z.real, op("Neg", z.imaginary))))
operator("ComplexAbs")(_on_complex(lambda z: op("Sqrt", _squared_magnitude(z))))


def _extend(name: str, handler: Callable[[Call], Item]) -> None:
    """Let an operator on real numbers take complex ones too."""
    entry = OPERATORS[name]

    def either(call: Call) -> Item:
        makes = name == "Cast" and getattr(call.attribute("DstT"), "kind", "") == "c"
        return handler(call) if makes or any(map(_is_complex, call.items)) else entry.handler(call)

    OPERATORS[name] = entry._replace(handler=either)


def _is_complex(item: Item) -> bool:
    if isinstance(item, Value):
        return item.facts.dtype is not None and item.dtype.kind == "c"
    return isinstance(item, ComplexTensor)


def _part_by_part(call: Call) -> Item:
    """For an operator that is linear in its complex inputs."""
    count = {"AddV2": 2, "Add": 2, "Sub": 2, "ConcatV2": len(call.items) - 1}.get(call.node.op, 1)
    numbers, handler = [_complex(call, index) for index in range(count)], OPERATORS[call.node.op].handler
    real, imaginary = (
        handler(Call(call.importer, call.node, [*parts, *call.items[count:]], call.wanted))
        for parts in ([z.real for z in numbers], [z.imaginary for z in numbers])
    )
    return real if call.node.op == "Shape" else ComplexTensor(real, imaginary)


def _product(call: Call) -> ComplexTensor:
    a, b = _complex(call, 0), _complex(call, 1)
    return ComplexTensor(
        sub(mul(a.real, b.real), mul(a.imaginary, b.imaginary)),
        add(mul(a.real, b.imaginary), mul(a.imaginary, b.real)),
    )


def _exponential(call: Call) -> ComplexTensor:
    z = _complex(call)
    radius = op("Exp", z.real)
    return ComplexTensor(mul(radius, op("Cos", z.imaginary)), mul(radius, op("Sin", z.imaginary)))


def _converted(call: Call) -> Item:
    z, dtype = _complex(call), call.attribute("DstT")
    if dtype.kind != "c":
        return cast(z.real, dtype)
    part = np.empty(0, dtype).real.dtype
    return ComplexTensor(cast(z.real, part), cast(z.imaginary, part))


_LINEAR = "Add AddV2 ConcatV2 ExpandDims Neg Pad Reshape Shape Slice Squeeze StridedSlice Sub Transpose"
for _name in _LINEAR.split():
    _extend(_name, _part_by_part)
_extend("Cast", _converted)
_extend("Exp", _exponential)
_extend("Mul", _product)


def _fitted(x: Value, size: int) -> Value:
    """`x` with its last axis cut or padded to `size`."""
    if x.shape[-1] == size:
        return x
    x = sliced(x, [Cut(-1, None, joined(size))])
    x = op("Pad", x, joined(*[0] * (2 * x.rank - 1), sub(size, length(x, -1))))
    return x if x.shape[-1] == size else reshaped(x, lengths(x, 0, -1), size)


def _basis(samples: int, size: int, dtype: DType) -> tuple[Array, Array]:
    """The cosines and sines of a real Fourier transform of length `size`, with a row per sample."""
    if not 0 < samples * size <= _LARGEST_BASIS:
        raise InputError(f"a Fourier transform of length {size} is past our limit for this operator")
    angles = 2 * np.pi / size * (np.outer(np.arange(samples), np.arange(size // 2 + 1)) % size)
    return np.cos(angles).astype(dtype), -np.sin(angles).astype(dtype)


@translates("RFFT")
def real_fft(x: Value, sizes: Value) -> ComplexTensor:
    (size,) = sizes.ints
    x = _fitted(x, size)
    if size <= _LONGEST_AS_MATRIX:
        return ComplexTensor(*(op("MatMul", x, basis) for basis in _basis(size, size, x.dtype)))
    spectrum = op("DFT", reshaped(x, -1, size, 1), None, np.int64(1), onesided=1)
    parts = (op("Gather", spectrum, np.int64(part), axis=2) for part in (0, 1))
    return ComplexTensor(*(reshaped(part, lengths(x, 0, -1), size // 2 + 1) for part in parts))


@operator("IRFFT")
def inverse_real_fft(call: Call) -> Value:
    z, (size,) = _complex(call), call.input(1).ints
    bases = _basis(size, size, z.real.dtype)
    bins = np.arange(size // 2 + 1)
    counts = np.where((bins == 0) | (2 * bins == size), 1, 2)  # the other bins stand for their twins too
    weights = (counts / size).astype(z.real.dtype)
    parts = zip((z.real, z.imaginary), bases, strict=True)
    return add(*(op("MatMul", _fitted(part, len(bins)), (basis * weights).T) for part, basis in parts))


@translates("AudioSpectrogram")
def spectrogram(samples: Value, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Value:
    """Framing, the Hann window and the transform together are one convolution for each part."""
    bases = _basis(window_size, 1 << (window_size - 1).bit_length(), np.dtype(np.float64))
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    channels = unsqueezed(transpose(samples, (1, 0)), 1)
    kernels = ((basis.T * hann)[:, None].astype(np.float32) for basis in bases)
    power = _squared_magnitude(
        ComplexTensor(*(op("Conv", channels, each, strides=[stride]) for each in kernels))
    )
    return transpose(power if magnitude_squared else op("Sqrt", power), (0, 2, 1))


@translates("Mfcc")
def mel_cepstrum(
    power: Value,
    sample_rate: Value,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Value:
    def mel(hertz: Array) -> Array:
        return 1127 * np.log1p(hertz / 700)

    bins, bands = np.arange(power.size(-1)), filterbank_channel_count
    if not 0 < dct_coefficient_count <= bands <= _LARGEST_BASIS // max(bands, len(bins)):
        raise InputError(f"it cannot make {dct_coefficient_count} coefficients from {bands} bands")
    per_bin = 0.5 * sample_rate.ints[0] / (len(bins) - 1)
    lowest, highest = mel(np.array([lower_frequency_limit, upper_frequency_limit]))
    peaks, spacing = np.linspace(lowest, highest, bands + 2, retstep=True)
    triangles = np.maximum(1 - np.abs(mel(bins * per_bin)[:, None] - peaks[1:-1]) / spacing, 0)
    first, last = int(1.5 + lower_frequency_limit / per_bin), int(upper_frequency_limit / per_bin)
    triangles[(bins < first) | (bins > last)] = 0
    cosines = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)))
    energies = op("MatMul", op("Sqrt", power), triangles.astype(np.float32))
    levels = op("Log", op("Max", energies, _QUIETEST_BAND))
    return op("MatMul", levels, (np.sqrt(2 / bands) * cosines).astype(np.float32))
