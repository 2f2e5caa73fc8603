"""Run the dynamic-range layers of an ONNX model in float, on the same weights.

Such a layer quantizes its input anew in each call, and LiteRT chooses other scales for that than ONNX Runtime. The
difference would hide a fault. So both models go on without that rounding, and must then agree as float models do.
"""

import contextlib
from collections.abc import Collection, Mapping

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from graphport.verify.onnx_edits import Chain, all_graphs, attribute, set_nodes

#: Each computes a scale and rounds its input, unless it is widened.
QUANTIZING = frozenset({"DynamicQuantizeLinear", "DynamicQuantizeMatMul"})
OPERATORS = QUANTIZING | {"DequantizeLinear", "DynamicQuantizeLSTM", "MatMulNBits"}
#: The operators that read the results of a DynamicQuantizeLinear, and where they take its zero point.
_ZERO_POINTS = {"ConvInteger": 2, "MatMulInteger": 2, "MatMulIntegerToFloat": 4, "QAttention": 6}
_INT8_ACCURACY = 4


def widen_dynamic_layers(model: ModelProto, halved: Collection[tuple[int, ...]], quantizers: bool) -> bool:
    """True if the model changed.

    `halved` are the shapes, outputs by inputs, of the matrices whose blocks have scales of float16 in the other model.
    Without `quantizers`, that model spells out the operators of `QUANTIZING`, and they stay.
    """
    graphs, changed = list(all_graphs(model.graph)), False
    shapes = _shapes(model)
    for graph in graphs:
        widener = _Widener(graph, shapes, halved, quantizers)
        for node in graph.node:
            changed |= widener.add(node)
        set_nodes(graph, widener.nodes)
        for info in graph.value_info:
            if info.name in widener.retyped:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
    return changed


def _shapes(model: ModelProto) -> dict[str, tuple[int, ...]]:
    """Of the weights, which nodes may compute. A size that is not known is 0."""
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model)
    graphs = list(all_graphs(model.graph))
    infos = (info for graph in graphs for info in graph.value_info)
    shapes = {info.name: tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim) for info in infos}
    return shapes | {tensor.name: tuple(tensor.dims) for graph in graphs for tensor in graph.initializer}


class _Widener:
    """Collects the new nodes of one graph."""

    def __init__(
        self,
        graph: GraphProto,
        shapes: Mapping[str, tuple[int, ...]],
        halved: Collection[tuple[int, ...]],
        quantizers: bool,
    ) -> None:
        self.nodes: list[NodeProto] = []
        self.retyped: set[str] = set()
        self._shapes, self._halved, self._quantizers = shapes, halved, quantizers
        self._makers = {n.output[0]: n for n in graph.node if n.op_type == "DynamicQuantizeLinear"}
        self._not_only_cast = {name for n in graph.node if n.op_type != "Cast" for name in n.input}
        self._not_only_cast.update(value.name for value in graph.output)

    def add(self, node: NodeProto) -> bool:
        """Append the node or what stands for it. True if that differs."""
        chain = Chain(self.nodes, f"{''.join(node.output)}/widened")
        inputs = [*node.input, *[""] * 12]
        if self._quantizers and self._widen_product(chain, node, inputs):
            return True
        changed = self._widen_in_place(chain, node, inputs)
        self.nodes.append(node)
        return changed

    def _widen_product(self, chain: Chain, node: NodeProto, inputs: list[str]) -> bool:
        kind, maker = node.op_type, self._makers.get(inputs[0])
        if kind == "DynamicQuantizeMatMul":
            _matmul(chain, inputs[0], _real(chain, *inputs[1:4]), inputs[4])
        elif maker is None or kind not in _ZERO_POINTS or inputs[_ZERO_POINTS[kind]] != maker.output[2]:
            return False
        elif kind in ("ConvInteger", "MatMulInteger"):
            if node.output[0] in self._not_only_cast or inputs[1] not in self._shapes:
                return False
            zero = inputs[3]
            if zero and kind == "ConvInteger":
                shape = [-1, *[1] * (len(self._shapes[inputs[1]]) - 1)]
                zero = chain.add("Reshape", zero, chain.constant(shape, TensorProto.INT64))
            chain.add(
                kind.removesuffix("Integer"), _unrounded(chain, maker), _real(chain, inputs[1], "", zero)
            )
            self.nodes[-1].attribute.extend(node.attribute)
            self.retyped.add(node.output[0])
        else:
            is_attention = kind == "QAttention"
            x_step, step, zero = (inputs[place] for place in ((3, 4, 7) if is_attention else (2, 3, 5)))
            x, w = chain.add("Mul", _unrounded(chain, maker), x_step), _real(chain, inputs[1], step, zero)
            if is_attention:
                operands = [x, w, inputs[2], inputs[5], inputs[8]]
                self.nodes.append(helper.make_node("Attention", operands, node.output, domain=node.domain))
                self.nodes[-1].attribute.extend(node.attribute)
            else:
                _matmul(chain, x, w, inputs[6])
        chain.finish(node.output[0])
        return True

    def _widen_in_place(self, chain: Chain, node: NodeProto, inputs: list[str]) -> bool:
        if node.op_type == "DynamicQuantizeLSTM":
            for place, first in ((1, 8), (2, 10)):
                shape = chain.constant([0, 1, -1], TensorProto.INT64)
                step, zero = (chain.add("Reshape", name, shape) for name in inputs[first : first + 2])
                node.input[place] = chain.add(
                    "Transpose", _real(chain, inputs[place], step, zero), perm=[0, 2, 1]
                )
            del node.input[8:]
            node.op_type, node.domain = "LSTM", ""
            return True
        if node.op_type == "MatMulNBits" and attribute(node, "accuracy_level", 0) == _INT8_ACCURACY:
            next(entry for entry in node.attribute if entry.name == "accuracy_level").i = 0
            if (attribute(node, "N", 0), attribute(node, "K", 0)) in self._halved:
                node.input[2] = _as_halves(chain, inputs[2])
            return True
        is_in_blocks = node.op_type == "DequantizeLinear" and attribute(node, "block_size", 0)
        if is_in_blocks and self._shapes.get(inputs[0], ())[::-1] in self._halved:
            node.input[1] = _as_halves(chain, inputs[1])
            return True
        return False


def _unrounded(chain: Chain, quantizer: NodeProto) -> str:
    """What the codes of a DynamicQuantizeLinear are before rounding, less their zero point."""
    return chain.add("Div", quantizer.input[0], quantizer.output[1])


def _real(chain: Chain, codes: str, step: str, zero: str) -> str:
    numbers = chain.add("Cast", codes, to=TensorProto.FLOAT)
    if zero:
        numbers = chain.add("Sub", numbers, chain.add("Cast", zero, to=TensorProto.FLOAT))
    return chain.add("Mul", numbers, step) if step else numbers


def _matmul(chain: Chain, x: str, w: str, bias: str) -> None:
    product = chain.add("MatMul", x, w)
    if bias:
        chain.add("Add", product, bias)


def _as_halves(chain: Chain, steps: str) -> str:
    return chain.add("CastLike", chain.add("Cast", steps, to=TensorProto.FLOAT16), steps)
