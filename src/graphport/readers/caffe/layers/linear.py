"""Convolutions and matrix products."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphport.errors import InputError
from graphport.formats.prototxt import Message
from graphport.graph import Array, Size, Value, sizes
from graphport.ops import cast, constant, op
from graphport.ops.lengths import joined, lengths
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import regroup, require_shape, rows
from graphport.readers.caffe.weights import check_computable


def per_axis(parameters: Message, name: str, count: int, default: int | None, least: int = 1) -> list[int]:
    """`kernel_size`, `stride`, `pad` or `dilation`: one value for all axes, one for each, or `_h` and `_w`."""
    values = parameters.integers(name, least)
    halves = [name.removesuffix("_size") + suffix for suffix in ("_h", "_w") if name != "dilation"]
    if any(half in parameters for half in halves):
        if values or count != 2:
            raise InputError(
                f"{' and '.join(halves)} need two spatial axes, and cannot be mixed with {name}."
            )
        return [parameters.integer(half, 0 if name == "pad" else None, least) for half in halves]
    if len(values) <= 1:
        return [parameters.integer(name, default)] * count
    if len(values) != count:
        raise InputError(f"it has {len(values)} values for {name}, but {count} spatial axes.")
    return values


class _Window(NamedTuple):
    """How a kernel slides over the axes after the channels."""

    channel_axis: int
    kernel: list[int]
    attributes: dict[str, Any]

    @staticmethod
    def of(layer: Layer) -> "_Window":
        parameters, axis = layer.parameters, layer.axis()
        parameters.ignore("force_nd_im2col")
        count = layer.bottom.rank - axis - 1
        if count == 0:
            raise InputError(
                f"its bottom of shape {layer.bottom.shape} has no spatial axis after axis {axis}."
            )
        kernel = per_axis(parameters, "kernel_size", count, None)
        attributes = {
            "kernel_shape": kernel,
            "strides": per_axis(parameters, "stride", count, 1),
            "pads": per_axis(parameters, "pad", count, 0, least=0) * 2,
            "dilations": per_axis(parameters, "dilation", count, 1),
        }
        return _Window(axis, kernel, attributes)

    def apply(self, kind: str, x: Value, blobs: list[Value], group: int) -> Value:
        """All axes before the channels are the batch."""
        y = op(kind, regroup(x, 0, self.channel_axis, [-1]), *blobs, group=group, **self.attributes)
        # Inference gives up on a window that does not fit, so a fixed size then becomes unknown.
        planes = zip(x.shape[self.channel_axis + 1 :], (y.facts.shape or ())[2:], strict=False)
        is_lost = any(isinstance(old, int) and not (isinstance(new, int) and new) for old, new in planes)
        if y.facts.shape is None or is_lost:
            raise InputError(
                f"its kernel of size {self.kernel} and its padding do not fit a bottom of shape {x.shape}."
            )
        if self.channel_axis == 1:
            return y
        return op("Reshape", y, joined(lengths(x, 0, self.channel_axis), lengths(y, 1)))


@layer("Convolution", block="convolution_param", bottoms=(1, None))
def convolution(layer: Layer) -> list[Value]:
    """Grouped, dilated, over any number of axes; one kernel may serve several bottoms."""
    return _convolve(layer, "Conv", layer.parameters.integer("group", 1, least=1))


@layer("Deconvolution", block="convolution_param", bottoms=(1, None))
def deconvolution(layer: Layer) -> list[Value]:
    """The transpose of Convolution, with the same options."""
    return _convolve(layer, "ConvTranspose", layer.parameters.integer("group", 1, least=1))


@layer("ConvolutionDepthwise", "DepthwiseConvolution", block="convolution_param")
def depthwise_convolution(layer: Layer) -> list[Value]:
    """Fork. Convolution with one group per channel."""
    layer.parameters.ignore("group")  # the shape of the weights proves it
    return _convolve(layer, "Conv", layer.bottom.size(layer.axis()))


def _convolve(layer: Layer, kind: str, group: int) -> list[Value]:
    window = _Window.of(layer)
    inputs, outputs = layer.bottom.shape[window.channel_axis], layer.parameters.integer("num_output", least=1)
    if outputs % group or (isinstance(inputs, int) and inputs % group):
        raise InputError(
            f"its group of {group} must divide its {inputs} input and {outputs} output channels."
        )
    channels = (outputs, inputs // group) if kind == "Conv" else (inputs, outputs // group)
    blobs = [constant(blob) for blob in _with_bias(layer, (*channels, *window.kernel), outputs)]
    for index, other in enumerate(layer.bottoms):
        require_shape(f"bottom {index}", other, layer.bottom.shape)
    return [window.apply(kind, x, blobs, group) for x in layer.bottoms]


def _with_bias(layer: Layer, shape: tuple[Size, ...], outputs: int) -> list[Array]:
    return layer.blobs(shape, (outputs,)) if layer.parameters.flag("bias_term", True) else layer.blobs(shape)


@layer("Im2col", block="convolution_param")
def im2col(layer: Layer) -> Value:
    """Each position of the kernel becomes a channel."""
    window = _Window.of(layer)
    layer.parameters.ignore("num_output", "bias_term", "group")
    channels, taps = layer.bottom.size(window.channel_axis), math.prod(window.kernel)
    shape = (channels * taps, 1, *window.kernel)
    check_computable(shape)
    one_hot = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(shape)
    return window.apply("Conv", layer.bottom, [constant(one_hot)], group=channels)


@layer("InnerProduct", block="inner_product_param")
def inner_product(layer: Layer) -> Value:
    """A matrix product over all axes from `axis` on; `transpose` says how the matrix is stored."""
    axis, outputs = layer.axis(), layer.parameters.integer("num_output", least=1)
    inputs = sizes.product(layer.bottom.shape[axis:])
    is_transposed = layer.parameters.flag("transpose", False)
    matrix, *bias = _with_bias(layer, (inputs, outputs) if is_transposed else (outputs, inputs), outputs)
    x = rows(layer.bottom, axis)
    if axis == 1:
        return op("Gemm", x, matrix, *bias, transB=not is_transposed)
    product = op("MatMul", x, matrix if is_transposed else matrix.T)
    return op("Add", product, *bias) if bias else product


@layer("Embed", block="embed_param")
def embed(layer: Layer) -> Value:
    """Looks up a learned row for each index, and adds a bias."""
    count, outputs = (layer.parameters.integer(name, least=1) for name in ("input_dim", "num_output"))
    table, *bias = _with_bias(layer, (count, outputs), outputs)
    found = op("Gather", table, cast(layer.bottom, np.int32), axis=0)
    return op("Add", found, *bias) if bias else found
