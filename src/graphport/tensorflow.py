"""What a plug-in needs to teach graphport a TensorFlow operator. docs/tensorflow.md has an example."""

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import constant, multi, op
from graphport.readers.tensorflow.plugins import Node, operator

__all__ = ["InputError", "Node", "Value", "constant", "multi", "op", "operator"]
