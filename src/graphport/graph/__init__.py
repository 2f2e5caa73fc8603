"""The graph: nodes and values that only look upstream, with ONNX operators as their vocabulary."""

from graphport.graph.facts import Array, DType, Facts, Shape
from graphport.graph.model import Model
from graphport.graph.nodes import Graph, Node, NotKnown, Value
from graphport.graph.permutation import Permutation
from graphport.graph.sizes import Size, Symbolic

__all__ = [
    "Array",
    "DType",
    "Facts",
    "Graph",
    "Model",
    "Node",
    "NotKnown",
    "Permutation",
    "Shape",
    "Size",
    "Symbolic",
    "Value",
]
