"""The weights of dynamic-range layers, for which ONNX has no operator of one node."""

from graphport.graph import Node
from graphport.ops import op
from graphport.ops.quantization import DEQUANTIZE_DYNAMIC
from graphport.rewrite import Outcome, rule


@rule(DEQUANTIZE_DYNAMIC, exact=True, required=True)
def dequantize_dynamic_weights(node: Node) -> Outcome:
    """The weights of a dynamic-range layer = DequantizeLinear(codes), and the layer computes in float"""
    return op("DequantizeLinear", *node.inputs, **node.attributes)
