"""For each operator, the axes along which it treats every entry alike and apart, so that a batch can lie there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphport.graph import Node, Value
from graphport.ops import op, rebuild, traits
from graphport.ops.lengths import joined, unsqueezed
from graphport.ops.parameters import axes_in, axis_in, axis_of, permutation, reduced_axes
from graphport.readers.resizing.places import ADDED

Build: TypeAlias = Callable[..., Sequence[Value]]


@dataclass(frozen=True)
class Way:
    """One axis for each operand and result. An operand with `None`, or with no entry, is shared by all samples."""

    inputs: Sequence[int | None]
    outputs: Sequence[int]
    #: Makes the results from the operands, if the node does not stay as it is.
    build: Build | None = None
    #: The operands that may also be shared, where they lack the axis or have a size of 1 on it.
    broadcast: Sequence[int] = ()


Ways: TypeAlias = Callable[[Node], Iterable[Way]]
WAYS: dict[str, Ways] = {}
QONNX = "qonnx.custom_op.general"
RECURRENT = ("GRU", "LSTM", "RNN", f"{QONNX}.QuantLSTMCell")


def carries(*kinds: str) -> Callable[[Ways], Ways]:
    def register(ways: Ways) -> Ways:
        WAYS.update(dict.fromkeys(kinds, ways))
        return ways

    return register


def along(node: Node, axes: Iterable[int], operands: int = 1) -> Iterator[Way]:
    """Axes that the first operands and all results have in the same position."""
    return (Way([axis] * operands, [axis] * len(node.outputs)) for axis in axes)


def stacked(node: Node, build: Build, operands: int = 1) -> Way:
    return Way([ADDED] * operands, [ADDED] * len(node.outputs), build)


def aligned(value: Value | None, result: Value, axis: int) -> int | None:
    """The axis of a broadcast operand that is this axis of the result in its full length."""
    if value is None or (own := axis - result.rank + value.rank) < 0:
        return None
    return None if value.shape[own] == 1 != result.shape[axis] else own


def padded(new: Value, old: Value, rank: int) -> Value:
    """A stacked operand with the axes that broadcasting would put ahead of it. A shared one stays as it is."""
    return new if new.rank == old.rank else unsqueezed(new, *range(1, 1 + rank - old.rank))


@carries(
    *traits.ELEMENTWISE - {"Clip"}, *(f"{QONNX}.{q}" for q in ("BipolarQuant", "IntQuant", "Quant", "Trunc"))
)
def elementwise(node: Node) -> Iterator[Way]:
    result, everyone = node.output, range(len(node.inputs))

    def build(*operands: Value) -> Sequence[Value]:
        return rebuild(node, *(padded(*pair, result.rank) for pair in zip(operands, node.given, strict=True)))

    for axis in range(result.rank):
        yield Way([aligned(value, result, axis) for value in node.inputs], [axis], broadcast=everyone)
    yield Way([ADDED] * len(everyone), [ADDED], build, everyone)


@carries("Bernoulli", "CastLike", "Clip", "Dropout", "RandomNormalLike", "RandomUniformLike")
def first_operand(node: Node) -> Iterator[Way]:
    return along(node, range(ADDED, node.output.rank))


@carries("DequantizeLinear", "QuantizeLinear")
def quantizer(node: Node) -> Iterable[Way]:
    if node.attr("block_size"):
        return ()
    return first_operand(node) if node.input(1).shape in ((), (1,)) else on_one_axis(node)


@carries(*traits.SOFTMAXES, "Concat", "LpNormalization", "Split", "TopK")
def on_one_axis(node: Node) -> Iterator[Way]:
    axis, operands = axis_of(node), len(node.inputs) if node.kind == "Concat" else 1
    yield from along(node, (other for other in range(node.output.rank) if other != axis), operands)
    yield stacked(node, lambda *inputs: rebuild(node, *inputs, axis=axis + 1), operands)


@carries("CumProd", "CumSum")
def cumulative(node: Node) -> Iterator[Way]:
    given = node.input(1).array
    axis = axis_in(int(given.item()), node.output.rank)
    yield from along(node, (other for other in range(node.output.rank) if other != axis))
    yield stacked(node, lambda x, _: rebuild(node, x, given.dtype.type(axis + 1)))


@carries("LayerNormalization", "RMSNormalization", *(f"legacy.{kind}" for kind in traits.SOFTMAXES))
def on_the_last_axes(node: Node) -> Iterator[Way]:
    axis = axis_in(node.attr("axis", 1), node.output.rank)
    scaled = max((value.rank for value in node.given[1:]), default=0)
    yield from along(node, range(min(axis, node.output.rank - scaled)))
    yield stacked(node, lambda *inputs: rebuild(node, *inputs, axis=axis + 1))


@carries(*traits.REDUCTIONS, "ArgMax", "ArgMin")
def reduction(node: Node) -> Iterator[Way]:
    finds = node.kind.startswith("Arg")
    reduced = (axis_of(node),) if finds else reduced_axes(node)
    kept = [axis for axis in range(node.input(0).rank) if axis not in reduced]
    for position, axis in enumerate(kept):
        yield Way([axis], [axis if node.attr("keepdims") else position])
    if finds:
        yield stacked(node, lambda x: rebuild(node, x, axis=reduced[0] + 1))
    elif reduced:
        yield stacked(node, lambda x, *_: rebuild(node, x, [axis + 1 for axis in reduced]))


@carries("MeanVarianceNormalization")
def mean_variance(node: Node) -> Iterator[Way]:
    reduced = axes_in(node.attr("axes"), node.output.rank)
    yield from along(node, (axis for axis in range(node.output.rank) if axis not in reduced))
    yield stacked(node, lambda x: rebuild(node, x, axes=[axis + 1 for axis in reduced]))


@carries("Transpose")
def transposition(node: Node) -> Iterator[Way]:
    order = permutation(node)
    yield from (Way([axis], [position]) for position, axis in enumerate(order))
    yield stacked(node, lambda x: rebuild(node, x, perm=[0, *(axis + 1 for axis in order)]))


@carries("Trilu")
def triangle(node: Node) -> Iterator[Way]:
    return along(node, range(ADDED, node.output.rank - 2))


@carries(
    *traits.kinds("""
    AveragePool BatchNormalization Col2Im Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
    GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MaxPool QLinearConv SpaceToDepth STFT
    legacy.BatchNormalization legacy.GroupNormalization"""),
    *(f"{QONNX}.{name}" for name in ("Im2Col", "MaxPoolNHWC", "MultiThreshold", "QuantAvgPool2d")),
    *(f"qonnx.custom_op.channels_last.{name}" for name in ("BatchNormalization", "Conv", "MaxPool")),
)
def layer(node: Node) -> Iterator[Way]:
    """MaxPool's indices count through the whole batch, and so do the statistics of a normalization in training."""
    return along(node, [0] if len(node.outputs) == 1 and not node.attr("training_mode") else [])


