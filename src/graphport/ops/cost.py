"""How much arithmetic a node does."""

from graphport.graph import Node, NotKnown, Size, sizes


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
