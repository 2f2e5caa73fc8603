"""Quantized layers in uint8, which ONNX Runtime multiplies exactly on every processor.

Its optimizer fuses a layer with its quantizers, and on x86 turns int8 activations into uint8. Without VNNI, the
kernel for uint8 times int8 then adds each two products in 16 bits, where they saturate. That for two uint8
operands does not. A code 128 higher with a zero point 128 higher is the same number, so nothing else changes.
"""

from collections.abc import Sequence

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import constant, op, rebuild, traits
from graphport.ops.quantization import Quantization, recoded
from graphport.rewrite import Editor, graph_pass

_LAYERS = ("Conv", "Gemm", "MatMul")
#: Two products of 255 and such a weight fit in 16 bits.
_LARGEST_SAFE_WEIGHT = 64
#: They pick elements of their first input, whatever these stand for.
_PICKING = traits.RESHAPES | traits.kinds(
    "DepthToSpace Expand Gather MaxPool Slice SpaceToDepth Split Tile Transpose"
)


def saturating_layers(nodes: Sequence[Node]) -> list[Node]:
    """The layers between quantizers whose signed weights are large enough for two products to saturate."""
    return [node for node in nodes if node.kind in _LAYERS and _saturates(node)]


def _saturates(layer: Node) -> bool:
    x, w = (_dequantizer(value) for value in layer.given[:2])
    if x is None or w is None or w.input(0).dtype != np.int8:
        return False
    codes = w.input(0).constant
    if codes is None:
        return True
    is_depthwise = layer.kind == "Conv" and codes.shape[:2] == (layer.attr("group"), 1)  # it adds in 32 bits
    return (
        not is_depthwise and max(int(codes.max(initial=0)), -int(codes.min(initial=0))) > _LARGEST_SAFE_WEIGHT
    )


def _dequantizer(x: Value) -> Node | None:
    """That of 8-bit codes from which `x` comes, through what ONNX Runtime moves it across."""
    while move := x.made_by("Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"):
        x = move.input(0)
    node = x.made_by("DequantizeLinear")
    return node if node and node.input(0).facts.dtype in (np.int8, np.uint8) and _is_plain(node) else None


def _is_plain(quantizer: Node) -> bool:
    return (found := Quantization.of(quantizer)) is not None and not found.block


@graph_pass(exact=True, required=True)
def prefer_unsigned_integers(editor: Editor) -> None:
    """int8 weights and activations become uint8, with zero points 128 higher, so that no kernel saturates"""
    layers = saturating_layers(editor.nodes())
    weights = {_dequantizer(layer.input(1)) for layer in layers}
    inner, twins = _inner_codes(editor), dict[Value, Value]()
    for node in editor.nodes():
        x = node.inputs[0] if node.inputs else None
        if node.output in inner:
            results = _unsigned_maker(node, twins)
            for old, new in zip(node.outputs, results, strict=True):
                twins[old], new.name = new, old.name
        elif node.kind == "DequantizeLinear" and x and (x in twins or node in weights):
            zero = _unsigned_zero(node)
            if x.constant is not None:
                twins[x] = twins.get(x) or _unsigned(x)
            # An input of the model keeps its type, so its numbers are quantized again.
            codes = twins.get(x) or op(
                "QuantizeLinear", node.output, node.input(1), zero, axis=node.attr("axis")
            )
            editor.replace({node.output: rebuild(node, codes, node.input(1), zero)[0]})


def _unsigned_maker(node: Node, twins: dict[Value, Value]) -> Sequence[Value]:
    if node.kind == "QuantizeLinear":
        return rebuild(node, *node.inputs[:2], _unsigned_zero(node), output_dtype=None)
    data = _data_of(node)
    return rebuild(node, *((twins.get(v) or _unsigned(v)) if v and v in data else v for v in node.inputs))


def _unsigned(x: Value) -> Value:
    return constant(recoded(x.array, np.uint8), name=x.name)


def _unsigned_zero(quantizer: Node) -> Value:
    return _unsigned(quantizer.optional(2) or constant(np.zeros(quantizer.input(1).static_shape, np.int8)))


def _data_of(node: Node) -> list[Value]:
    """The inputs whose elements a node only picks. None if it does anything else."""
    if node.kind == "Concat":
        return node.given
    if node.kind == "Pad" and (fill := node.optional(2)):
        return [node.input(0), fill]
    return (
        node.given[:1] if node.kind in _PICKING and (node.kind != "MaxPool" or len(node.outputs) == 1) else []
    )


def _inner_codes(editor: Editor) -> set[Value]:
    """The int8 tensors that go from QuantizeLinear to DequantizeLinear, and that nothing else looks at."""
    found: set[Value] = set()
    for node in editor.nodes():
        data = [value for value in _data_of(node) if not value.is_stored]
        is_quantizer = (
            node.kind == "QuantizeLinear" and _is_plain(node) and node.output.facts.dtype == np.int8
        )
        if is_quantizer or (data and found.issuperset(data)):
            found.update(node.outputs)

    def is_hidden(x: Value) -> bool:
        return all(
            isinstance(reader, Node)
            and (_is_plain(reader) if reader.kind == "DequantizeLinear" else reader.output in found)
            for reader, _ in editor.uses(x)
        )

    pending = [x for x in found if not is_hidden(x)]
    while pending:  # what shares codes with a tensor that stays signed must stay so too
        if (x := pending.pop()) in found and x.node:
            found.remove(x)
            pending += [*x.node.outputs, *_data_of(x.node)]
            pending += [reader.output for reader in editor.readers(x) if _data_of(reader)]
    return found
