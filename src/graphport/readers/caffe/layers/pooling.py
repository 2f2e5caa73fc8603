"""Pooling, with Caffe's rounding and divisor.

Caffe rounds the number of windows up. Runtimes disagree about ONNX's `ceil_mode`, so it is not used:
rounding up is the same as rounding down with more padding at the end, and that holds at every input size.
"""

from typing import NamedTuple

import numpy as np

from graphport.errors import InputError
from graphport.graph import Size, Value
from graphport.ops import cast, multi, op
from graphport.ops.lengths import lengths
from graphport.readers.caffe.layers.linear import per_axis
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import image, require_shape, rows

_METHODS = ("MAX", "AVE", "STOCHASTIC")
_LOWEST = float(np.finfo(np.float32).min)
_NO_POSITION = -1
_MAX_PYRAMID_HEIGHT = 16


class _Axis(NamedTuple):
    """How the window slides along one axis."""

    size: Size
    kernel: int
    stride: int
    pad: int
    #: The padding at the end that gives Caffe's windows, less one that lies wholly outside the input.
    end_pad: int
    #: Whether Caffe has such an empty window. For a symbolic size: whether it may have one.
    has_empty_window: bool


def _slide(
    x: Value, kernel: list[int], stride: list[int], pad: list[int], rounds_up: bool = True
) -> list[_Axis]:
    axes = []
    for size, k, s, p in zip(x.shape[2:], kernel, stride, pad, strict=True):
        if p >= k:
            raise InputError(f"its padding of {p} must be less than its kernel of {k}.")
        overhang = 0
        if rounds_up:
            overhang = -(size + 2 * p - k) % s if isinstance(size, int) else s - 1
        if isinstance(size, int) and size + 2 * p + overhang < k:
            raise InputError(f"its kernel of size {kernel} is too large for a bottom of shape {x.shape}.")
        starts_outside = p + overhang >= k
        end_pad = p if starts_outside and isinstance(size, int) else min(p + overhang, k - 1)
        # Caffe drops the empty window only if there is padding, be it on the other axis.
        axes.append(_Axis(size, k, s, p, end_pad, starts_outside and not any(pad)))
    return axes


def _attributes(axes: list[_Axis], *, pads_apart: bool = False) -> dict[str, list[int]]:
    """With `pads_apart`, Caffe's own padding has been added to the input, and only the overhang is left."""
    taken = [axis.pad if pads_apart else 0 for axis in axes]
    pads = [axis.pad for axis in axes] + [axis.end_pad for axis in axes]
    return {
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes],
        "pads": [pad - done for pad, done in zip(pads, taken * 2, strict=True)],
    }


def _extended(x: Value, amounts: list[int], fill: float) -> Value:
    return op("Pad", x, [0] * 6 + amounts, fill) if any(amounts) else x


def _maximum(x: Value, axes: list[_Axis]) -> Value:
    # Caffe's maximum starts from the lowest float, so that is what an empty window holds.
    amounts = [axis.stride - 1 if axis.has_empty_window else 0 for axis in axes]
    axes = [axis._replace(end_pad=0) if axis.has_empty_window else axis for axis in axes]
    return op("MaxPool", _extended(x, amounts, _LOWEST), **_attributes(axes))


def _maximum_and_mask(x: Value, axes: list[_Axis]) -> list[Value]:
    values, positions = multi("MaxPool", 2, x, **_attributes(axes))
    plane = op("ReduceProd", lengths(x, 2), keepdims=0)  # ONNX counts through all planes, Caffe within one
    mask, empty = cast(op("Mod", positions, plane), np.float32), _empty_windows(x, axes)
    return [_extended(values, empty, _LOWEST), _extended(mask, empty, _NO_POSITION)]


