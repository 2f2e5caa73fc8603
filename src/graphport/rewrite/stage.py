"""A stage: which steps run together, in which order, and on what terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphport.graph import Node
from graphport.rewrite.effect import Effect
from graphport.rewrite.registry import PLUGINS, STEPS, Step


@dataclass(frozen=True)
class Stage:
    name: str
    #: At each node the rules are tried in this order. Then the passes run in this order, and all of it again.
    steps: Sequence[Step]
    #: Why an optional edit may not be made, or `None` if it may. An empty reason is not worth reporting.
    accept: Callable[[Step, Effect], str | None] | None = None
    #: Why a cost-checked edit may not add a node, although the device would take it.
    excludes: Callable[[Node], str | None] | None = None
    #: Which plug-in rules follow its own.
    takes_plugin: Callable[[Step], bool] | None = None
    #: Whether each pass runs just once, because it would find its own results again.
    once: bool = False
    #: Whether all facts are inferred anew after edits. Not once nodes have been given facts that none can infer.
    reinfers: bool = True

    @property
    def all_steps(self) -> list[Step]:
        plugins = filter(self.takes_plugin, map(STEPS.__getitem__, PLUGINS)) if self.takes_plugin else ()
        return [*self.steps, *plugins]
