"""Learn from the operators that read an input which values and sizes the model will accept."""

import collections
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from graphport.verify import windows
from graphport.verify.onnx_edits import all_graphs, attribute
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.steering import steering_in
from graphport.verify.subject import Values

# These hand on the values of their first input; the first group also keeps each in its place.
KEEP_AXES = frozenset({"Cast", "Identity"})
KEEP_VALUES = KEEP_AXES | frozenset(
    "Concat Expand Flatten Gather Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split()
)
KEEP_SHAPE = KEEP_AXES | frozenset("Add Clip DequantizeLinear Div Mul Pad QuantizeLinear Relu Sub".split())
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
KEEP_CONSTANT = KEEP_AXES | {"DequantizeLinear"}
MOST_CHOICES = 1024


@dataclass
class Hints:
    """What a graph asks of its inputs."""

    values: dict[str, Values] = field(default_factory=dict)  # if they are whole numbers
    ranks: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, dict[int, int]] = field(default_factory=dict)  # by axis, which may count from the end
    stride: int = 1  # the most by which the graph shrinks an axis
    windows: dict[str, list[int]] = field(default_factory=dict)  # see `windows.least_shapes`


def hints_from(file: OnnxFile, inputs: list[str]) -> Hints:
    """Follow each input to the first operators that constrain it."""
    hints, graph = Hints(), file.model.graph
    # Nothing has checked the nodes that no output needs, and a hint is not worth a failure.
    with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
        index = _Index(graph)
        for name in inputs:
            if values := _values(index, name):
                hints.values[name] = values
            _add_shape(index, name, hints)
        hints.stride = _total_stride(graph, steering_in(file).tensors)
        hints.windows = windows.least_shapes(graph, {name: index.dims(name) for name in index.constants})
    return hints


class _Index:
    """The readers and the constant behind each name."""

    def __init__(self, graph: GraphProto) -> None:
        self.readers: dict[str, list[tuple[NodeProto, int]]] = collections.defaultdict(list)
        self.constants: dict[str, TensorProto] = {}
        for body in all_graphs(graph):
            self.constants.update((tensor.name, tensor) for tensor in body.initializer)
            for node in body.node:
                for place, name in enumerate(node.input):
                    self.readers[name].append((node, place))
                if node.op_type == "Constant" and (tensor := _constant(node)):
                    self.constants[node.output[0]] = tensor
                elif node.op_type in KEEP_CONSTANT and node.input[0] in self.constants:
                    self.constants[node.output[0]] = self.constants[node.input[0]]
                elif node.op_type == "Transpose" and node.input[0] in self.constants:
                    dims = self.constants[node.input[0]].dims
                    order = attribute(node, "perm", range(len(dims))[::-1])
                    self.constants[node.output[0]] = TensorProto(dims=[dims[axis] for axis in order])

    def dims(self, name: str) -> list[int]:
        return list(self.constants[name].dims) if name in self.constants else []

    def numbers(self, name: str) -> list[float]:
        tensor = self.constants.get(name)
        if not tensor or tensor.external_data or math.prod(tensor.dims) > MOST_CHOICES:
            return []
        if tensor.data_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            return []
        return list(numpy_helper.to_array(tensor).ravel().tolist())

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


def _values(index: _Index, name: str) -> Values | None:
    limits, compared = [], dict[float, None]()
    for node, place in index.uses(name):
        if node.op_type in ("Gather", "GatherElements") and place == 1:
            if dims := index.dims(node.input[0]):
                limits.append(dims[attribute(node, "axis", 0)])
        elif node.op_type == "OneHot" and place == 0:
            limits += map(int, index.numbers(node.input[1]))
        elif node.op_type in COMPARISONS:
            numbers = [number for number in index.numbers(node.input[1 - place]) if math.isfinite(number)]
            compared.update(dict.fromkeys(numbers))
            if len(numbers) == 1:  # and a value on each side, for the other branch
                compared.update(dict.fromkeys([min(numbers[0] // 2, numbers[0] - 1), numbers[0] + 1]))
    if limits:
        return Values(0, max(min(limits) - 1, 0))
    return Values(choices=tuple(compared)) if compared else None


def _add_shape(index: _Index, name: str, hints: Hints) -> None:
    """Note the rank and the channel count that the first convolution or matrix product needs."""
    pending: list[tuple[str, list[int] | None]] = [(name, None)]  # with the input's axis behind each axis
    seen = {name}
    while pending:
        tensor, axes = pending.pop()
        for node, place in index.readers[tensor]:
            kernel = index.dims(node.input[1]) if place == 0 and len(node.input) > 1 else []
            if node.op_type == "Transpose" and (order := attribute(node, "perm", None)):
                pending.append((node.output[0], [axes[axis] if axes else axis for axis in order]))
                hints.ranks[name] = len(order)
            elif node.op_type in KEEP_SHAPE and node.output[0] not in seen:
                pending.append((node.output[0], axes))
                seen.add(node.output[0])
            elif kernel and (needed := _needed_size(node, kernel)):
                axis, size = needed
                hints.sizes.setdefault(name, {})[axes[axis] if axes else axis] = size
                hints.ranks.setdefault(name, len(kernel))


def _needed_size(node: NodeProto, kernel: list[int]) -> tuple[int, int] | None:
    if len(kernel) < 2:
        return None
    return {
        "Conv": (1, kernel[1] * attribute(node, "group", 1)),
        "ConvTranspose": (1, kernel[0]),
        "Gemm": (1 - attribute(node, "transA", 0), kernel[attribute(node, "transB", 0)]),
        "MatMul": (-1, kernel[-2]),
    }.get(node.op_type)


def _total_stride(graph: GraphProto, steered: frozenset[str]) -> int:
    """The sizes of the `steered` tensors are not those of the inputs, so their strides ask nothing."""
    strides: dict[str, int] = {}
    for node in (node for node in graph.node if steered.isdisjoint(node.input)):
        own = max(attribute(node, "strides", None) or [1]) if node.op_type != "ConvTranspose" else 1
        own *= attribute(node, "blocksize", 1) if node.op_type == "SpaceToDepth" else 1
        if (total := own * max((strides.get(name, 1) for name in node.input), default=1)) > 1:
            strides.update(dict.fromkeys(node.output, total))
    return max(strides.values(), default=1)


def _constant(node: NodeProto) -> TensorProto | None:
    entry = node.attribute[0]
    if entry.name in ("value_int", "value_ints", "value_float", "value_floats"):
        return numpy_helper.from_array(np.array(helper.get_attribute_value(entry)))
    return entry.t if entry.name == "value" else None
