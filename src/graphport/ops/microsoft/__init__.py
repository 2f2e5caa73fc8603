"""ONNX Runtime's own operators, which its quantizers and optimizers write, defined by standard ones.

A definition also gives the operator its inference. An ONNX result keeps the operator; other targets expand it.
"""

from graphport.ops.microsoft import attention, fused, quantized  # noqa: F401
from graphport.ops.microsoft.registry import DEFINITIONS, Undefined, definition

__all__ = ["DEFINITIONS", "Undefined", "definition"]
