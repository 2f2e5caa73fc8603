"""From QONNX to standard ONNX: for `--expand-qonnx`, for other targets, and for running a model to verify it."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphport.errors import InputError
from graphport.graph import Model, Node, NotKnown, Value
from graphport.graph.names import Names
from graphport.graph.nodes import NO_NOTES
from graphport.ops.control import retraced
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.expansion import EXPANSIONS, expansion, rounded
from graphport.ops.qonnx.ranges import is_rounded_by_annotation
from graphport.ops.qonnx.thresholds import subtracted
from graphport.options import RewriteOptions
from graphport.rewrite import Context, Editor, Journal, Outcome, Stage, graph_pass, rule, run, steps
from graphport.targets.qonnx.recurrent import expand_quant_lstm, unroll_quant_lstm


@graph_pass(exact=True, required=True)
def round_annotated_integers(editor: Editor) -> None:
    """A tensor annotated as integer = Round of it, as in QONNX's executor, unless it is one provably"""
    values = [value for node in editor.nodes() for value in node.outputs]
    for value in values:
        if value.facts.dtype == np.float32 and is_rounded_by_annotation(value):
            editor.replace({value: rounded(value, "ROUND", editor.model.opset)})
    for node in editor.nodes():
        for value in node.outputs:
            value.notes = NO_NOTES


@rule(*EXPANSIONS, exact=True, required=True)
def expand_qonnx_operator(node: Node, context: Context) -> Outcome:
    """A QONNX operator = its definition in standard operators"""
    try:
        return expansion(node, context.opset)
    except NotKnown as missing:
        raise InputError(f"{node.label} cannot be written in standard operators, since {missing}.") from None


UNROLL = Stage("unroll", steps(unroll_quant_lstm))
STAGES = [
    Stage("expand", steps(round_annotated_integers)),
    Stage("expand", steps(expand_quant_lstm, expand_qonnx_operator)),
]


def stages(editor: Editor) -> Iterator[Stage]:
    yield from STAGES
    used = {node.domain for node in editor.nodes()}
    editor.model.opsets = {
        domain: version
        for domain, version in editor.model.opsets.items()
        if domain in used or not domain.startswith("qonnx.")
    }


def runnable(model: Model) -> tuple[Model, set[str]]:
    """A copy in standard operators, with no other rewrite, and the names of its quantized tensors.

    Every tensor keeps its name. A short QuantLSTMCell is unrolled, so that its steps can be compared one by one.
    """
    editor = Editor(retraced(model), RewriteOptions(), Journal())
    run(editor, UNROLL)
    quantized = _quantized_tensors(editor.nodes())
    values = [
        *editor.model.graph.inputs,
        *(v for node in editor.nodes() for v in (*node.given, *node.outputs)),
    ]
    names = Names([*model.output_names, *(value.name for value in values if value.name)])
    for value in quantized:
        value.name = value.name or names.numbered("quantized")
    codes = {value.name or "" for value in quantized}
    for stage in stages(editor):
        run(editor, stage)
    return editor.model, codes


def _quantized_tensors(nodes: Sequence[Node]) -> list[Value]:
    """Two MultiThresholds that are subtracted stand for one quantizer, so only their difference counts."""
    pairs = {node: pair for node in nodes if (pair := subtracted(node))}
    halves = {half for pair in pairs.values() for half in pair}
    return [n.output for n in nodes if n in pairs or (n.domain == kinds.GENERAL and n not in halves)]
