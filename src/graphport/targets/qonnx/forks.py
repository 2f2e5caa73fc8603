"""The cost of a step of streamlining, which only a fork can raise.

A rule moves a scale past one reader and says nothing of the others, so at a fork it leaves a copy behind. That
is worth it if the new one is absorbed further down. Rules are pure, so this can be tried out: apply them to
stand-ins for the readers, beside the graph, and see whether the scale disappears.
"""

from collections.abc import Collection, Iterable, Sequence

from graphport.graph import Node, NotKnown, Value
from graphport.ops import rebuild
from graphport.ops.qonnx import kinds
from graphport.rewrite import Decline, Editor, Refused, Step
from graphport.rewrite.effect import Effect
from graphport.targets.qonnx.layers import LAYERS
from graphport.targets.qonnx.linear import Linear, linear_at

#: A scale that has not been absorbed after this many operators counts as stranded.
MAX_LOOKAHEAD = 32


class ForkCheck:
    """What a stage of streamlining accepts.

    The edits of `free` steps are not checked, and those of `copying` ones may copy a scale.
    """

    def __init__(
        self, editor: Editor, rules: Sequence[Step], free: Collection[Step], copying: Collection[Step]
    ) -> None:
        self._editor, self._rules, self._free, self._copying = editor, rules, free, copying

    def __call__(self, step: Step, effect: Effect) -> str | None:
        if step in self._free:
            return None
        added, dying = _count_linear(effect.added), _count_linear(effect.dying)
        if len(effect.added) - added > len(effect.dying) - dying:
            shared = next((value.node.label for value in effect.forks if value.node), "an operator")
            return f"{shared} has another reader, and would have to run twice"
        if step in self._copying or added <= dying:
            return None
        # An offset with a factor before it travels as a pair.
        absorbed = sum(
            1 + _is_pair(new) for old, new in effect.replacements.items() if self._is_absorbed(old, new)
        )
        return None if added - absorbed <= dying else "that would add a copy which nothing absorbs"

    def _is_absorbed(self, old: Value, new: Value) -> bool:
        """Whether the scale or offset that makes `new` disappears on every path from `old`."""
        if not _linear(new):
            return False
        pending = [(old, new)]
        for _ in range(MAX_LOOKAHEAD):
            before, after = pending.pop()
            for reader, _ in self._editor.uses(before):
                if not isinstance(reader, Node) or (results := self._passed(reader, before, after)) is None:
                    return False
                if reader.kind not in (*LAYERS, kinds.MULTI_THRESHOLD) and not _merges(reader, after):
                    pairs = zip(reader.outputs, results, strict=False)
                    pending += [(output, result) for output, result in pairs if _linear(result)]
            if not pending:
                return True
        return False

    def _passed(self, reader: Node, old: Value, new: Value) -> Sequence[Value] | None:
        """What some rule makes of `reader` once it reads `new`."""
        trials = [[new if value is old else value for value in reader.inputs]]
        if reader.kind == "Add" and not any(linear_at(v) or v.constant is not None for v in reader.given):
            trials.append([new, new])  # the other operand's scale may be waiting at a fork as well
        for inputs in () if reader.subgraphs else trials:
            stand_in = rebuild(reader, *inputs)[0].node
            for step in (step for step in self._rules if reader.kind in step.roots):
                try:
                    outcome = step.function(stand_in)
                except (NotKnown, Refused):
                    continue
                if not isinstance(outcome, Decline):
                    return [outcome] if isinstance(outcome, Value) else outcome
        return None


def _count_linear(nodes: Iterable[Node]) -> int:
    return sum(Linear.of(node) is not None for node in nodes)


def _linear(value: Value) -> Linear | None:
    return Linear.of(value.node) if value.node else None


def _is_pair(value: Value) -> bool:
    outer = _linear(value)
    return outer is not None and _linear(outer.x) is not None


def _merges(reader: Node, value: Value) -> bool:
    """Whether the reader is a scale or an offset that takes this one in. A factor passes no offset, but merges."""
    outer, inner = Linear.of(reader), _linear(value)
    return outer is not None and inner is not None and outer.is_factor == inner.is_factor
