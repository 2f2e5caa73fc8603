"""Follow given input sizes through an ONNX graph without running it.

That shows which sizes must be equal and are not, which constants they are held against, and what a run would cost.
ONNX's own inference gives each node's shape. It is called node by node, since it neither computes the operands that
a graph makes of its sizes nor goes on after a conflict.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from graphport.verify import contents
from graphport.verify.onnx_edits import attribute, opset_of
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.onnx_index import COMPARISONS, MOST_NUMBERS, constant_of, contents_of
from graphport.verify.subject import Array

#: Where two sizes come together: the name of a node's result, and a place in that node.
Place: TypeAlias = tuple[str, int]

TRUTHS = COMPARISONS | {"And", "Or", "Xor"}
BROADCASTING = TRUTHS | frozenset("Add Div Max Mean Min Mod Mul Pow PRelu Sub Sum Where".split())
SAME_SHAPE = frozenset(
    """Abs BatchNormalization Cast Ceil Clip Cos Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Log
    LayerNormalization Neg Not Reciprocal Relu Sigmoid Sin Softmax Sqrt Tanh""".split()
)
INTEGER_SUMS = frozenset("CumSum MatMul Mul ReduceProd ReduceSum ReduceSumSquare".split())
MOST_SIZES = 8  # in a list of sizes, scales or bounds
ELEMENT_WORK = 16  # multiplications that take as long as writing one element
NODE_WORK = 20_000
FAILURES = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    onnx.shape_inference.InferenceError,
)


class Known(NamedTuple):
    """What is known of a tensor."""

    kind: int
    shape: tuple[int, ...]
    numbers: Array | None = None


@dataclass
class Forecast:
    """What a run at some sizes would be like. Tensors whose shape is not known are left out."""

    needs: dict[Place, tuple[int, int]] = field(default_factory=dict)  # pairs that must be equal
    meets: dict[Place, tuple[int, int]] = field(default_factory=dict)  # pairs whose order decides something
    steps: dict[Place, tuple[int, int]] = field(default_factory=dict)  # the trips of each loop, beside 0
    largest: int = 0  # bytes of one tensor
    work: int = 0  # multiplications
    complete: bool = True
    sums_wide_integers: bool = False
    rounds_sizes: bool = False  # it casts floats that it made of sizes back to integers

    @property
    def conflicts(self) -> dict[tuple[int, int], Place]:
        """The pairs of sizes that differ and must not, each with its first place."""
        found: dict[tuple[int, int], Place] = {}
        for place, (a, b) in self.needs.items():
            if a != b:
                found.setdefault((a, b), place)
        return found


class DryRunner:
    """Makes forecasts for one model."""

    def __init__(self, file: OnnxFile) -> None:
        self._file, self._opset = file, opset_of(file.model)
        self._constants: dict[str, Known] = {}
        self._inferred: dict[object, list[Known | None]] = {}  # layers repeat, and so do forecasts

    def forecast(self, shapes: Mapping[str, tuple[int, ...]], most_work: float = math.inf) -> Forecast:
        """It stops once `most_work` is passed."""
        inputs = self._file.model.graph.input
        known = {
            v.name: Known(v.type.tensor_type.elem_type, shapes[v.name]) for v in inputs if v.name in shapes
        }
        forecast = Forecast(largest=max(map(_bytes, known.values()), default=0))
        self._follow(self._file.model.graph, known, forecast, most_work)
        return forecast

    def _follow(self, graph: GraphProto, known: dict[str, Known], found: Forecast, most_work: float) -> None:
        for tensor in graph.initializer:
            known.setdefault(tensor.name, self._constant(tensor.name, tensor))
        for node in graph.node:
            if node.op_type == "Constant":
                if held := constant_of(node):
                    known[node.output[0]] = self._constant(node.output[0], held)
                continue
            operands, results = [known.get(name) for name in node.input], list[Known | None]()
            with contextlib.suppress(*FAILURES):
                if node.op_type in ("If", "Loop"):
                    results = self._control(node, known, found, most_work)
                elif all(name in known for name in node.input if name):
                    results = self._results(node, operands, found)
            found.complete &= bool(results) and all(results)
            for name, result in zip(node.output, results, strict=False):
                if result:
                    known[name], found.largest = result, max(found.largest, _bytes(result))
                    found.work += math.prod(result.shape) * (ELEMENT_WORK + _terms(node, operands, result))
            found.work += NODE_WORK
            if found.work > most_work:
                return

    def _constant(self, name: str, tensor: TensorProto) -> Known:
        if name not in self._constants:
            self._constants[name] = Known(tensor.data_type, tuple(tensor.dims), contents_of(tensor))
        return self._constants[name]

    def _control(
        self, node: NodeProto, known: dict[str, Known], found: Forecast, most_work: float
    ) -> list[Known | None]:
        first = known.get(node.input[0])
        told = None if first is None or first.numbers is None else int(first.numbers.item())
        if node.op_type == "Loop":
            if told is not None:
                found.steps[node.output[0], 0] = (told, 0)
            return []
        body, inner = attribute(node, "else_branch" if told == 0 else "then_branch", None), dict(known)
        # A branch that may not be taken asks nothing of the sizes, but it may cost.
        apart = Forecast() if told is None else found
        self._follow(body, inner, apart, most_work)
        if told is None:
            found.largest, found.work = max(found.largest, apart.largest), found.work + apart.work
            return []
        return [inner.get(value.name) for value in body.output]

    def _results(self, node: NodeProto, operands: list[Known | None], found: Forecast) -> list[Known | None]:
        given, operator = [operand for operand in operands if operand], node.op_type
        _note_pairs(node, operands, found)
        if operator == "Cast" and given[0].numbers is not None and given[0].numbers.dtype.kind == "f":
            found.rounds_sizes |= attribute(node, "to", 0) in (TensorProto.INT32, TensorProto.INT64)
        if operator in ("Shape", "Size"):
            sizes = given[0].shape[attribute(node, "start", 0) : attribute(node, "end", None)]
            numbers = np.array(sizes if operator == "Shape" else math.prod(sizes), np.int64)
            return [Known(TensorProto.INT64, numbers.shape, numbers)]
        results: list[Known | None]
        if operator in SAME_SHAPE:
            results = [Known(attribute(node, "to", given[0].kind), given[0].shape)]
        elif operator in BROADCASTING:
            kind = TensorProto.BOOL if operator in TRUTHS else given[operator == "Where"].kind
            results = [Known(kind, _broadcast(node, [operand.shape for operand in given], found))]
        else:
            results = self._infer(node, given)
        if (result := results[0]) is None:
            return results
        if all(o.numbers is not None for o in given) and math.prod(result.shape) <= MOST_NUMBERS:
            with contextlib.suppress(*FAILURES):
                arrays = [operand and operand.numbers for operand in operands]
                results[0] = result._replace(
                    numbers=contents.computed(node, arrays, result.kind, result.shape)
                )
        elif operator in INTEGER_SUMS and result.kind == TensorProto.INT64:
            found.sums_wide_integers = True
        return results

    def _infer(self, node: NodeProto, given: list[Known]) -> list[Known | None]:
        # Of floats, only a few can be scales or bounds.
        told = [
            o.numbers
            if o.numbers is not None and (o.numbers.size <= MOST_SIZES or o.numbers.dtype.kind != "f")
            else None
            for o in given
        ]
        key = (
            node.op_type,
            *(entry.SerializeToString() for entry in node.attribute),
            *map(bool, [*node.input, *node.output]),
            *((o.kind, o.shape, a is None or a.tobytes()) for o, a in zip(given, told, strict=True)),
        )
        if key not in self._inferred:
            names, model = list(filter(None, node.input)), self._file.model
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self._opset),
                node,
                {
                    n: helper.make_tensor_type_proto(o.kind, o.shape)
                    for n, o in zip(names, given, strict=True)
                },
                {n: numpy_helper.from_array(a) for n, a in zip(names, told, strict=True) if a is not None},
                opset_imports=list(model.opset_import),
            )
            self._inferred[key] = [_known(types.get(name)) for name in node.output]
        return list(self._inferred[key])


def _known(kind: onnx.TypeProto | None) -> Known | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return None
    return Known(kind.tensor_type.elem_type, tuple(dim.dim_value for dim in dims))


def _broadcast(node: NodeProto, shapes: Sequence[tuple[int, ...]], found: Forecast) -> tuple[int, ...]:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1] or [1]
        if len(sizes) > 1:
            found.needs[node.output[0], axis] = (
                sizes[0],
                next((n for n in sizes if n != sizes[0]), sizes[0]),
            )
        result.append(sizes[0])
    return tuple(result)


def _note_pairs(node: NodeProto, operands: list[Known | None], found: Forecast) -> None:
    """Note the sizes that a node holds against one another."""
    given, operator, name = [operand for operand in operands if operand], node.op_type, node.output[0]
    first, last = given[0], given[-1]
    if operator == "MatMul":
        found.needs[name, 0] = (first.shape[-1], last.shape[-min(2, len(last.shape))])
        _broadcast(node, [first.shape[:-2], last.shape[:-2]], found)
    elif operator == "Gemm":
        inner = first.shape[1 - attribute(node, "transA", 0)]
        found.needs[name, 0] = (inner, given[1].shape[attribute(node, "transB", 0)])
    elif operator == "Concat":
        for axis in set(range(len(first.shape))) - {attribute(node, "axis", 0) % len(first.shape)}:
            sizes = [operand.shape[axis] for operand in given]
            found.needs[name, axis] = (sizes[0], next((n for n in sizes if n != sizes[0]), sizes[0]))
    elif operator == "Expand" and last.numbers is not None:
        _broadcast(node, [first.shape, tuple(last.numbers.tolist())], found)
    elif operator == "Reshape" and last.numbers is not None and last.numbers.min(initial=1) > 0:
        found.needs[name, 0] = (math.prod(first.shape), math.prod(last.numbers.tolist()))
    elif operator == "GatherND" and last.numbers is not None and first.numbers is None:
        # Indices that are made of sizes go through the whole of an axis.
        tops = last.numbers.reshape(-1, last.shape[-1]).max(axis=0).tolist()
        for axis, top in enumerate(tops, attribute(node, "batch_dims", 0)):
            found.needs[name, axis] = (max(first.shape[axis], 1), max(top + 1, first.shape[axis]))
    elif operator == "Slice" and all(operand.numbers is not None for operand in given[1:]):
        if first.numbers is not None and len(first.shape) == 1 and first.shape[0] <= MOST_SIZES:
            return  # it is a shape
        for axis, cut in contents.slices_of(node, [o and o.numbers for o in operands], len(first.shape)):
            for side, bound in enumerate((cut.start, cut.stop)):
                found.meets[name, 2 * axis + side] = (first.shape[axis], abs(bound))
    elif (
        operator in COMPARISONS | {"Clip", "Max", "Min"} and first.numbers is not None and first.numbers.size
    ):
        for place, other in enumerate(given[1:]):
            if other.numbers is not None and other.numbers.size:
                found.meets[name, place] = (int(first.numbers.max()), int(other.numbers.max()))


def _terms(node: NodeProto, operands: Sequence[Known | None], result: Known) -> int:
    """The multiplications for each element of a result."""
    shapes = [operand.shape for operand in operands if operand]
    if node.op_type in ("Gemm", "MatMul", "MatMulInteger"):
        return math.prod(shapes[0][-1:])
    if node.op_type in ("Conv", "ConvInteger", "ConvTranspose"):
        return math.prod(shapes[1][1:])
    if node.op_type in ("GRU", "LSTM", "RNN"):
        return (math.prod(shapes[1][1:]) + math.prod(shapes[2][1:])) // max(result.shape[-1], 1)
    return 0


def _bytes(known: Known) -> int:
    return math.prod(known.shape) * int(helper.tensor_dtype_to_np_dtype(known.kind).itemsize)
