"""Layers that divide by a statistic."""

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import op
from graphport.readers.caffe.layers.activations import affine
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import along, image, require_rank, with_rank

#: Two families of forks have a layer called BN. Only one has these fields.
_FOUR_BLOB_FIELDS = ("slope_filler", "bias_filler", "momentum", "eps", "frozen")
_SEGNET_EPSILON = 1e-9


@layer("BatchNorm", block="batch_norm_param")
def batch_norm(layer: Layer) -> Value:
    """By the stored statistics, or by the batch's own with `use_global_stats: false`."""
    x, epsilon = require_rank(layer.bottom, 2), layer.parameters.number("eps", 1e-5)
    layer.parameters.ignore("moving_average_fraction")
    mean, variance, weight = layer.blobs(x.shape[1:2], x.shape[1:2], (1,))
    if not layer.parameters.flag("use_global_stats", not layer.is_training):
        layer.warn("uses the statistics of each batch. For the stored ones, set use_global_stats: true.")
        centred, spread = _moments(x, [0, *range(2, x.rank)])
        return op("Div", centred, op("Sqrt", op("Add", spread, epsilon)))
    # The blobs are sums over the batches seen in training, and the third is the sum of their weights.
    factor = 1 / weight if weight[0] else weight
    ones, zeros = np.ones_like(mean), np.zeros_like(mean)
    return op("BatchNormalization", x, ones, zeros, mean * factor, variance * factor, epsilon=float(epsilon))


@layer("BN", block="bn_param")
def fork_batch_norm(layer: Layer) -> Value | list[Value]:
    """Fork. SegNet's and ENet's, with a scale, a shift and `bn_mode`; or PSPNet's, with stored statistics too."""
    parameters = layer.parameters
    if any(name in parameters for name in _FOUR_BLOB_FIELDS):
        return _by_moving_averages(layer)
    parameters.ignore("scale_filler", "shift_filler")
    x = with_rank(require_rank(layer.bottom, 2, 4), 4)
    scale, shift = layer.blobs(*[(x.shape[1], 1, 1)] * 2)
    if parameters.choice("bn_mode", ("LEARN", "INFERENCE"), "LEARN") == "INFERENCE":
        return op("Add", op("Mul", x, scale), shift)
    layer.warn(
        "uses the statistics of each batch. For inference, run the fork's compute_bn_statistics.py, "
        "which sets bn_mode: INFERENCE."
    )
    mean = op("ReduceMean", x, [0, 2, 3])
    centred, variance = _moments(x, [0, 2, 3])
    normalized = op("Div", centred, op("Sqrt", op("Add", variance, _SEGNET_EPSILON)))
    return [op("Add", op("Mul", normalized, scale), shift), mean, variance][: layer.top_count]


def _by_moving_averages(layer: Layer) -> Value:
    x, parameters = require_rank(layer.bottom, 2, 4), layer.parameters
    parameters.ignore("slope_filler", "bias_filler", "momentum", "frozen")
    if layer.is_training and not parameters.flag("frozen", False):
        raise InputError("it is in phase TRAIN, where it updates its statistics. Remove its phase.")
    try:
        blobs = layer.blobs(*[x.shape[1:2]] * 4)
    except InputError:  # some versions of the fork give each blob four axes
        blobs = layer.blobs(*[(x.shape[1], 1, 1)] * 4)
    epsilon = float(parameters.number("eps", 1e-5))
    return op("BatchNormalization", x, *(blob.ravel() for blob in blobs), epsilon=epsilon)


@layer("MVN", block="mvn_param")
def mean_variance(layer: Layer) -> Value:
    """`(x - mean) / (deviation + eps)` per channel or `across_channels`. The top has four axes."""
    x, parameters = with_rank(require_rank(layer.bottom, 1, 4), 4), layer.parameters
    centred, variance = _moments(x, [1, 2, 3] if parameters.flag("across_channels", False) else [2, 3])
    divisor = op("Add", op("Sqrt", variance), parameters.number("eps", 1e-9))
    return op("Div", centred, divisor) if parameters.flag("normalize_variance", True) else centred


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    """`x` less its mean, and its variance."""
    centred = op("Sub", x, op("ReduceMean", x, axes))
    return centred, op("ReduceMean", op("Mul", centred, centred), axes)


@layer("LRN", block="lrn_param")
def local_response(layer: Layer) -> Value:
    """ACROSS_CHANNELS, or WITHIN_CHANNEL, where Caffe takes `k` to be 1."""
    x, parameters = image(layer.bottom), layer.parameters
    size = parameters.integer("local_size", 5, least=1)
    alpha, beta, k = (float(parameters.number(*field)) for field in (("alpha", 1), ("beta", 0.75), ("k", 1)))
    if size % 2 == 0:
        raise InputError(f"its local_size is {size}, but must be odd.")
    regions = ("ACROSS_CHANNELS", "WITHIN_CHANNEL")
    if parameters.choice("norm_region", regions, regions[0]) == "ACROSS_CHANNELS":
        if not (alpha > 0 and beta > 0):
            raise InputError("its alpha and beta must be above zero, or ONNX Runtime cannot run it.")
        return op("LRN", x, size=size, alpha=alpha, beta=beta, bias=k)
    energy = op(
        "AveragePool", op("Mul", x, x), kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1
    )
    return op("Mul", x, op("Pow", affine(energy, alpha, 1), -beta))


@layer("Normalize", block="norm_param")
def normalize(layer: Layer) -> Value:
    """Fork (SSD). Unit length over the channels, or the whole item if `across_spatial`, times a learned scale."""
    x, parameters = require_rank(layer.bottom, 2), layer.parameters
    (scale,) = layer.blobs(() if parameters.flag("channel_shared", True) else x.shape[1:2])
    axes = list(range(1, x.rank)) if parameters.flag("across_spatial", True) else [1]
    length = op("Sqrt", op("Add", op("ReduceSumSquare", x, axes), parameters.number("eps", 1e-10)))
    return op("Mul", op("Div", x, length), along(scale, 1, x))


@layer("Softmax", block="softmax_param")
def softmax(layer: Layer) -> Value:
    """Over the one axis `axis`."""
    return op("Softmax", layer.bottom, axis=layer.axis())
