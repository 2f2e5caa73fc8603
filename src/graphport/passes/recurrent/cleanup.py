"""Loops and branches that do no more than they must."""

from collections.abc import Hashable
from functools import partial

from graphport.graph import Graph, Node, Value
from graphport.graph.traversal import own_nodes
from graphport.ops import branch, inline, traits
from graphport.passes.recurrent.integers import Integers
from graphport.passes.recurrent.loops import Loop, Mismatch, Replacements, State, is_true, rewrite_loops
from graphport.rewrite import Editor, graph_pass

#: No data makes these fail, so they may run although the loop around them takes no step.
_HARMLESS = (traits.ELEMENTWISE - {"Div", "Mod"}) | traits.kinds(
    "Concat Gemm MatMul Shape Size Slice Split Transpose Unsqueeze"
)


@graph_pass(exact=True, ties=True)
def drop_idle_loop_state(editor: Editor) -> None:
    """A Loop carries no state that never changes, and computes nothing that nobody reads"""
    rewrite_loops(editor, partial(_without_idle_parts, editor))


def _without_idle_parts(editor: Editor, loop: Loop) -> Replacements:
    steady = [state for state in loop.states if state.following in (state.current, state.initial)]
    scans = [scan for scan in loop.scans if editor.use_count(scan.stack)]
    changing = {state.current: state for state in loop.states if state not in steady}
    needed = {current for current, state in changing.items() if editor.use_count(state.final)}
    pending = [loop.again, *(scan.item for scan in scans), *(changing[value].following for value in needed)]
    while more := (loop.sources(pending) & changing.keys()) - needed:
        needed |= more
        pending = [changing[value].following for value in more]
    states = [state for state in loop.states if state.current in needed]
    if (states, scans) == (loop.states, loop.scans):
        raise Mismatch
    kept = loop.keeping(states, scans, lambda _: {state.current: state.initial for state in steady})
    return kept | {state.final: state.initial for state in steady}


@graph_pass(exact=True)
def merge_equal_loop_state(editor: Editor) -> None:
    """States of a Loop that start equal and are updated alike are one"""
    rewrite_loops(editor, _merged)


def _merged(loop: Loop) -> Replacements:
    first: dict[Hashable, State] = {}
    twins: dict[State, State] = {}
    for state in loop.states:
        node = state.following.node
        update: tuple[Hashable, ...] = (state.following,)
        if node and node.kind in traits.ELEMENTWISE and not node.attributes:
            update = (node.kind, *("itself" if value is state.current else value for value in node.inputs))
        if (twin := first.setdefault((state.initial, *update), state)) is not state:
            twins[state] = twin
    if not twins:
        raise Mismatch
    currents = {state.current: twin.current for state, twin in twins.items()}
    kept = loop.keeping(
        list(first.values()), loop.scans, lambda new: {a: new[b] for a, b in currents.items()}
    )
    return kept | {state.final: kept[twin.final] for state, twin in twins.items()}


@graph_pass(exact=True, ties=True)
def hoist_loop_invariants(editor: Editor) -> None:
    """What is the same in every step of a Loop is computed once, before it"""
    rewrite_loops(editor, _hoisted)


def _hoisted(loop: Loop) -> Replacements:
    always_runs = (loop.condition is None or is_true(loop.condition)) and (
        loop.limit is None or Integers(loop).is_positive(loop.limit)
    )
    staying: set[Value] = set()
    moved: list[Value] = []
    for node in own_nodes(loop.body):
        may_move = not node.subgraphs and (always_runs or node.kind in _HARMLESS)
        if may_move and node.output not in loop.varying and staying.isdisjoint(node.given):
            moved += node.outputs
        else:
            staying.update(node.outputs)
    if not moved:
        raise Mismatch
    before = dict(zip(moved, loop.outside(moved), strict=True))
    return loop.keeping(loop.states, loop.scans, lambda _: before)


@graph_pass(exact=True, ties=True)
def drop_idle_branch_outputs(editor: Editor) -> None:
    """An If has no output that nobody reads, or that is the same on both sides"""
    for node in editor.nodes():
        if node.kind == "If" and editor.is_live(node):
            editor.replace(_without_idle_outputs(editor, node))


def _without_idle_outputs(editor: Editor, node: Node) -> Replacements:
    then, otherwise = node.attr("then_branch"), node.attr("else_branch")
    sides = zip(node.outputs, then.outputs, otherwise.outputs, strict=True)
    same = {output: one for output, one, other in sides if one is other}
    kept = [output for output in node.outputs if editor.use_count(output) and output not in same]
    if len(kept) == len(node.outputs):
        return {}

    def side(graph: Graph) -> list[Value]:
        return inline(graph, results=[graph.outputs[output.index] for output in kept])

    outputs = branch(node.input(0), partial(side, then), partial(side, otherwise)) if kept else ()
    return same | dict(zip(kept, outputs, strict=True))
