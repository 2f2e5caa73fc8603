"""The rewrite engine: pure rules, one editor that prices and makes every edit, and a worklist."""

from graphport.rewrite.driver import run, run_rules
from graphport.rewrite.editor import Editor
from graphport.rewrite.journal import Journal
from graphport.rewrite.steps import (
    ANY,
    NO_MATCH,
    OPTIMIZE,
    Context,
    Decline,
    Outcome,
    Phase,
    Refused,
    Step,
    graph_pass,
    rule,
    steps_of,
)

__all__ = [
    "ANY",
    "NO_MATCH",
    "OPTIMIZE",
    "Context",
    "Decline",
    "Editor",
    "Journal",
    "Outcome",
    "Phase",
    "Refused",
    "Step",
    "graph_pass",
    "rule",
    "run",
    "run_rules",
    "steps_of",
]
