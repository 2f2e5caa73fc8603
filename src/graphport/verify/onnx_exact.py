"""Changes to a copy of an ONNX model that leave its runtime no choice of answer."""

from collections.abc import Mapping

from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from graphport.verify.codes import UNSIGNED_OFFSET
from graphport.verify.onnx_edits import Chain, all_graphs, set_nodes

#: By operator, the places of the weights and of their zero point.
INTEGER_PRODUCTS = {
    "ConvInteger": (1, 3),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}


def make_weights_unsigned(model: ModelProto, types: Mapping[str, int], stored: bool = False) -> None:
    """On x86 without VNNI, pairs of uint8 times int8 are summed in 16 bits and saturate. uint8 times uint8 is exact.

    ONNX Runtime's `session.x64quantprecision` makes the same change, but only with the optimizer on. That fuses
    a DequantizeLinear of weights into such a product, so with `stored` these get the change too.
    """
    signed = {
        t.name for g in all_graphs(model.graph) for t in g.initializer if t.data_type == TensorProto.INT8
    }
    for graph in all_graphs(model.graph):
        nodes: list[NodeProto] = []
        for node in graph.node:
            if places := INTEGER_PRODUCTS.get(node.op_type):
                data, weights = types.get(node.input[0]), types.get(node.input[places[0]])
                if weights == TensorProto.INT8 and data != TensorProto.INT8:
                    _shift(Chain(nodes, f"{node.output[0]}/unsigned"), node, places)
            elif stored and node.op_type == "DequantizeLinear" and node.input[0] in signed:
                _shift(Chain(nodes, f"{node.output[0]}/unsigned"), node, (0, 2))
            nodes.append(node)
        set_nodes(graph, nodes)


def _shift(chain: Chain, node: NodeProto, places: tuple[int, int]) -> None:
    node.input.extend([""] * (places[1] + 1 - len(node.input)))
    offset = chain.constant(UNSIGNED_OFFSET, TensorProto.INT32)
    for place in places:
        shifted = offset
        if node.input[place]:
            shifted = chain.add("Add", chain.add("Cast", node.input[place], to=TensorProto.INT32), offset)
        elif node.op_type == "DequantizeLinear":  # one zero point for each scale
            shifted = chain.add("Expand", offset, chain.add("Shape", node.input[1]))
        node.input[place] = chain.add("Cast", shifted, to=TensorProto.UINT8)


def unsorted_selections(model: ModelProto) -> list[AttributeProto]:
    """The attributes by which a TopK may give its results in any order."""
    nodes = (node for graph in all_graphs(model.graph) for node in graph.node if node.op_type == "TopK")
    return [entry for node in nodes for entry in node.attribute if entry.name == "sorted" and not entry.i]


def sort_selections(model: ModelProto) -> None:
    """Make each TopK sort its results."""
    for entry in unsorted_selections(model):
        entry.i = 1
