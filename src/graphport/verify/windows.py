"""Make an ONNX model refuse sizes at which the window of a pool or convolution is larger than its input.

The standard leaves that case open. ONNX Runtime often makes up one value for it, and other runtimes fail or give
none, so a run at such a size would blame a result that is right.
"""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from graphport.verify.onnx_edits import Chain, all_graphs, attribute, set_nodes

POOLS = frozenset({"AveragePool", "LpPool", "MaxPool"})
#: By operator, the input that holds its kernel.
CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}


def least_shapes(graph: GraphProto, dims: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
    """For each node that needs more than one element on some axis, by its output: the least shape of its input.

    `dims` are the shapes of the constants.
    """
    found = {}
    for node in (node for body in all_graphs(graph) for node in body.node):
        if node.op_type in POOLS or node.op_type in CONVOLUTIONS:
            sizes = _least_sizes(node, dims)
            if max(sizes, default=1) > 1:
                found[node.output[0]] = [0, 0, *sizes]
    return found


def _least_sizes(node: NodeProto, dims: Mapping[str, Sequence[int]]) -> list[int]:
    if attribute(node, "auto_pad", None) in (b"SAME_UPPER", b"SAME_LOWER"):
        return []
    weights = dims.get(node.input[CONVOLUTIONS[node.op_type]], ()) if node.op_type in CONVOLUTIONS else ()
    kernel = attribute(node, "kernel_shape", weights[2:])
    rank = len(kernel)
    dilations, pads = attribute(node, "dilations", [1] * rank), attribute(node, "pads", [0, 0] * rank)
    # With `ceil_mode` a window may hang over the end by less than a stride.
    strides = attribute(node, "strides", [1] * rank) if attribute(node, "ceil_mode", 0) else [1] * rank
    return [
        (kernel[axis] - 1) * dilations[axis] + 1 - pads[axis] - pads[rank + axis] - (strides[axis] - 1)
        for axis in range(rank)
    ]


def guard(model: ModelProto, least: Mapping[str, Sequence[int]]) -> None:
    """Before each node in `least`, look up a place outside a table if its input is too small, which ends the run."""
    for body in all_graphs(model.graph):
        nodes: list[NodeProto] = []
        for node in body.node:
            if node.output and (shape := least.get(node.output[0])):
                chain = Chain(nodes, f"{node.output[0]}/window")
                sizes = chain.add("Cast", chain.add("Shape", node.input[0]), to=TensorProto.FLOAT)
                short = chain.add("Less", sizes, chain.constant(shape, TensorProto.FLOAT))
                table = chain.constant([0], TensorProto.FLOAT)
                chain.add("Gather", table, chain.add("Cast", short, to=TensorProto.INT64))
            nodes.append(node)
        set_nodes(body, nodes)