@carries("GridSample")
def grid_sample(node: Node) -> Iterator[Way]:
    return along(node, [0], operands=2)


@carries("MaxRoiPool", "RoiAlign")
def regions(node: Node) -> Iterator[Way]:
    """Of one image."""
    yield Way([None, 0, 0], [0])


@carries("AffineGrid")
def affine_grid(node: Node) -> Iterator[Way]:
    def build(theta: Value, size: Value) -> Sequence[Value]:
        rest = op("Gather", size, list(range(1, size.size(0))))
        return rebuild(node, theta, joined(op("Gather", op("Shape", theta), [0]), rest))

    yield Way([0], [0], build)


@carries("DFT")
def fourier(node: Node) -> Iterator[Way]:
    given, rank = node.optional(2), node.output.rank
    axis = axis_in(node.attr("axis", -2) if given is None else given.ints[0], rank)
    return along(node, (other for other in range(rank - 1) if other != axis))


@carries("Attention")
def attention(node: Node) -> Iterator[Way]:
    mask = node.optional(3)
    masked = 0 if mask and mask.rank == 4 and mask.shape[0] == node.output.shape[0] else None
    yield Way([0, 0, 0, masked, 0, 0, 0], [0] * len(node.outputs), broadcast=[3])


@carries("ReverseSequence")
def reverse_sequence(node: Node) -> Iterator[Way]:
    yield Way([node.attr("batch_axis"), 0], [node.attr("batch_axis")])


@carries(f"{QONNX}.QuantLSTMCell")
def quantized_recurrence(node: Node) -> Iterator[Way]:
    axis = 0 if node.attr("batch_first") else 1
    if all(value.rank < 2 or value.shape[0] == 1 for value in node.given[11:]):  # biases and scales
        yield Way([axis, 0, 0], [axis, 0, 0][: len(node.outputs)])


@carries("GRU", "LSTM", "RNN")
def recurrence(node: Node) -> Iterator[Way]:
    axis = 0 if node.attr("layout") else 1
    yield Way([axis, None, None, None, 0, axis, axis], [2 * axis, axis, axis][: len(node.outputs)])
