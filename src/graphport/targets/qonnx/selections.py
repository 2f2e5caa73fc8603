"""Running a few of the streamlining rules on a model, and nothing else."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from graphport.graph import Model, Node
from graphport.ops.qonnx.ranges import reconsider
from graphport.rewrite import Editor, Journal, Stage, Step, run, steps
from graphport.rewrite.effect import Effect
from graphport.targets.qonnx import streamlining
from graphport.targets.qonnx.forks import ForkCheck
from graphport.targets.qonnx.settings import QonnxSettings
from graphport.targets.qonnx.single_steps import copy_past_fork
from graphport.targets.qonnx.stages import finish, stages
from graphport.targets.qonnx.target import CPU


@dataclass(frozen=True)
class RuleSelection:
    rules: Sequence[Callable[..., Any]]
    #: If given, only operators of these kinds are rewritten.
    at: Collection[str] = ()
    #: If given, only those with an input that is made by one of these kinds.
    behind: Collection[str] = ()
    #: Whether it adds operators, at a fork for one, even if nothing will absorb them.
    insists: bool = False


def apply_selection(
    model: Model, selection: RuleSelection, spared: Callable[[Node], bool] = lambda _: False
) -> Model:
    """The model is edited in place. Nodes that are `spared` are not rewritten."""
    editor, chosen = Editor(model, QonnxSettings(), Journal(), CPU), steps(*selection.rules)
    free = [*streamlining.CONVERT, *streamlining.UPKEEP, *(chosen if selection.insists else ())]
    check = ForkCheck(editor, streamlining.MOVING, free, streamlining.ALWAYS_WORTH_A_COPY)

    def accept(step: Step, effect: Effect) -> str | None:
        root = next(iter(effect.replacements)).node
        assert root is not None
        if step.function is copy_past_fork:
            return None if effect.added[0].kind in selection.behind else ""
        is_behind = not selection.behind or any(value.made_by(*selection.behind) for value in root.given)
        if spared(root) or not is_behind or (selection.at and root.kind not in selection.at):
            return ""
        return check(step, effect)

    reconsider()
    run(editor, Stage("selection", chosen, accept))
    for stage in finish(editor):
        run(editor, stage)
    return editor.model


def streamline(model: Model) -> Model:
    editor = Editor(model, QonnxSettings(streamline=True), Journal(), CPU)
    for stage in stages(editor, expand=False):
        run(editor, stage)
    return editor.model
