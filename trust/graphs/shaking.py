"""How far rounding errors can move a graph's outputs: each operator's result is given a random one."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trust.graphs.running import outputs_of
from trust.graphs.tensors import subgraphs
from trust.judging import AMPLIFIED, error_of

SHAKEN_RUNS = 12
#: The size of the errors: 8 ulps of float32, or 2 of float16.
SINGLE, HALF = 8 * 2.0**-23, 2 * 2.0**-10
#: An error is relative to the largest element of its tensor, or to this if that is smaller.
LEAST_MAGNITUDE = 0.1
#: A stored tensor this short may be the scales of a Resize, which decide a size.
MAX_PARAMETERS = 6
#: From this opset on, Dropout is the only random operator that ONNX Runtime has.
NO_RANDOM_KERNELS = 22
#: From this opset on, a quantizer also takes float16.
QUANTIZED_HALVES = 19

#: They round nothing, so they are not shaken.
EXACT = frozenset(
    """Abs Ceil Clip Concat Constant ConstantOfShape DepthToSpace Dropout Expand Flatten Floor Gather GatherElements
    GatherND GlobalMaxPool Hardmax Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round ScatterND
    Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()
)
#: IEEE 754 fixes each bit of their results, so a rewrite that changes one has no runtime to blame.
CORRECTLY_ROUNDED = frozenset("Add Cast Div Mod Mul Reciprocal Sqrt Sub".split())
#: Their errors go with the largest terms of a sum. Those of any other operator go with each element.
SUMMING = ("Conv", "Gemm", "MatMul", "ReduceMean", "ReduceSum", "Normalization")


def explains(model, feeds, expected, excess, *, steps=False, halves=False, strict=False):
    """Whether rounding can account for `excess`, which has a number for each run and output.

    With `steps`, a quantizer may be off by one. With `halves`, the errors are float16's, and weights have them too.
    With `strict`, only what may differ between runtimes is shaken, and a small element by a small amount.
    """
    inferred, spread = onnx.shape_inference.infer_shapes(model), 0
    opset = model.opset_import[0].version
    for seed in range(SHAKEN_RUNS):
        shaken = onnx.ModelProto.FromString(inferred.SerializeToString())
        numbers = np.random.default_rng(seed)
        _Shaker(shaken.graph, opset, numbers, steps, HALF if halves else SINGLE, strict).shake({})
        for tensor in shaken.graph.initializer if halves else ():
            _shake_weight(tensor, numbers)
        del shaken.graph.value_info[:]
        try:
            runs = outputs_of(shaken, feeds)
        except Exception:  # rounding decided a size or an index, and this run shows nothing
            continue
        spread = np.maximum(spread, [list(map(error_of, *pair)) for pair in zip(expected, runs, strict=True)])
        if (excess <= spread * AMPLIFIED).all():
            return True
    return False


def _shake_weight(tensor, numbers):
    array = numpy_helper.to_array(tensor)
    if array.dtype.kind == "f" and array.size > MAX_PARAMETERS:
        moved = array * (1 + numbers.uniform(-HALF, HALF, array.shape))
        tensor.CopyFrom(numpy_helper.from_array(moved.astype(array.dtype), tensor.name))


@dataclass
class _Shaker:
    """Rewrites one graph in place."""

    graph: onnx.GraphProto
    opset: int
    numbers: np.random.Generator
    steps: bool
    size: float
    strict: bool
    nodes: list = field(default_factory=list)

    def shake(self, outer_types):
        infos = (*self.graph.value_info, *self.graph.output)
        types = outer_types | {info.name: info.type.tensor_type.elem_type for info in infos}
        for node in self.graph.node:
            for graph in subgraphs(node):
                replace(self, graph=graph, nodes=[]).shake(types)
            if self.steps and node.op_type == "QuantizeLinear":
                node.input[0] = self.by_a_scale(*node.input[:2])
            self.nodes.append(node)
            for index, name in enumerate(node.output):
                code = types.get(name)
                if self.steps and node.op_type.startswith("QLinear"):
                    self.disturb(node, index, code, self.by_a_step)
                elif self.strict and not any(word in node.op_type for word in SUMMING):
                    if node.op_type not in EXACT | CORRECTLY_ROUNDED and code == TensorProto.FLOAT:
                        self.disturb(node, index, code, self.in_proportion)
                elif node.op_type not in EXACT and code in (TensorProto.FLOAT, TensorProto.DOUBLE):
                    self.disturb(node, index, code, lambda x: self.by_rounding(x, self.size))
                elif node.op_type not in EXACT and code == TensorProto.FLOAT16:
                    self.disturb(node, index, code, lambda x: self.by_rounding(x, HALF))
        copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in self.nodes]
        del self.graph.node[:]
        self.graph.node.extend(copies)

    def disturb(self, node, index, code, move):
        """Put `move`, which works in float32, between a result and its readers."""
        name = node.output[index]
        node.output[index] = f"{name}_still"
        self.add("Cast", move(self.add("Cast", node.output[index], to=TensorProto.FLOAT)), to=code)
        self.nodes[-1].output[0] = name

    def by_rounding(self, x, size):
        largest = self.add("ReduceMax", self.add("Abs", x), keepdims=0)
        magnitude = self.add("Max", largest, self.number(LEAST_MAGNITUDE))
        return self.add("Add", x, self.add("Mul", self.noise(x, size), magnitude))

    def in_proportion(self, x):
        return self.add("Mul", x, self.add("Add", self.noise(x, self.size), self.number(1)))

    def by_a_scale(self, x, scale):
        """For the input of a quantizer."""
        single, step = (self.add("Cast", name, to=TensorProto.FLOAT) for name in (x, scale))
        noise = self.add("Mul", self.noise(single, 1.0), self.add("ReduceMax", step, keepdims=0))
        moved = self.add("Add", single, noise)
        return self.add("CastLike", moved, x) if self.opset >= QUANTIZED_HALVES else moved

    def by_a_step(self, x):
        """For a tensor of uint8."""
        step = self.add("Floor", self.add("Add", self.noise(x, 1.0), self.number(0.5)))
        return self.add("Min", self.add("Relu", self.add("Add", x, step)), self.number(255))

    def add(self, kind, *inputs, **attributes):
        name = f"{self.graph.name}_shake{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def noise(self, like, size):
        seed = int(self.numbers.integers(1 << 20))
        if self.opset < NO_RANDOM_KERNELS:
            return self.add("RandomUniformLike", like, low=-size, high=size, seed=float(seed))
        filled = self.add("Expand", self.number(size), self.add("Shape", like))
        twice_or_zero = self.add("Dropout", filled, self.number(0.5), self.number(True, np.bool_), seed=seed)
        return self.add("Sub", twice_or_zero, filled)

    def number(self, value, kind=np.float32):
        return self.add("Constant", value=numpy_helper.from_array(kind(value)))
