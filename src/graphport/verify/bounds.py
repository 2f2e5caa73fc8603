"""Prove that a tensor stays within bounds, so that what no input can reach is not reported as untested."""

import math
from collections.abc import Iterable
from dataclasses import replace

from onnx import NodeProto

from graphport.verify.onnx_edits import attribute
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.onnx_index import COMPARISONS, KEEP_VALUES, Index
from graphport.verify.outline import same_name, upstream, varying

Bounds = tuple[float, float]
ANY: Bounds = (-math.inf, math.inf)

RANGES: dict[str, Bounds] = {
    **dict.fromkeys("Abs Exp ReduceL1 ReduceL2 ReduceSumSquare Softplus Sqrt".split(), (0, math.inf)),
    **dict.fromkeys(["HardSigmoid", "Sigmoid", "Softmax"], (0, 1)),
    **dict.fromkeys(["Cos", "Erf", "Sin", "Softsign", "Tanh"], (-1, 1)),
}
KEEP_BOUNDS = (KEEP_VALUES - {"Cast", "CastLike", "Concat"}) | frozenset(
    "GlobalAveragePool GlobalMaxPool MaxPool ReduceMax ReduceMean ReduceMin".split()
)
# Without these, a function is smooth. If it is constant on some random inputs, it is so on all.
SMOOTH = (KEEP_VALUES - {"Cast", "CastLike"}) | frozenset(
    """Add AveragePool BatchNormalization Conv ConvTranspose CumSum Div Dropout Einsum Gemm GlobalAveragePool
    InstanceNormalization LayerNormalization MatMul Mean Mul Neg Pad ReduceMean ReduceSum Sub Sum
    Trilu""".split()
)
# Of a finite tensor and itself, these make a constant.
CANCELLING = COMPARISONS | {"Div", "Sub", "Xor"}
# The data decides the size of what these make.
SIZING = frozenset("Compress If Loop NonMaxSuppression NonZero Range Unique".split())


def bounds_in(nodes: Iterable[NodeProto], index: Index) -> dict[str, Bounds]:
    """For the first result of each node."""
    found: dict[str, Bounds] = {}

    def of(name: str) -> Bounds:
        array = index.array(name) if name not in found else None
        if array is not None and array.size:
            return float(array.min()), float(array.max())
        return found.get(name, ANY)

    for node in nodes:
        operator = node.op_type
        if operator in RANGES:
            found[node.output[0]] = RANGES[operator]
        elif operator in KEEP_BOUNDS and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
        elif operator in ("Relu", "Clip", "Max", "Min", "Mul"):
            found[node.output[0]] = _bounded(node, [of(name) if name else None for name in node.input])
    return found


def _bounded(node: NodeProto, operands: list[Bounds | None]) -> Bounds:
    given = [bounds for bounds in operands if bounds]
    lows, highs = zip(*given, strict=True)
    if node.op_type == "Mul":
        return (0, 0) if (0, 0) in given else (0, math.inf) if len(set(node.input)) == 1 else ANY
    if node.op_type == "Min":
        return min(lows), min(highs)
    if node.op_type == "Max":
        return max(lows), max(highs)
    least = attribute(node, "min", 0 if node.op_type == "Relu" else -math.inf)
    most = attribute(node, "max", math.inf)
    _, floor, ceiling = [*operands, None, None][:3]
    floor, ceiling = floor or (least, least), ceiling or (most, most)
    return min(max(lows[0], floor[0]), ceiling[0]), min(max(highs[0], floor[1]), ceiling[1])


def is_constant(file: OnnxFile, output: str, empty: bool, random: bool) -> bool:
    """Whether an output that never varied cannot vary. It was always `empty`, or not, and the inputs were `random`."""
    output, steps = same_name(output, file.outputs) or output, file.steps()
    feeding, live = upstream(steps, output), varying(steps, file.inputs)
    between = feeding & live
    operators = {step.operator for step in steps if not between.isdisjoint(step.outputs)}
    if empty:
        steered = any(
            not live.isdisjoint(s.inputs[1:])
            for s in steps
            if s.operator == "Slice" and s.outputs[0] in feeding
        )
        return SIZING.isdisjoint(operators) and not steered
    bounds = bounds_in(file.model.graph.node, file.index)
    fixed = {name for name, (low, high) in bounds.items() if low == high}
    fixed |= {name for step in steps if step.operator == "Dropout" for name in step.outputs[1:]}
    fixed |= {s.outputs[0] for s in steps if s.operator in CANCELLING and len(set(s.inputs)) == 1}
    rest = [replace(step, outputs=tuple(set(step.outputs) - fixed)) for step in steps]
    return output not in varying(rest, file.inputs) or (random and operators <= SMOOTH)
