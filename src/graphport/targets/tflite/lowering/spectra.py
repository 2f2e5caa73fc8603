"""Fourier transforms, as products with a constant matrix.

TFLite's own RFFT2D takes only powers of two, and no delegate takes its complex tensors.
"""

import numpy as np

from graphport.graph import Array, Node, Permutation
from graphport.ops import op, transpose
from graphport.ops.parameters import axis_in
from graphport.rewrite import Outcome, Refused
from graphport.targets.tflite.lowering.extents import reshaped
from graphport.targets.tflite.lowering.lowerings import lowering

#: The matrix grows with the square of this: a real transform of this length takes 67 MB.
MAX_POINTS = 4096


def _basis(node: Node, taken: int, points: int) -> Array:
    """The transform of each unit input, by sample, its real or imaginary part, result, and that one's part."""
    if points > MAX_POINTS:
        raise Refused(f"its length is over {MAX_POINTS}")
    is_complex, inverse, onesided = node.input(0).size(-1) == 2, node.attr("inverse"), node.attr("onesided")
    units = np.eye(taken, dtype=np.float32)[:, None, :] * np.array(
        [[1], [1j]][: 1 + is_complex], np.complex64
    )
    if inverse and onesided:
        return np.fft.irfft(units, points)[..., None].astype(np.float32)
    spectra = np.fft.ifft(units, points) if inverse else np.fft.fft(units, points)
    spectra = spectra[..., : points // 2 + 1 if onesided else points]
    return np.stack([spectra.real, spectra.imag], axis=-1).astype(np.float32)


@lowering("DFT")
def lower_dft(node: Node) -> Outcome:
    """FULLY_CONNECTED"""
    x, given_length, given_axis = node.input(0), node.optional(1), node.optional(2)
    axis = axis_in(given_axis.ints[0] if given_axis else -2, x.rank)
    taken = x.size(axis)
    natural = 2 * (taken - 1) if node.attr("inverse") and node.attr("onesided") else taken
    points = given_length.ints[0] if given_length else natural
    if taken > points:
        x, taken = op("Slice", x, [0], [points], [axis]), points
    basis, swap = _basis(node, taken, points), Permutation.swapping(x.rank, axis, -2)
    x = transpose(x, swap)
    rows = op("Reshape", x, [-1, taken * x.size(-1)])
    y = op("MatMul", rows, basis.reshape(rows.size(1), -1))
    return transpose(reshaped(y, (*x.shape[:-2], *basis.shape[2:]), x), swap)


@lowering("STFT")
def lower_stft(node: Node) -> Outcome:
    """CONV_2D"""
    x, window, given_length = node.input(0), node.optional(2), node.optional(3)
    points = given_length.ints[0] if given_length else window.size(0) if window else x.size(1)
    kernel = _basis(node, points, points).reshape(points, x.size(2), -1).T
    weights = op("Mul", kernel, window) if window else kernel
    y = op("Conv", transpose(x, [0, 2, 1]), weights, strides=node.input(1).ints)
    return op("Reshape", transpose(y, [0, 2, 1]), [0, 0, len(kernel) // 2, 2])