def _average(x: Value, axes: list[_Axis]) -> Value:
    """The divisor counts the padding, but not what hangs over beyond it."""
    pads, empty = [axis.pad for axis in axes], _empty_windows(x, axes)
    if all(axis.end_pad == axis.pad for axis in axes):
        y = op("AveragePool", x, count_include_pad=any(pads), **_attributes(axes))
    else:
        padded = op("Pad", x, [0, 0, *pads] * 2) if any(pads) else x
        y = op("AveragePool", padded, count_include_pad=0, **_attributes(axes, pads_apart=True))
    # An empty window is 0 over its area, which is 0 if it starts right at the end and negative after that.
    at_end = [count * (axis.size % axis.stride == 0) for count, axis in zip(empty, axes, strict=True)]
    beyond = [count - nan for count, nan in zip(empty, at_end, strict=True)]
    return _extended(_extended(y, beyond, 0), at_end, np.nan)


_POOLS = {"MAX": _maximum, "AVE": _average}


def _empty_windows(x: Value, axes: list[_Axis]) -> list[int]:
    for place, axis in enumerate(axes, 2):
        if axis.has_empty_window:
            x.size(place)  # whether there is one depends on the size, which must therefore be a number
    return [int(axis.has_empty_window) for axis in axes]


def _method(layer: Layer) -> str:
    method = layer.parameters.choice("pool", _METHODS, "MAX")
    if method == "STOCHASTIC":
        raise InputError("STOCHASTIC pooling is not supported; Caffe has it only on the GPU.")
    return method


def _global(x: Value, method: str) -> Value:
    return op("GlobalMaxPool" if method == "MAX" else "GlobalAveragePool", x)


@layer("Pooling", block="pooling_param")
def pooling(layer: Layer) -> Value | list[Value]:
    """MAX, also with a mask as second top, or AVE. Rounds down with `round_mode: FLOOR` or `ceil_mode: false`."""
    x, parameters, method = image(layer.bottom), layer.parameters, _method(layer)
    stride, pad = per_axis(parameters, "stride", 2, 1), per_axis(parameters, "pad", 2, 0, least=0)
    rounds_up = parameters.choice("round_mode", ("CEIL", "FLOOR"), "CEIL") == "CEIL"
    rounds_up &= parameters.flag("ceil_mode", True)
    has_mask = method == "MAX" and layer.top_count == 2
    if not parameters.flag("global_pooling", False):
        kernel = per_axis(parameters, "kernel_size", 2, None)
    elif any(pad) or stride != [1, 1] or any(name.startswith("kernel_") for name in parameters):
        raise InputError("global_pooling cannot have a kernel size, padding or a stride.")
    elif has_mask:
        kernel = [x.size(2), x.size(3)]
    else:
        return _global(x, method)
    axes = _slide(x, kernel, stride, pad, rounds_up)
    return _maximum_and_mask(x, axes) if has_mask else _POOLS[method](x, axes)


@layer("SPP", block="spp_param")
def spatial_pyramid(layer: Layer) -> Value:
    """Pools into 1, 4, 16 ... bins and joins them. Above height 1 it needs a fixed image size."""
    x, method = image(layer.bottom), _method(layer)
    height = layer.parameters.integer("pyramid_height", least=1)
    if height > _MAX_PYRAMID_HEIGHT:
        raise InputError(f"its pyramid_height is {height}, but can be at most {_MAX_PYRAMID_HEIGHT}.")
    levels = [_global(x, method)]
    for bins in (2**level for level in range(1, height)):
        kernel = [-(-x.size(axis) // bins) for axis in (2, 3)]
        pad = [(size * bins - x.size(axis) + 1) // 2 for axis, size in enumerate(kernel, 2)]
        levels.append(_POOLS[method](x, _slide(x, kernel, kernel, pad)))
    return op("Concat", *map(rows, levels), axis=1) if height > 1 else levels[0]


@layer("ROIPooling", block="roi_pooling_param", bottoms=2)
def roi_pooling(layer: Layer) -> Value:
    """Fork (Fast R-CNN). The maximum over `pooled_h` by `pooled_w` bins of each region."""
    x, regions, parameters = image(layer.bottom), rows(layer.bottoms[1]), layer.parameters
    require_shape("list of regions", regions, (regions.shape[0], 5))
    bins = [parameters.integer(name, least=1) for name in ("pooled_h", "pooled_w")]
    scale = float(parameters.number("spatial_scale", 1))
    return op("MaxRoiPool", x, regions, pooled_shape=bins, spatial_scale=scale)
