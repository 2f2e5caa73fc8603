"""Functions of each value alone."""

import ast
import math

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import cast, op
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import along, require_rank

_NATURAL_BASE = -1


@layer("ReLU", block="relu_param")
def relu(layer: Layer) -> Value:
    """Leaky by `negative_slope`; capped by the fork fields `relu6` and `maximum`."""
    caps = [6 if layer.parameters.flag("relu6", False) else 0, layer.parameters.number("maximum", 0)]
    cap = min((cap for cap in caps if cap > 0), default=None)
    return _rectified(layer.bottom, layer.parameters.number("negative_slope", 0), cap)


@layer("ReLU6")
def relu6(layer: Layer) -> Value:
    """Fork. ReLU capped at 6, with `negative_slope` in `relu6_param` or `relu_param`."""
    block = "relu6_param" if "relu6_param" in layer.fields else "relu_param"
    return _rectified(layer.bottom, layer.fields.message(block).number("negative_slope", 0), 6)


def _rectified(x: Value, slope: float, cap: float | None) -> Value:
    if slope == 0:
        return op("Relu", x) if cap is None else op("Clip", x, 0, cap)
    leaky = op("LeakyRelu", x, alpha=float(slope))
    return leaky if cap is None else op("Min", leaky, cap)


@layer("PReLU", block="prelu_param")
def prelu(layer: Layer) -> Value:
    """A learned slope per channel, or one with `channel_shared`."""
    x = require_rank(layer.bottom, 2)
    (slopes,) = layer.blobs(() if layer.parameters.flag("channel_shared", False) else x.shape[1:2])
    return op("PRelu", x, along(slopes, 1, x))


@layer("Clip", block="clip_param")
def clip(layer: Layer) -> Value:
    """After Caffe 1.0. Limits values to `min` and `max`."""
    low, high = layer.parameters.number("min"), layer.parameters.number("max")
    return op("Clip", layer.bottom, low, max(low, high))


@layer("ELU", block="elu_param")
def elu(layer: Layer) -> Value:
    """`alpha * (exp(x) - 1)` below zero."""
    return op("Elu", layer.bottom, alpha=float(layer.parameters.number("alpha", 1)))


@layer("Sigmoid", block="sigmoid_param")
def sigmoid(layer: Layer) -> Value:
    """`1 / (1 + exp(-x))`"""
    return op("Sigmoid", layer.bottom)


@layer("TanH", block="tanh_param")
def tanh(layer: Layer) -> Value:
    """`tanh(x)`"""
    return op("Tanh", layer.bottom)


@layer("AbsVal")
def absolute(layer: Layer) -> Value:
    """`abs(x)`"""
    return op("Abs", layer.bottom)


@layer("BNLL")
def softplus(layer: Layer) -> Value:
    """`log(1 + exp(x))`"""
    return op("Softplus", layer.bottom)


@layer("Swish", block="swish_param")
def swish(layer: Layer) -> Value:
    """After Caffe 1.0. `x * sigmoid(beta * x)`"""
    x = layer.bottom
    return op("Mul", x, op("Sigmoid", affine(x, layer.parameters.number("beta", 1))))


@layer("Mish")
def mish(layer: Layer) -> Value:
    """Fork. `x * tanh(log(1 + exp(x)))`"""
    return op("Mul", layer.bottom, op("Tanh", softplus(layer)))


@layer("Threshold", block="threshold_param")
def threshold(layer: Layer) -> Value:
    """1 where `x > threshold`, else 0."""
    return cast(op("Greater", layer.bottom, layer.parameters.number("threshold", 0)), np.float32)


@layer("Dropout", block="dropout_param")
def dropout(layer: Layer) -> Value:
    """The identity; with the fork field `scale_train: false`, a factor of `1 - dropout_ratio`."""
    if layer.is_training:
        layer.warn("is set to phase TRAIN, where it drops values at random. It is read as in phase TEST.")
    kept = 1 - layer.parameters.number("dropout_ratio", 0.5)
    return affine(layer.bottom, 1 if layer.parameters.flag("scale_train", True) else kept)


@layer("Python:SpatialDropoutLayer", block="python_param")
def spatial_dropout(layer: Layer) -> Value:
    """ENet's. With the `phase` TEST in its `param_str`, a factor of `1 / (1 - p)`: it scales in both phases."""
    text = layer.parameters.text("param_str")
    try:
        settings = dict(ast.literal_eval(text.strip()))
        phase, share = settings.pop("phase"), float(settings.pop("p"))
    except (KeyError, SyntaxError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"its param_str is {text!r}, but must be like {{'phase': 'TEST', 'p': '0.1'}}."
        ) from None
    if settings or not 0 < share < 1:
        raise InputError("its param_str must have only a phase, and a p between 0 and 1.")
    if phase == "TRAIN":
        layer.warn("is set to phase TRAIN, where it drops channels at random. It is read as in phase TEST.")
    return affine(layer.bottom, 1 / (1 - share))


@layer("Power", block="power_param")
def power(layer: Layer) -> Value:
    """`(scale * x + shift) ** power`"""
    base, exponent = _argument(layer), layer.parameters.number("power", 1)
    return base if exponent == 1 else op("Pow", base, exponent)


@layer("Exp", block="exp_param")
def exp(layer: Layer) -> Value:
    """`base ** (scale * x + shift)`"""
    return op("Exp", _argument(layer, _log_of_base(layer)))


@layer("Log", block="log_param")
def log(layer: Layer) -> Value:
    """The logarithm of `scale * x + shift` to `base`."""
    return affine(op("Log", _argument(layer)), 1 / _log_of_base(layer))


def affine(x: Value, scale: float, shift: float = 0) -> Value:
    scaled = x if scale == 1 else op("Mul", x, scale)
    return scaled if shift == 0 else op("Add", scaled, shift)


def _argument(layer: Layer, factor: float = 1) -> Value:
    scale, shift = layer.parameters.number("scale", 1), layer.parameters.number("shift", 0)
    return affine(layer.bottom, factor * scale, factor * shift)


def _log_of_base(layer: Layer) -> float:
    base = layer.parameters.number("base", _NATURAL_BASE)
    if base == _NATURAL_BASE:
        return 1
    if not base > 0 or base == 1:
        raise InputError(f"its base is {base}, but must be positive and not 1, or -1 for e.")
    return math.log(base)
