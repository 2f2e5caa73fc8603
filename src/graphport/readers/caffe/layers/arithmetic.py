"""Sums and products of blobs, and constants."""

from functools import reduce

import numpy as np

from graphport.errors import InputError
from graphport.graph import Shape, Value
from graphport.ops import constant, op
from graphport.readers.caffe.definition import block_shape, dummy_shapes, one_per_top
from graphport.readers.caffe.layers.activations import affine
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import along, differ, image, require_shape, with_rank
from graphport.readers.caffe.weights import check_computable

_ELTWISE = {"PROD": "Mul", "SUM": "Add", "MAX": "Max"}
_REDUCTIONS = {"SUM": "ReduceSum", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}


@layer("Eltwise", block="eltwise_param", bottoms=(2, None))
def eltwise(layer: Layer) -> Value:
    """SUM with `coeff`, PROD or MAX of blobs of one shape."""
    operation = layer.parameters.choice("operation", list(_ELTWISE), "SUM")
    factors = layer.parameters.numbers("coeff")
    layer.parameters.ignore("stable_prod_grad")
    for index, other in enumerate(layer.bottoms):
        require_shape(f"bottom {index}", other, layer.bottom.shape)
    if factors and (operation == "PROD" or len(factors) != len(layer.bottoms)):
        raise InputError(
            f"only a SUM takes coeff, and then one for each of its {len(layer.bottoms)} bottoms."
        )
    if operation != "SUM" or not factors:
        return reduce(lambda a, b: op(_ELTWISE[operation], a, b), layer.bottoms)
    total = affine(layer.bottom, factors[0])
    for term, factor in zip(layer.bottoms[1:], factors[1:], strict=True):
        total = op("Sub", total, term) if factor == -1 else op("Add", total, affine(term, factor))
    return total


@layer("Scale", block="scale_param", bottoms=(1, 2))
def scale(layer: Layer) -> Value:
    """Multiplies by a learned blob or a second bottom that is lined up at `axis`; may add a bias."""
    (axis, shape), x = _operand_place(layer), layer.bottom
    blob_count = (len(layer.bottoms) == 1) + layer.parameters.flag("bias_term", False)
    learned = [constant(along(blob, axis, x)) for blob in layer.blobs(*[shape] * blob_count)]
    factor, *bias = [*_given_operand(layer, axis), *learned]
    return op("Add", op("Mul", x, factor), *bias) if bias else op("Mul", x, factor)


@layer("Bias", block="bias_param", bottoms=(1, 2))
def bias(layer: Layer) -> Value:
    """Adds a learned blob or a second bottom that is lined up at `axis`."""
    (axis, shape), x = _operand_place(layer), layer.bottom
    given = _given_operand(layer, axis)
    return op("Add", x, given[0] if given else along(layer.blobs(shape)[0], axis, x))


def _operand_place(layer: Layer) -> tuple[int, Shape]:
    """The axis at which the operand of a Scale or Bias starts, and its shape."""
    x, count = layer.bottom, layer.parameters.integer("num_axes", 1, least=-1)
    if len(layer.bottoms) == 2:
        count = layer.bottoms[1].rank
    if count == 0:
        layer.parameters.ignore("axis")
        return x.rank, ()
    axis = layer.axis()
    if axis + count > x.rank:
        raise InputError(
            f"its operand has {count} axes from axis {axis} on, but its bottom has shape {x.shape}."
        )
    return axis, x.shape[axis:] if count == -1 else x.shape[axis : axis + count]


def _given_operand(layer: Layer, axis: int) -> list[Value]:
    if len(layer.bottoms) == 1:
        return []
    x, operand = layer.bottoms
    wanted = x.shape[axis : axis + operand.rank]
    significant = max((place + 1 for place, size in enumerate(operand.shape) if size != 1), default=0)
    if differ(operand.shape[:significant], wanted[:significant]):
        require_shape("second bottom", operand, wanted)
    if differ(operand.shape, wanted):
        layer.warn(f"stretches a bottom of shape {operand.shape} to {wanted}, which Caffe itself refuses.")
    return [with_rank(operand, x.rank - axis)]


@layer("Axpy", bottoms=3)
def axpy(layer: Layer) -> Value:
    """Fork (SENet). `a * x + y`, with one `a` per item and channel."""
    factor, x, y = layer.bottoms
    factor = with_rank(factor, image(x).rank)
    require_shape("first bottom", factor, (*x.shape[:2], 1, 1))
    require_shape("third bottom", y, x.shape)
    return op("Add", op("Mul", x, factor), y)


@layer("Reduction", block="reduction_param")
def reduction(layer: Layer) -> Value:
    """SUM, ASUM, SUMSQ or MEAN over all axes from `axis` on, times `coeff`."""
    x, operation = layer.bottom, layer.parameters.choice("operation", list(_REDUCTIONS), "SUM", first=1)
    total = op(_REDUCTIONS[operation], x, list(range(layer.axis(default=0), x.rank)), keepdims=0)
    return affine(total, layer.parameters.number("coeff", 1))


@layer("Parameter", block="parameter_param", bottoms=0)
def parameter(layer: Layer) -> Value:
    """A learned constant."""
    return constant(layer.blobs(block_shape(layer.parameters.message("shape")))[0])


@layer("DummyData", block="dummy_data_param", bottoms=0)
def dummy_data(layer: Layer) -> list[Value]:
    """Constants. With a random filler its tops are inputs."""
    fillers = layer.parameters.messages("data_filler")
    values = one_per_top(
        "data_filler", [filler.number("value", 0) for filler in fillers] or [0.0], layer.top_count
    )
    layer.parameters.ignore("data_filler")
    tops = []
    for shape, value in zip(dummy_shapes(layer.parameters, layer.top_count), values, strict=True):
        check_computable(shape)
        tops.append(constant(np.full(shape, value, np.float32)))
    return tops
