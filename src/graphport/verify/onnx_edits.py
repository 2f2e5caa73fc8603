"""Changes to a copy of an ONNX model that make it fit for comparison: fixed draws, and noisy arithmetic."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from graphport.verify.outline import stream
from graphport.verify.subject import Unverifiable
from graphport.verify.tolerance import SPLITTER, noise_of

Edit: TypeAlias = Callable[[ModelProto], None]

RANDOM = frozenset({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"})
WITH_BODIES = frozenset({"If", "Loop", "Scan", "SequenceMap"})
FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
DRAWS_OPSET = 11  # the first with Range

# Runtimes compute these with an error that is small beside 1, not beside the result.
APPROXIMATED = frozenset(
    """BiasGelu Celu Cos Elu Erf FastGelu Gelu GRU HardSigmoid Log LogSoftmax LSTM Mish QuickGelu RNN Selu Sigmoid
    Sin Tanh""".split()
)
#: ONNX Runtime's own operators on floats. Only the second result of a normalization may have another type.
FUSED = frozenset(
    """Attention BiasGelu DynamicQuantizeMatMul EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul Gelu
    GroupQueryAttention MatMulIntegerToFloat MatMulNBits MultiHeadAttention QAttention QEmbedLayerNormalization
    QuickGelu RotaryEmbedding SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization
    TransposeMatMul""".split()
)
ROUNDING = (
    APPROXIMATED
    | FUSED
    | frozenset(
        """Acos Acosh Add Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Conv ConvTranspose
    Cosh CumSum DequantizeLinear Det DFT Div Einsum Exp Gemm GlobalAveragePool GlobalLpPool
    GridSample GroupNormalization HardSwish InstanceNormalization LayerNormalization LeakyRelu
    LpNormalization LpPool LRN MatMul Mean MeanVarianceNormalization Mul Pow PRelu Reciprocal
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum ReduceSumSquare
    Resize RMSNormalization RoiAlign Sinh Softmax Softplus Softsign Sqrt STFT Sub Sum Tan Upsample""".split()
    )
)
# Runtimes let the results of these fall to 0 at different places near the smallest normal number.
UNDERFLOWING = frozenset({"Exp", "Softmax", "Softplus"})
UNDERFLOW = 1e-36
SUMMING = frozenset("AveragePool Conv ConvTranspose Einsum Gemm GlobalAveragePool MatMul".split())


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    """The value of one of a node's attributes."""
    found = (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)
    return next(found, default)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The graphs among a node's attributes."""
    if node.op_type not in WITH_BODIES and not node.domain:  # reading attributes is slow
        return []
    return [entry.g for entry in node.attribute if entry.type == onnx.AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph and all those nested in it. The caller may replace the nodes of a graph when it gets it."""
    pending = [graph]
    while pending:
        current = pending.pop()
        yield current
        pending += [body for node in current.node for body in subgraphs(node)]


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    """Replace the nodes of a graph by a list that may hold some of them."""
    copies = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def opset_of(model: ModelProto) -> int:
    """The version of the standard operators."""
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def element_types(model: ModelProto) -> dict[str, int]:
    """The element type of each tensor for which ONNX can infer it."""
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(_with_fused_types(model))
    values = [value for g in all_graphs(model.graph) for value in (*g.input, *g.value_info, *g.output)]
    stored = {tensor.name: tensor.data_type for g in all_graphs(model.graph) for tensor in g.initializer}
    return stored | {v.name: v.type.tensor_type.elem_type for v in values if v.type.tensor_type.elem_type}


def _with_fused_types(model: ModelProto) -> ModelProto:
    """ONNX knows nothing of ONNX Runtime's operators. In a model with one type of float, they give that."""
    graph = model.graph
    fused = [
        node for node in graph.node if node.op_type in FUSED and not onnx.defs.has(node.op_type, node.domain)
    ]
    kinds = {tensor.data_type for tensor in graph.initializer} if fused else set()
    kinds |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    if not fused or len(floats := kinds.intersection(FLOATS)) != 1:
        return model
    model, known = copy.deepcopy(model), {value.name for value in (*graph.value_info, *graph.output)}
    for node in fused:
        for place, name in enumerate(node.output):
            if name and name not in known and (place != 1 or "Norm" not in node.op_type):
                model.graph.value_info.append(helper.make_tensor_value_info(name, min(floats), None))
    return model


def flattened(model: ModelProto) -> ModelProto:
    """The model without functions, at an opset in which `fix_draws` works."""
    import onnx.inliner
    import onnx.version_converter

    opset = opset_of(model)
    try:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        return onnx.version_converter.convert_version(model, DRAWS_OPSET) if opset < DRAWS_OPSET else model
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.version_converter.ConvertError) as error:
        raise Unverifiable(f"its random operators cannot be given fixed draws ({error})") from error


class Chain:
    """New nodes, with names derived from one tensor's."""

    def __init__(self, nodes: list[NodeProto], stem: str) -> None:
        self._nodes = nodes
        self._names = (f"{stem}/graphport.{count}" for count in itertools.count())

    def name(self) -> str:
        """A fresh one."""
        return next(self._names)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and give the name of its result."""
        self._nodes.append(helper.make_node(operator, inputs, [self.name()], **attributes))
        return str(self._nodes[-1].output[0])

    def constant(self, value: Any, kind: int) -> str:
        """Append a Constant of an element type."""
        array = np.asarray(value, helper.tensor_dtype_to_np_dtype(kind))
        return self.add("Constant", value=numpy_helper.from_array(array))

    def finish(self, name: str) -> None:
        """Give the last node's result this name."""
        self._nodes[-1].output[0] = name


