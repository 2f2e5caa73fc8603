"""Running a few of the streamlining rules on a model, and nothing else."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphport.graph import Model, Node, Value
from graphport.ops.qonnx.ranges import reconsider
from graphport.options import Options
from graphport.passes.qonnx import streamlining
from graphport.passes.qonnx.flow import convert_qonnx, finish
from graphport.passes.qonnx.forks import ForkPrice
from graphport.passes.qonnx.single_steps import copy_past_fork
from graphport.rewrite import Editor, Journal, Step, run
from graphport.rewrite.price import Effect


@dataclass(frozen=True)
class Selection:
    rules: Sequence[Callable[..., Any]]
    #: If given, only operators of these kinds are rewritten.
    at: Collection[str] = ()
    #: If given, only those with an input that is made by one of these kinds.
    behind: Collection[str] = ()
    #: Whether it adds operators, at a fork for one, even if nothing will absorb them.
    insists: bool = False


def apply_selection(
    model: Model, selection: Selection, spared: Callable[[Node], bool] = lambda _: False
) -> Model:
    """The model is edited in place. Nodes that are `spared` are not rewritten."""
    editor, chosen = Editor(model, Options(), Journal()), streamlining.steps(*selection.rules)
    editor.target = "qonnx"
    free = [*streamlining.CONVERT, *streamlining.UPKEEP, *(chosen if selection.insists else ())]
    price = ForkPrice(editor, streamlining.MOVING, free, streamlining.ALWAYS_WORTH_A_COPY)

    def veto(step: Step, replacements: Mapping[Value, Value], effect: Effect) -> str | None:
        root = next(iter(replacements)).node
        assert root is not None
        if step.function is copy_past_fork:
            return None if effect.added[0].kind in selection.behind else ""
        is_behind = not selection.behind or any(value.made_by(*selection.behind) for value in root.given)
        if spared(root) or not is_behind or (selection.at and root.kind not in selection.at):
            return ""
        return price(step, replacements, effect)

    editor.veto = veto
    reconsider()
    run(editor, chosen)
    editor.veto = None
    finish(editor)
    return editor.model


def streamline(model: Model) -> Model:
    editor = Editor(model, Options(streamline=True), Journal())
    convert_qonnx(editor)
    return editor.model
