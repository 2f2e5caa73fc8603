"""The rewrite engine: pure rules, one editor that weighs and makes every edit, and a worklist."""

from graphport.rewrite.driver import changes, run
from graphport.rewrite.editor import Editor
from graphport.rewrite.journal import Journal
from graphport.rewrite.registry import (
    ANY,
    NO_MATCH,
    Context,
    Decline,
    Outcome,
    Refused,
    Step,
    graph_pass,
    rule,
    steps,
)
from graphport.rewrite.stage import Stage

__all__ = [
    "ANY",
    "NO_MATCH",
    "Context",
    "Decline",
    "Editor",
    "Journal",
    "Outcome",
    "Refused",
    "Stage",
    "Step",
    "changes",
    "graph_pass",
    "rule",
    "run",
    "steps",
]
