"""What a node costs, and how much arithmetic it does."""

from collections.abc import Iterable
from typing import NamedTuple

from graphport.graph import Node, NotKnown, Size, sizes
from graphport.ops.traits import HEAVY


class Cost(NamedTuple):
    """Compared in this order."""

    #: Convolutions, matrix products and loops.
    heavy: float = 0
    nodes: float = 0
    transposes: float = 0

    @staticmethod
    def total(costs: Iterable["Cost"]) -> "Cost":
        return Cost(*map(sum, zip(*costs, strict=True)))


_HEAVY, _LIGHT, _TRANSPOSE = Cost(1, 1), Cost(0, 1), Cost(0, 1, 1)


def counted(node: Node) -> Cost:
    """The cost on a device of which nothing more is known."""
    return _HEAVY if node.kind in HEAVY else _TRANSPOSE if node.kind == "Transpose" else _LIGHT


def multiply_adds(node: Node) -> Size | None:
    """Of one run of a convolution, matrix product or recurrent operator; 0 for others; `None` if not known."""
    try:
        return _count(node)
    except (NotKnown, IndexError):
        return None


def _count(node: Node) -> Size:
    kind = node.op_type
    if kind in ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose"):
        kernel = node.input(3 if kind == "QLinearConv" else 1)
        places = node.input(0) if kind == "ConvTranspose" else node.output
        return sizes.product(places.shape) * sizes.product(kernel.shape[1:])
    if kind in ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "XnorPopcountMatMul"):
        return sizes.product(node.output.shape) * node.input(0).shape[0 if node.attr("transA") else -1]
    if kind in ("LSTM", "GRU", "RNN"):
        weights = sizes.product(node.input(1).shape) + sizes.product(node.input(2).shape)
        return sizes.product(node.input(0).shape[:2]) * weights
    return 0
