"""Inference for operators whose result has the shape of their broadcast operands."""

import numpy as np

from graphport.graph import Facts, Node, Shape, protos
from graphport.ops import traits
from graphport.ops.shapes.registry import broadcast_shapes, infers

BOOL = np.dtype(bool)
SHAPE_KEEPING = traits.kinds("""
    BatchNormalization Clip CumSum GroupNormalization InstanceNormalization LpNormalization LRN
    MeanVarianceNormalization ReverseSequence ScatterElements ScatterND Trilu
    legacy.BatchNormalization legacy.GroupNormalization legacy.Hardmax legacy.LogSoftmax legacy.Softmax""")


@infers(*traits.UNARY, *traits.SOFTMAXES, *SHAPE_KEEPING)
def like_first_input(node: Node) -> Facts:
    return node.input(0).facts.without_contents()


@infers(*traits.ARITHMETIC)
def arithmetic(node: Node) -> Facts:
    return Facts(node.input(0).facts.dtype, _broadcast(node))


@infers(*traits.PREDICATES)
def predicate(node: Node) -> Facts:
    return Facts(BOOL, _broadcast(node))


@infers("Where")
def where(node: Node) -> Facts:
    return Facts(node.input(1).facts.dtype, _broadcast(node))


@infers("Cast")
def cast(node: Node) -> Facts:
    return Facts(protos.dtype_of(node.attr("to")), node.input(0).facts.shape)


@infers("Dropout")
def dropout(node: Node) -> list[Facts]:
    return [like_first_input(node), Facts(BOOL, node.input(0).facts.shape)]


def _broadcast(node: Node) -> Shape | None:
    if any(value.facts.shape is None for value in node.given):
        return None
    return broadcast_shapes(*(value.shape for value in node.given))