def fix_draws(model: ModelProto, streams: Mapping[str, int]) -> None:
    """Make each random operator read a fixed stream, since ONNX Runtime would seed it by its position."""
    types = element_types(model)
    for graph in all_graphs(model.graph):
        nodes: list[NodeProto] = []
        for node in graph.node:
            if node.op_type in RANDOM and (name := node.output[0]) in streams:
                _read_stream(Chain(nodes, name), node, streams[name], types.get(name) or TensorProto.FLOAT)
            else:
                nodes.append(node)
        set_nodes(graph, nodes)


def _read_stream(chain: Chain, node: NodeProto, number: int, kind: int) -> None:
    if "Normal" in node.op_type:
        table = stream(number, normal=True) * attribute(node, "scale", 1) + attribute(node, "mean", 0)
    else:
        low, high = attribute(node, "low", 0), attribute(node, "high", 1)
        table = stream(number, normal=False) * (high - low) + low
    if node.input:
        shape = chain.add("Shape", node.input[0])
    else:
        shape = chain.constant(attribute(node, "shape", ()), TensorProto.INT64)
    zero, one, length = (chain.constant(value, TensorProto.INT64) for value in (0, 1, len(table)))
    places = chain.add("Range", zero, chain.add("ReduceProd", shape, keepdims=0), one)
    draws = chain.add("Gather", chain.constant(table, TensorProto.FLOAT), chain.add("Mod", places, length))
    draws = chain.add("Reshape", draws, shape)
    if node.op_type == "Bernoulli":
        draws = chain.add("Less", draws, chain.add("Cast", node.input[0], to=TensorProto.FLOAT))
    chain.add("Cast", draws, to=kind)
    chain.finish(node.output[0])


def shake(model: ModelProto, results: Mapping[str, int], terms: Mapping[str, int], single: bool) -> None:
    """Add fresh noise in every run to the `results` of float arithmetic, and to the `terms` that sums read.

    Both give the element type by name. Noise on its terms lets a sum that cancels fall on either side of zero.
    """
    seeds = itertools.count(1)
    for graph in all_graphs(model.graph):
        nodes: list[NodeProto] = []
        for node in graph.node:
            for place, name in enumerate(node.input if node.op_type in SUMMING else ()):
                if terms.get(name) in FLOATS:
                    chain = Chain(nodes, f"{node.output[0]}/term{place}")
                    _add_noise(chain, name, terms[name], next(seeds), single)
                    node.input[place] = nodes[-1].output[0]
            nodes.append(node)
            for place, name in enumerate(node.output if node.op_type in ROUNDING else ()):
                if results.get(name) in FLOATS:
                    chain = Chain(nodes, f"{name}/shaken")
                    node.output[place] = quiet = chain.name()
                    _add_noise(chain, quiet, results[name], next(seeds), single, node)
                    chain.finish(name)
        set_nodes(graph, nodes)


def _add_noise(
    chain: Chain, value: str, kind: int, seed: int, single: bool, maker: NodeProto | None = None
) -> None:
    """The graph form of `tolerance.shaken`, in operators that every opset has."""
    operator = maker.op_type if maker else ""
    size, absolute = noise_of(helper.tensor_dtype_to_np_dtype(kind), single), operator in APPROXIMATED
    wide = TensorProto.DOUBLE if kind == TensorProto.DOUBLE else TensorProto.FLOAT
    narrow = chain.add("Cast", value, to=TensorProto.FLOAT)
    draws = noise = chain.add("RandomUniformLike", narrow, low=-size, high=size, seed=float(seed))
    if kind == TensorProto.FLOAT and not absolute:
        scaled = chain.add("Mul", narrow, chain.constant(SPLITTER, TensorProto.FLOAT))
        rest = chain.add("Sub", narrow, chain.add("Sub", scaled, chain.add("Sub", scaled, narrow)))
        inexact = chain.add("Greater", chain.add("Abs", rest), chain.constant(0, TensorProto.FLOAT))
        noise = chain.add("Mul", noise, chain.add("Cast", inexact, to=TensorProto.FLOAT))
    for factor in (
        maker.input if maker and operator == "Mul" else ()
    ):  # a product with 1, as of a mask, is exact
        off = chain.add(
            "Sub", chain.add("Cast", factor, to=TensorProto.FLOAT), chain.constant(1, TensorProto.FLOAT)
        )
        inexact = chain.add("Greater", chain.add("Abs", off), chain.constant(0, TensorProto.FLOAT))
        noise = chain.add("Mul", noise, chain.add("Cast", inexact, to=TensorProto.FLOAT))
    noise, value = chain.add("Cast", noise, to=wide), chain.add("Cast", value, to=wide)
    result = chain.add("Mul", value, chain.add("Add", noise, chain.constant(1, wide)))
    if absolute:
        result = chain.add("Add", result, noise)
    elif operator in UNDERFLOWING:
        dust = chain.add("Mul", chain.add("Abs", draws), chain.constant(UNDERFLOW / size, TensorProto.FLOAT))
        result = chain.add("Add", result, chain.add("Cast", dust, to=wide))
    chain.add("Cast", result, to=kind)
