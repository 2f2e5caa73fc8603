"""What a plug-in needs to teach graphport a Caffe layer. docs/caffe.md has an example."""

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import constant, multi, op
from graphport.readers.caffe.registry import Layer, layer

__all__ = ["InputError", "Layer", "Value", "constant", "layer", "multi", "op"]
