"""From QONNX to standard ONNX: for `--expand-qonnx`, for other targets, and for running a model to verify it."""

from collections.abc import Iterator

import numpy as np

from graphport.errors import InputError
from graphport.graph import Model, Node, NotKnown
from graphport.graph.nodes import NO_NOTES
from graphport.ops.control import retraced
from graphport.ops.qonnx.expansion import EXPANSIONS, expansion, rounded
from graphport.ops.qonnx.ranges import is_rounded_by_annotation
from graphport.options import RewriteOptions
from graphport.rewrite import Context, Editor, Journal, Outcome, Stage, graph_pass, rule, run, steps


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


STAGES = [Stage("expand", [step]) for step in steps(round_annotated_integers, expand_qonnx_operator)]


def stages(editor: Editor) -> Iterator[Stage]:
    yield from STAGES
    used = {node.domain for node in editor.nodes()}
    editor.model.opsets = {
        domain: version
        for domain, version in editor.model.opsets.items()
        if domain in used or not domain.startswith("qonnx.")
    }


def expanded(model: Model) -> Model:
    """A copy in standard operators, with no other rewrite. Every tensor keeps its name."""
    editor = Editor(retraced(model), RewriteOptions(), Journal())
    for stage in stages(editor):
        run(editor, stage)
    return editor.model
