"""Keeps LiteRT from overwriting a tensor that is still needed.

To save memory, LiteRT lets a reshape share its operand's buffer, and arithmetic write into an operand that has no
other reader. It then counts the readers of that operand and of the tensor that first had the buffer, but not of
those between them. So where one of these is forked, arithmetic behind a reshape of it spoils the other branch.
"""

from graphport.graph import Node, Value, sizes
from graphport.ops.quantization import Quantization
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.builtins import READS, builtin, kinds, rebuild_builtin

_VIEWS = kinds("BITCAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_OVERWRITING = kinds("ADD", "DIV", "DYNAMIC_UPDATE_SLICE", "MUL", "SOFTMAX", "SUB")


@graph_pass(exact=True, required=True)
def copy_before_overwriting(editor: Editor) -> None:
    """Arithmetic gets a copy of a reshaped tensor whose buffer another branch still needs"""
    for node in editor.nodes():
        shared = [x for x in _overwritten(node, editor) if _hides_a_fork(x, editor)]
        if shared:
            reads = node.attr(READS) or [None] * len(node.inputs)
            operands = [
                _copy(x, scales) if x in shared else x for x, scales in zip(node.given, reads, strict=True)
            ]
            editor.replace({node.output: rebuild_builtin(node, operands)[0]})


def _copy(x: Value, scales: Quantization | None) -> Value:
    """By a builtin that always writes a buffer of its own."""
    facts = x.facts.without_contents()
    return builtin("MAXIMUM", x, x, facts=facts, reads=scales and (scales, scales), writes=scales)


def _overwritten(node: Node, editor: Editor) -> list[Value]:
    """The operands whose buffer may become that of the node's result."""
    if node.kind not in _OVERWRITING or any(reader is node.graph for reader, _ in editor.uses(node.output)):
        return []
    return [
        x
        for x in node.given
        if _is_made_beside(x, node) and editor.use_count(x) == 1 and _may_be_as_large(x, node.output)
    ]


def _hides_a_fork(x: Value, editor: Editor) -> bool:
    """Whether `x` is a view of a forked tensor that may lie in the buffer of an earlier one."""
    while (view := x.made_by(*_VIEWS)) and _is_made_beside(x := view.input(0), view):
        maker = x.node
        measures = sum(reader.op_type == "SHAPE" for reader in editor.readers(x))
        if maker and editor.use_count(x) - measures > 1:
            is_view = maker.kind in _VIEWS and _is_made_beside(maker.input(0), maker)
            if is_view or _overwritten(maker, editor):
                return True
    return False


def _is_made_beside(x: Value, reader: Node) -> bool:
    """Constants and the inputs of a graph keep their buffers to themselves."""
    return x.node is not None and x.node.graph is reader.graph


def _may_be_as_large(a: Value, b: Value) -> bool:
    return not (a.is_static and b.is_static) or sizes.product(a.shape) == sizes.product(b.shape)
