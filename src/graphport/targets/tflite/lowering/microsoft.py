"""ONNX Runtime's own operators. They are expanded first, so that the general rules see standard ones."""

from graphport.graph import Node
from graphport.ops.microsoft import DEFINITIONS, Undefined, definition
from graphport.rewrite import Decline, Outcome
from graphport.targets.tflite.lowering.lowerings import lowering


@lowering(*sorted(DEFINITIONS))
def expand_runtime_operator(node: Node) -> Outcome:
    """The standard operators that ONNX Runtime's own operator stands for"""
    try:
        return definition(node)
    except Undefined as reason:
        return Decline(str(reason))
