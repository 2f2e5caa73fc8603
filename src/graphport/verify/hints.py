"""Learn from the operators that read an input which values and sizes the model will accept."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import GraphProto, NodeProto

from graphport.verify import windows
from graphport.verify.onnx_edits import attribute
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.onnx_index import COMPARISONS, KEEP_AXES, Index
from graphport.verify.outline import Port, same_name
from graphport.verify.scaling import Scaling, scaling_of
from graphport.verify.subject import Values

KEEP_SHAPE = KEEP_AXES | frozenset("Add Clip DequantizeLinear Div Mul Pad QuantizeLinear Relu Sub".split())
INDEXING = frozenset({"Gather", "GatherElements", "Scatter", "ScatterElements"})
#: For ONNX Runtime's own operators: from the place of some indices, to that of the table which they look up.
TABLES = {
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 8): 3,
    ("RotaryEmbedding", 1): 2,
    **{(f"{q}EmbedLayerNormalization", place): 2 + 2 * place for q in ("", "Q") for place in (0, 1)},
}
RECURRENT = frozenset({"GRU", "Loop", "LSTM", "RNN", "Scan"})
# A hint is not worth a failure, and nothing has checked the nodes that no output needs.
MALFORMED = (LookupError, TypeError, ValueError, OverflowError)


@dataclass
class Hints:
    """What a graph asks of its inputs."""

    values: dict[str, Values] = field(default_factory=dict)  # if they are whole numbers
    scalings: dict[str, Scaling] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, dict[int, int]] = field(default_factory=dict)  # by axis, which may count from the end
    stride: int = 1  # the most by which the graph shrinks an axis
    windows: dict[str, list[int]] = field(default_factory=dict)  # see `windows.least_shapes`
    recurrent: bool = False
    resamples: bool = False


def hints_from(file: OnnxFile, ports: Mapping[str, Port], steered: frozenset[str]) -> Hints:
    """Follow each input to the first operators that constrain it. For `steered`, see `Steering.tensors`."""
    hints, graph, index = Hints(), file.model.graph, file.index
    hints.recurrent = not RECURRENT.isdisjoint(file.operators)
    hints.resamples = not {"Resize", "Upsample"}.isdisjoint(file.operators)
    for name, port in ports.items():
        own = same_name(name, file.inputs) or name
        with contextlib.suppress(*MALFORMED):
            if values := _values(index, own):
                hints.values[name] = values
            _add_shape(index, name, hints)
            hints.scalings[name] = scaling_of(index, own, None if port.shape is None else len(port.shape))
    if not all(port.is_static for port in ports.values()):
        with contextlib.suppress(*MALFORMED):
            hints.stride = _total_stride(graph, steered)
            hints.windows = windows.least_shapes(graph, {name: index.dims(name) for name in index.constants})
    return hints


def _values(index: Index, name: str) -> Values | None:
    limits, compared = [], dict[float, None]()
    for node, place in index.uses(name):
        if node.op_type in INDEXING and place == 1:
            if dims := index.dims(node.input[0]):
                limits.append(dims[attribute(node, "axis", 0)])
        elif (table := TABLES.get((node.op_type, place))) is not None:
            if dims := index.dims(node.input[table]):
                limits.append(dims[attribute(node, "gather_axis", 0)])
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


def _add_shape(index: Index, name: str, hints: Hints) -> None:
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
