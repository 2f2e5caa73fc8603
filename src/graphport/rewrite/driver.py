"""Runs rules and passes until none of them changes the graph.

Rules are tried on a worklist that starts in the graph's order. A node comes back when one of its inputs
is replaced, or when a fork that made its rewrite unprofitable loses a reader.
"""

from collections import deque
from collections.abc import Generator, Sequence

from graphport.graph import Node, NotKnown, Value
from graphport.rewrite.editor import Editor
from graphport.rewrite.registry import ANY, Context, Decline, Refused, Step
from graphport.rewrite.stage import Stage

#: Steps that undo each other are a bug. These bounds turn it into an error in place of a hang.
MAX_EDITS_PER_NODE = 200
MAX_ROUNDS = 100
#: How far downstream of a pass's edit the rules look at once. The next round finds deeper patterns.
NEAR = 3
PROGRESS_EVERY = 256


def run(editor: Editor, stage: Stage) -> bool:
    """Alternate the stage's rules with each of its passes, to a fixed point. True if anything changed."""
    editor.stage = stage
    enabled = [step for step in stage.all_steps if step.is_enabled(editor.options, editor.device)]
    rules, passes = [step for step in enabled if step.roots], [step for step in enabled if not step.roots]
    start = editor.edits
    while stage.once and passes:
        _run_once(editor, passes.pop(0))
    if not (rules or passes):
        return editor.edits > start
    idle_since: dict[Step | None, int] = {}  # what last found nothing to do need not look again until an edit
    for _ in range(MAX_ROUNDS):
        before = editor.edits
        for step in (None, *passes):
            if idle_since.get(step) == (edits := editor.edits):
                continue
            if step is None:
                _run_rules(editor, rules)
            elif _run_pass(editor, step):
                _run_rules(editor, rules, everywhere=False)
            if editor.edits == edits:
                idle_since[step] = edits
        if editor.edits == before:
            return editor.edits > start
        if stage.reinfers and not stage.once and editor.reinfer():
            idle_since.clear()
    raise RuntimeError(f"rewriting does not settle; the last rewrites were {editor.journal.rewrites[-4:]}")


def changes(editor: Editor, stage: Stage) -> Generator[Stage, None, bool]:
    """For a target's sequence of stages: `yield from` this has a stage run, and tells if it changed anything."""
    before = editor.edits
    yield stage
    return editor.edits > before


def _run_rules(editor: Editor, rules: Sequence[Step], *, everywhere: bool = True) -> None:
    """Work off one worklist: of all nodes, or of those near the last edits.

    `run` repeats this, for patterns that changed further upstream than an input.
    """
    table: dict[str, list[Step]] = {}
    context = editor.context
    worklist = deque(editor.nodes() if everywhere else _near_edits(editor))
    queued, total = set(worklist), len(editor.nodes())
    stale: set[Node] = set(editor.touched)
    waiting: dict[Node, list[Node]] = {}
    editor.touched, editor.relieved = [], []
    ceiling, visits = editor.edits + MAX_EDITS_PER_NODE * (total + 10), 0
    while worklist:
        node = worklist.popleft()
        queued.remove(node)
        if (visits := visits + 1) % PROGRESS_EVERY == 0:
            editor.journal.progress("Rewriting", max(0, total - len(worklist)), total)
        if not editor.is_live(node):
            continue
        if node in stale:
            stale.remove(node)
            editor.refresh(node)
        if node.kind not in table:
            table[node.kind] = [step for step in rules if node.kind in step.roots or ANY in step.roots]
        for step in table[node.kind]:
            if _try_rule(editor, step, node, context):
                worklist.appendleft(node)  # it may live on through its other outputs
                queued.add(node)
                break
            for fork in editor.blockers:
                if fork.node is not None:
                    waiting.setdefault(fork.node, []).append(node)
        if editor.edits > ceiling:
            raise RuntimeError(f"rewriting does not settle at {node.label}; the last rule was {step.name}")
        if editor.touched or editor.relieved:
            stale.update(editor.touched)
            again = editor.touched + [root for fork in editor.relieved for root in waiting.pop(fork, ())]
            editor.touched, editor.relieved = [], []
            for other in reversed(again):
                if other not in queued:
                    queued.add(other)
                    worklist.appendleft(other)


def _near_edits(editor: Editor) -> list[Node]:
    """The nodes that the last edits touched, and those a few steps downstream, in order."""
    reach = dict.fromkeys(editor.touched + editor.relieved, NEAR)
    for node in editor.nodes():
        if node not in reach and (
            left := max((reach.get(v.node, 0) for v in node.operands() if v.node), default=0)
        ):
            reach[node] = left - 1
    return [node for node in editor.nodes() if node in reach]


def _try_rule(editor: Editor, step: Step, node: Node, context: Context) -> bool:
    editor.step, editor.blockers = step, []
    if node in editor.journal.refusals:
        editor.journal.refusals[node].pop(step.name, None)
    try:
        outcome = step.function(node, context) if step.wants_context else step.function(node)
        if not isinstance(outcome, Decline):
            values = [outcome] if isinstance(outcome, Value) else outcome
            return editor.replace(
                {old: new for old, new in zip(node.outputs, values, strict=False) if new is not None}
            )
        reason = outcome.reason
    except Refused as refusal:
        reason = str(refusal)
    except NotKnown as missing:
        reason = str(missing) if step.required else ""
    if reason:
        editor.journal.refuse(step.name, node, reason)
    return False


def _run_once(editor: Editor, step: Step) -> None:
    """What is not known mostly lies behind an unknown operator, which a later check names better than we could."""
    try:
        _run_pass(editor, step)
    except NotKnown as missing:
        if step.required:
            editor.unfinished.append(f"{step.name}: {missing}")


def _run_pass(editor: Editor, step: Step) -> bool:
    before, editor.step = editor.edits, step
    editor.journal.progress(step.name.replace("_", " ").capitalize(), 0, 0)
    step.function(editor)
    return editor.edits > before
