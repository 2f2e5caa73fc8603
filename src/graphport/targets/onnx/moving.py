"""Other orders of two nodes, where ONNX Runtime's optimizer mishandles the usual one."""

from graphport.graph import Node
from graphport.ops import op, rebuild, traits
from graphport.ops.parameters import permutation
from graphport.rewrite import Editor, graph_pass

#: It puts a pair of quantizers behind a Reshape or the like that follows a DequantizeLinear. From this opset on it
#: states int8 as their type; on x86 it then turns them into uint8, and rejects its own graph.
_STATES_THE_TYPE = 21
#: It quantizes the bias of a quantized layer with a Round, which this opset lacks.
_WITHOUT_ROUND = 10
#: ONNX Runtime carries quantizers across these.
_CROSSED = traits.kinds("MaxPool Reshape Slice Squeeze Transpose Unsqueeze")


@graph_pass(exact=True, required=True)
def move_signed_codes(editor: Editor) -> None:
    """move(DequantizeLinear(int8)) = DequantizeLinear(move(int8)) from opset 21 on, unless it is quantized again"""
    for node in editor.nodes() if editor.model.opset >= _STATES_THE_TYPE else ():
        source = node.input(0).made_by("DequantizeLinear") if node.kind in _CROSSED else None
        if source is None or not _is_of_signed_activations(source) or len(node.outputs) > 1:
            continue
        readers = [reader for reader, _ in editor.uses(node.output)]
        if not all(isinstance(reader, Node) and reader.kind == "QuantizeLinear" for reader in readers):
            (moved,) = rebuild(node, source.input(0), *node.inputs[1:])
            editor.replace({node.output: rebuild(source, moved, *source.inputs[1:])[0]})


def _is_of_signed_activations(dequantizer: Node) -> bool:
    """With one positive scale, under which the codes are in the order of their numbers."""
    codes, scale = dequantizer.input(0), dequantizer.input(1).constant
    is_signed = codes.facts.dtype is not None and codes.dtype.name == "int8" and not codes.is_stored
    has_one_scale = scale is not None and scale.size == 1 and not dequantizer.attr("block_size")
    return is_signed and has_one_scale and bool(dequantizer.input(1).array.item() > 0)


@graph_pass(exact=False, required=True)
def put_vector_first(editor: Editor) -> None:
    """Transpose(a) @ vector = vector @ a, since ONNX Runtime fuses the former into a product that is wrong"""
    for node in editor.nodes():
        turn = node.input(0).made_by("Transpose") if node.kind == "MatMul" else None
        if turn is None or turn.output.facts.shape is None or len(node.input(1).facts.shape or ()) != 1:
            continue
        rank = turn.output.rank
        if tuple(permutation(turn)) == (*range(rank - 2), rank - 1, rank - 2):
            editor.replace({node.output: rebuild(node, node.input(1), turn.input(0))[0]})


@graph_pass(exact=False, required=True)
def subtract_float_bias(editor: Editor) -> None:
    """layer(DequantizeLinear(q), w, b) = layer(DequantizeLinear(q), w) - -b at opset 10; an Add would be fused again"""
    for node in editor.nodes() if editor.model.opset == _WITHOUT_ROUND else ():
        bias = node.optional(2) if node.kind in ("Conv", "ConvTranspose") else None
        if bias is None or not bias.is_stored:
            continue
        x = node.input(0)
        while move := x.made_by(*_CROSSED):
            x = move.input(0)
        if x.made_by("DequantizeLinear"):
            negated = -bias.array.reshape(-1, *[1] * (node.input(1).rank - 2))
            editor.replace({node.output: op("Sub", rebuild(node, *node.inputs[:2])[0], negated)})
