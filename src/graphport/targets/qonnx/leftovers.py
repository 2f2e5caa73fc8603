"""The operators that still compute in floats after streamlining, each with the reason."""

from collections.abc import Iterable

import numpy as np

from graphport.graph import Node, Value
from graphport.graph.names import name_nodes
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.ranges import SELECTORS, range_of
from graphport.rewrite import Editor
from graphport.rewrite.registry import STEPS
from graphport.targets.qonnx.gated import gated_at
from graphport.targets.qonnx.layers import LAYERS
from graphport.targets.qonnx.linear import Linear

#: They compute nothing, so whatever they carry is reported where it is made.
_CARRIERS = {*SELECTORS, "Concat", "Pad", kinds.IM2COL}


def float_operators(editor: Editor) -> list[str]:
    name_nodes(editor.nodes())  # a reason has to tell nodes apart, and as the file will
    lines = []
    for node in editor.nodes():
        if node.kind not in _CARRIERS and node.output.facts.dtype == np.float32:
            floats = [value for value in _data(node) if not range_of(value).integer]
            is_integer = not floats and range_of(node.output).integer
            if not is_integer or Linear.of(node) or node.kind in kinds.QUANTIZERS:
                lines.append(f"{node.label}: {_reason(editor, node, floats)}")
    return lines


def _data(node: Node) -> list[Value]:
    """The other inputs of QONNX's operators are parameters."""
    if node.domain:
        return node.given[:1]
    return [value for value in node.given if value.facts.dtype == np.float32]


def _reason(editor: Editor, node: Node, floats: list[Value]) -> str:
    if Linear.of(node):
        return "; ".join(dict.fromkeys([*_refusals(editor, [node]), *_obstacles(editor, node.output)]))
    if gated_at(node.output):
        readers = (reader for reader in editor.readers(node.output) if reader.kind == kinds.MULTI_THRESHOLD)
        return next(iter(_refusals(editor, readers)), "it has no integer form, and no thresholds take it in")
    if node.kind == kinds.FLOAT_QUANT:
        return "it rounds to a float format, which has no evenly spaced levels"
    if node.kind == kinds.QUANT_LSTM:
        return next(iter(_refusals(editor, [node])), "it was not unrolled")
    if node.kind in kinds.QUANTIZERS:
        found = _refusals(editor, [node]) or _refusals(editor, editor.readers(node.output))
        return found[0] if found else "it was not converted, or does not feed a layer directly"
    if node.kind == kinds.MULTI_THRESHOLD or node.kind in (*LAYERS, "Add", "Sub", "Mul"):
        return "; ".join(dict.fromkeys(map(_source, floats))) or "its result is not provably an integer"
    return next(iter(_refusals(editor, [node])), "it has no integer form, and no thresholds take it in")


def _source(value: Value) -> str:
    while value.node is not None and value.node.kind in SELECTORS:
        value = value.node.input(0)
    if value.node is not None:
        return f"it reads floats from {value.node.label}"
    if value.is_stored:
        return f"the constant {value.label} is not quantized"
    return f"the input {value.label} is not annotated as an integer; if it is one, pass --input-datatype"


def _obstacles(editor: Editor, value: Value) -> Iterable[str]:
    for reader, _ in editor.uses(value):
        if not isinstance(reader, Node):
            yield "it makes an output"
        elif Linear.of(reader):
            yield f"it stands before {reader.label}, which stays too"
        else:
            found = _refusals(editor, [reader])
            yield f"it cannot pass {reader.label}" + (f": {found[0]}" if found else "")


def _refusals(editor: Editor, nodes: Iterable[Node]) -> list[str]:
    found = (refusal for node in nodes for refusal in editor.journal.refusals.get(node, {}).values())
    return [refusal.reason for refusal in found if not STEPS[refusal.rule].checks_cost]
