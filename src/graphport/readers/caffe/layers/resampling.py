"""The forks' layers that change the size of an image."""

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import joined, lengths
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import image, require_shape, rows


@layer("Upsample", block="upsample_param", bottoms=(1, 2))
def upsample(layer: Layer) -> Value:
    """Fork. Nearest neighbour by `scale` (Darknet ports); with a Pooling mask as second bottom, unpooling (SegNet)."""
    if len(layer.bottoms) == 2:
        return _unpool(layer)
    scale = layer.parameters.number("scale")
    if not (scale >= 1 and scale.is_integer()):
        raise InputError(f"its scale is {scale}, but must be a positive whole number.")
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op("Resize", image(layer.bottom), None, [1.0, 1.0, scale, scale], mode="nearest", **rounding)


def _unpool(layer: Layer) -> Value:
    (x, mask), parameters = layer.bottoms, layer.parameters
    require_shape("mask", mask, image(x).shape)
    scale = parameters.integer("scale", 2, least=1)
    scales = [parameters.integer(name, scale, least=1) for name in ("scale_h", "scale_w")]
    trims = [int(parameters.flag(name, False)) for name in ("pad_out_h", "pad_out_w")]
    if "upsample_h" in parameters or "upsample_w" in parameters:
        plane = constant(
            [parameters.integer(name, least=1) for name in ("upsample_h", "upsample_w")], np.int64
        )
    else:
        plane = op("Sub", op("Mul", lengths(x, 2), scales), trims)
    zeros = op("ConstantOfShape", joined(lengths(x, 0, 2), op("ReduceProd", plane)))
    placed = op("ScatterElements", zeros, cast(rows(mask, 2), np.int32), rows(x, 2), axis=2)
    return op("Reshape", placed, joined(0, 0, plane))


@layer("Interp", block="interp_param", bottoms=(1, 2))
def interp(layer: Layer) -> Value:
    """Fork (DeepLab). Bilinear with aligned corners, by `zoom_factor`, `shrink_factor`, a size or a second bottom."""
    x, parameters = image(layer.bottom), layer.parameters
    before, after = parameters.integer("pad_beg", 0), parameters.integer("pad_end", 0)
    if before > 0 or after > 0:
        raise InputError("its pad_beg and pad_end can only crop, so they must not be positive.")
    if any(isinstance(size, int) and size + before + after < 1 for size in x.shape[2:]):
        raise InputError(f"its pad_beg and pad_end leave nothing of a bottom of shape {x.shape}.")
    if before or after:
        x = op("Slice", x, [-before] * 2, op("Add", lengths(x, 2), after), [2, 3])
    has_factor = "zoom_factor" in parameters or "shrink_factor" in parameters
    has_size = "height" in parameters or "width" in parameters
    if has_factor + has_size + (len(layer.bottoms) == 2) != 1:
        raise InputError(
            "it needs just one of: zoom_factor or shrink_factor; height and width; a second bottom."
        )
    if has_size:
        plane = constant([parameters.integer(name, least=1) for name in ("height", "width")], np.int64)
    elif has_factor:
        zoom, shrink = (parameters.integer(name, 1, least=1) for name in ("zoom_factor", "shrink_factor"))
        gaps = op("Sub", lengths(x, 2), 1)  # the factors apply to the gaps between pixels
        plane = op("Add", op("Mul", op("Div", gaps, shrink), zoom), 1)
    else:
        plane = lengths(image(layer.bottoms[1]), 2)
    target = joined(lengths(x, 0, 2), plane)
    return op("Resize", x, None, None, target, mode="linear", coordinate_transformation_mode="align_corners")
