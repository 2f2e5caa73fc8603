"""Look up the readers of a tensor in an ONNX graph, and the constant behind a name."""

import collections
import math
from collections.abc import Iterator

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from graphport.verify.onnx_edits import all_graphs, attribute
from graphport.verify.subject import Array

# These hand on the values of their first input; the first group also keeps each in its place.
KEEP_AXES = frozenset({"Cast", "CastLike", "Identity"})
KEEP_VALUES = KEEP_AXES | frozenset(
    "Concat Expand Flatten Gather Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split()
)
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
MOST_NUMBERS = 4096  # in a constant that is read


class Index:
    """The readers and the constant behind each name, in a graph and all its subgraphs."""

    def __init__(self, graph: GraphProto) -> None:
        self.readers: dict[str, list[tuple[NodeProto, int]]] = collections.defaultdict(list)
        self.constants: dict[str, TensorProto] = {}
        for body in all_graphs(graph):
            self.constants.update((tensor.name, tensor) for tensor in body.initializer)
            for node in body.node:
                for place, name in enumerate(node.input):
                    self.readers[name].append((node, place))
                if node.op_type == "Constant" and (tensor := constant_of(node)):
                    self.constants[node.output[0]] = tensor
                elif node.input and node.input[0] in self.constants:
                    self._hand_on(node, self.constants[node.input[0]])

    def _hand_on(self, node: NodeProto, tensor: TensorProto) -> None:
        if node.op_type in KEEP_AXES:
            self.constants[node.output[0]] = tensor
        elif node.op_type == "DequantizeLinear":
            self.constants[node.output[0]] = TensorProto(dims=tensor.dims)
        elif node.op_type == "Transpose":
            order = attribute(node, "perm", range(len(tensor.dims))[::-1])
            dims = [tensor.dims[axis] for axis in order if axis < len(tensor.dims)]
            self.constants[node.output[0]] = TensorProto(dims=dims)

    def dims(self, name: str) -> list[int]:
        """The shape of a constant. Any other tensor has none."""
        return list(self.constants[name].dims) if name in self.constants else []

    def array(self, name: str) -> Array | None:
        """The contents of a small constant of real numbers."""
        return contents_of(self.constants[name]) if name in self.constants else None

    def numbers(self, name: str) -> list[float]:
        """The same as a list, which is empty for any other tensor."""
        array = self.array(name)
        return [] if array is None else list(array.ravel().tolist())

    def uses(self, name: str) -> Iterator[tuple[NodeProto, int]]:
        """The readers of the values of `name`, however they were moved on the way."""
        pending, seen = [name], {name}
        while pending:
            for node, place in self.readers[pending.pop()]:
                if node.op_type in KEEP_VALUES and (place == 0 or node.op_type == "Concat"):
                    pending += [output for output in node.output if output not in seen]
                    seen.update(node.output)
                else:
                    yield node, place


def constant_of(node: NodeProto) -> TensorProto | None:
    """What a Constant node holds."""
    for entry in node.attribute:
        if entry.name in ("value_int", "value_ints", "value_float", "value_floats"):
            dtype = np.int64 if "int" in entry.name else np.float32
            return numpy_helper.from_array(np.array(helper.get_attribute_value(entry), dtype))
        if entry.name == "value":
            return entry.t
    return None


def contents_of(tensor: TensorProto) -> Array | None:
    """None unless a tensor is small, at hand, and of real numbers."""
    if tensor.external_data or not tensor.data_type or math.prod(tensor.dims) > MOST_NUMBERS:
        return None
    try:
        array = numpy_helper.to_array(tensor)
    except (LookupError, TypeError, ValueError):  # nothing has checked the tensors that no output needs
        return None
    return array if array.dtype.kind in "biuf" else None
