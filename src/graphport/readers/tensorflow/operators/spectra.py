"""Fourier transforms, and the spectra of sound."""

from collections.abc import Callable

import numpy as np

from graphport.errors import InputError
from graphport.graph import Array, DType, Value
from graphport.ops import op, transpose
from graphport.ops.lengths import joined, length, lengths, reshaped, unsqueezed
from graphport.readers.tensorflow.call import Call
from graphport.readers.tensorflow.operators.arithmetic import add, sub
from graphport.readers.tensorflow.operators.complex import ComplexTensor, complex_input, squared_magnitude
from graphport.readers.tensorflow.operators.slicing import Cut, sliced
from graphport.readers.tensorflow.registry import operator, translates

#: Up to this length a Fourier transform is a matrix product, which every runtime has and runs quickly.
_LONGEST_AS_MATRIX = 1024
_LARGEST_BASIS = 1 << 25
_QUIETEST_BAND = 1e-12


def _fitted(x: Value, size: int, axis: int = -1) -> Value:
    """`x` with one axis, counted from the end, cut or padded to `size`."""
    if x.shape[axis] == size:
        return x
    x = sliced(x, [Cut(axis, None, joined(size))])
    x = op("Pad", x, joined(*[0] * (2 * x.rank + axis), sub(size, length(x, axis)), *[0] * (-1 - axis)))
    return (
        x if x.shape[axis] == size else reshaped(x, lengths(x, 0, axis), size, lengths(x, x.rank + axis + 1))
    )


def _basis(samples: int, size: int, dtype: DType) -> tuple[Array, Array]:
    """The cosines and sines of a real Fourier transform of length `size`, with a row per sample."""
    if not 0 < samples * size <= _LARGEST_BASIS:
        raise InputError(f"a Fourier transform of length {size} is past our limit for this operator")
    angles = 2 * np.pi / size * (np.outer(np.arange(samples), np.arange(size // 2 + 1)) % size)
    return np.cos(angles).astype(dtype), -np.sin(angles).astype(dtype)


def _transformed(z: ComplexTensor, axis: int, *, inverse: bool) -> ComplexTensor:
    """The Fourier transform along one axis, counted from the end."""
    size, rank = z.real.shape[axis], z.real.rank
    if not (isinstance(size, int) and 0 < size <= _LONGEST_AS_MATRIX):
        pairs = op("Concat", unsqueezed(z.real, -1), unsqueezed(z.imaginary, -1), axis=-1)
        pairs = unsqueezed(pairs, 0) if rank == -axis else pairs  # the first axis of a DFT is a batch
        spectrum = op("DFT", pairs, None, np.int64(pairs.rank + axis - 1), inverse=int(inverse))
        parts = (op("Gather", spectrum, np.int64(part), axis=-1) for part in (0, 1))
        return ComplexTensor(*(reshaped(part, lengths(z.real)) for part in parts))
    angles = 2 * np.pi / size * (np.outer(np.arange(size), np.arange(size)) % size)
    basis = np.exp(1j * angles) / size if inverse else np.exp(-1j * angles)
    cosines, sines = basis.real.astype(z.real.dtype), basis.imag.astype(z.real.dtype)

    def times(x: Value, matrix: Array) -> Value:
        if axis == -1:
            return op("MatMul", x, matrix)
        if axis == -2:
            return op("MatMul", matrix, x)
        planes = reshaped(x, lengths(x, 0, -2), op("Mul", length(x, -2), length(x, -1)))
        return reshaped(op("MatMul", matrix, planes), lengths(x))

    real, imaginary = times(z.real, cosines), times(z.real, sines)
    if z.is_real:
        return ComplexTensor(real, imaginary)
    return ComplexTensor(sub(real, times(z.imaginary, sines)), add(imaginary, times(z.imaginary, cosines)))


def _complex_fft(count: int, *, inverse: bool) -> Callable[[Call], ComplexTensor]:
    def over_the_last_axes(call: Call) -> ComplexTensor:
        z = complex_input(call)
        for axis in range(-1, -count - 1, -1):
            z = _transformed(z, axis, inverse=inverse)
        return z

    return over_the_last_axes


for _count, _name in enumerate(("FFT", "FFT2D", "FFT3D"), 1):
    operator(_name)(_complex_fft(_count, inverse=False))
    operator(f"I{_name}")(_complex_fft(_count, inverse=True))


@translates("RFFT", "RFFT2D", "RFFT3D")
def real_fft(x: Value, sizes: Value) -> ComplexTensor:
    *outer, last = sizes.ints
    for axis, size in enumerate(outer, -len(outer) - 1):
        x = _fitted(x, size, axis)
    z = _half_spectrum(x, last)
    for axis in range(-len(outer) - 1, -1):
        z = _transformed(z, axis, inverse=False)
    return z


def _half_spectrum(x: Value, size: int) -> ComplexTensor:
    x = _fitted(x, size)
    if size <= _LONGEST_AS_MATRIX:
        return ComplexTensor(*(op("MatMul", x, basis) for basis in _basis(size, size, x.dtype)))
    spectrum = op("DFT", reshaped(x, -1, size, 1), None, np.int64(1), onesided=1)
    parts = (op("Gather", spectrum, np.int64(part), axis=2) for part in (0, 1))
    return ComplexTensor(*(reshaped(part, lengths(x, 0, -1), size // 2 + 1) for part in parts))


@operator("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_fft(call: Call) -> Value:
    z, (*outer, size) = complex_input(call), call.input(1).ints
    for axis, count in enumerate(outer, -len(outer) - 1):
        z = ComplexTensor(_fitted(z.real, count, axis), _fitted(z.imaginary, count, axis))
        z = _transformed(z, axis, inverse=True)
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
    power = squared_magnitude(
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
