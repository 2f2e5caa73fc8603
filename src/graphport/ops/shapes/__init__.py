"""Inference: the facts of a node's outputs from the facts of its inputs.

It runs once, when a node is made, so shapes and small constants advance together. Operators that do
arithmetic on sizes have a handler here; ONNX's own inference serves for the rest. Inference never fails:
a node that cannot run (as in a branch that is never taken) gets outputs of which little is known.
"""

from graphport.graph import Facts, Node, NotKnown
from graphport.ops.contents import with_contents
from graphport.ops.shapes import control, elementwise, indexing, layers, movement  # noqa: F401
from graphport.ops.shapes.registry import HANDLERS, infers
from graphport.ops.shapes.standard import standard_inference

__all__ = ["infer", "infers"]


def infer(node: Node) -> list[Facts]:
    found: list[Facts] | None = None
    if handler := HANDLERS.get(node.kind):
        try:
            answer = handler(node)
            found = [answer] if isinstance(answer, Facts) else list(answer)
        except (NotKnown, ValueError, LookupError, ArithmeticError):
            pass
    if found is None or len(found) < len(node.outputs):
        standard = standard_inference(node, sizes_too=handler is None)
        found = (found or []) + standard[len(found or []) :]
    return with_contents(node, [_checked(facts) for facts in found[: len(node.outputs)]])


def _checked(facts: Facts) -> Facts:
    if facts.shape and any(isinstance(size, int) and not 0 <= size < 2**63 for size in facts.shape):
        return Facts(facts.dtype)
    return facts
