"""A counted loop whose states all belong to recurrent cells is those operators, one after the other.

What else the body computes must follow from the inputs and the cells' outputs, and is then computed for all
steps at once. If anything is left over, the loop stays as it is.
"""

from __future__ import annotations

import itertools
import math
from functools import partial, reduce

import numpy as np

from graphport.graph import Node, Size, Value
from graphport.ops import Operand, multi, op
from graphport.ops.parameters import padding
from graphport.passes.recurrent import clipping, lengths
from graphport.passes.recurrent.algebra import Columns, parts
from graphport.passes.recurrent.cells import Cell, Slot, find_cells
from graphport.passes.recurrent.integers import Integers, smallest
from graphport.passes.recurrent.loops import Loop, Mismatch, Replacements, State, rewrite_loops
from graphport.passes.recurrent.sequences import Sequences, Steps, first_steps
from graphport.rewrite import Editor, graph_pass

_DEFAULT_ACTIVATIONS = {"GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh"), "RNN": ("Tanh",)}


@graph_pass(exact=False, checks_cost=False)
def fuse_recurrent_loop(editor: Editor) -> None:
    """A Loop whose body computes GRU, LSTM or RNN cells = those operators, with sequence lengths if it has them

    Each edit removes a loop.
    """
    rewrite_loops(editor, partial(_fused, editor))


def _fused(editor: Editor, loop: Loop) -> Replacements:
    if not loop.is_counted:
        raise Mismatch
    return _Fusion(editor, loop).replacements()


class _Fusion:
    def __init__(self, editor: Editor, loop: Loop) -> None:
        assert loop.limit is not None
        self.editor, self.loop, self.limit = editor, loop, loop.limit
        self.integers = Integers(loop)
        read = loop.sources(loop.body.outputs)
        self.states = [state for state in loop.states if state.current in read]
        if not self.states or any(state.current.dtype != np.float32 for state in self.states):
            raise Mismatch  # ONNX Runtime has these operators in no other type
        masks, updates = zip(*map(self._unmasked, self.states), strict=True)
        origins = {mask and lengths.origin(mask) for mask in masks}
        if len(origins) > 1:
            raise Mismatch
        #: The sequence lengths, if it has any: as the body reads them, and as a value outside it.
        self.inner_lengths: Value | None = origins.pop()
        self.lengths: Value | None = masks[0] and lengths.origin(loop.outside([masks[0]])[0])
        self.slots = {
            state: _slots(state, update) for state, update in zip(self.states, updates, strict=True)
        }
        self.cells = find_cells(loop.varying, [slot for slots in self.slots.values() for slot in slots])

        # A loop may stop at the longest length. The operator does so by itself, so it can take the whole input.
        bounds = self.integers.bounds([self.limit])
        others = [b for b in bounds if not (self.inner_lengths and lengths.covers(b, self.inner_lengths))]
        self.is_extended = 0 < len(others) < len(bounds)
        self.count = smallest(others) if self.is_extended else self.limit
        self.sequences = Sequences(self.integers, self.count, self._ending)
        self.finals: dict[Slot, Value] = {}
        #: For each cell with a clip, whether the operator's cell passed it.
        self.clipped: list[Value] = []

    def replacements(self) -> dict[Value, Value]:
        order = {value: place for place, node in enumerate(self.loop.nodes) for value in node.outputs}
        for cell in sorted(self.cells, key=lambda cell: order[cell.slots[0].following]):
            self._build(cell)
        replacements: dict[Value, Value] = {}
        for state, slots in self.slots.items():
            replacements[state.final] = _joined([self.finals[slot] for slot in slots], axis=1)
        last = {state.following: replacements[state.final] for state in self.states}
        for state in (state for state in self.loop.states if state not in self.states):
            if self.loop.sources([state.following], last):
                raise Mismatch("besides its cell, it keeps a value of the last step")
            replacements[state.final] = self.loop.outside([state.following], last)[0]
        for item, stack in self.loop.scans:
            replacements |= self._stacked(item, stack)
        self._check_count()
        if self.clipped:
            return clipping.unless_clipped(self.loop, replacements, reduce(partial(op, "Or"), self.clipped))
        return replacements

    def _unmasked(self, state: State) -> tuple[Value | None, Value]:
        """The lengths, if they hold this state still, and the state's update before that."""
        node = state.following.node
        if node and (end := lengths.ending(node, self.integers)) and end.ended is state.current:
            return end.lengths, end.going
        return None, state.following

    def _ending(self, node: Node) -> lengths.Ending | None:
        """A Where by the same lengths that hold the states still."""
        end = lengths.ending(node, self.integers)
        return end if end and lengths.origin(end.lengths) is self.inner_lengths else None

    def _build(self, cell: Cell) -> None:
        sources = [_columns(self.sequences.of(source.value).value, source) for source in cell.inputs]
        if any(_differ(a.shape[1], b.shape[1]) for a, b in itertools.combinations(sources, 2)):
            raise Mismatch("its inputs differ in their number of rows")
        x, rows = _joined(sources, axis=2), cell.slots[0].following.shape[0]
        if isinstance(rows, int) and rows > 1 and not isinstance(x.shape[1], int):
            x = op("Expand", x, [1, rows, 1])  # the body would broadcast a batch of one against its state
        starts = [self._initial(slot, x) for slot in cell.slots]
        w, r, b = cell.parameters()
        inputs: list[Operand] = [
            x,
            w,
            r,
            b if b.any() else None,
            self.lengths and lengths.as_input(self.lengths, self.count),
        ]
        inputs += [start and op("Unsqueeze", start, [0]) for start in starts]
        y, *last_states = multi(
            cell.kind,
            1 + len(cell.slots),
            *inputs,
            cell.peepholes,
            hidden_size=r.shape[2],
            activations=None if cell.activations == _DEFAULT_ACTIVATIONS[cell.kind] else cell.activations,
            linear_before_reset=None if cell.reset_bias is None else 1,
        )
        self.sequences.known[cell.slots[0].following] = Steps(op("Squeeze", y, [1]), self.lengths is None)
        if cell.limit < math.inf:
            # Some devices would make a loop of the operator again.
            clipping.check_fusable(
                cell, self.loop, is_plain=not self.editor.device.rebuilds_loops and not self.lengths
            )
            outputs = self.sequences.known[cell.slots[0].following].value
            self.clipped.append(clipping.passes_clip(cell, x, outputs, starts, self.limit.ints[0]))
        for slot, start, last in zip(cell.slots, starts, last_states, strict=True):
            final = op("Squeeze", last, [0])
            if self.lengths and start:  # for a length of 0 the operator gives zeros, and the loop its start
                final = op("Where", op("Reshape", op("Greater", self.lengths, 0), [-1, 1]), final, start)
            self.finals[slot] = final

    def _initial(self, slot: Slot, x: Value) -> Value | None:
        """Where a slot starts, or `None` for zeros."""
        initial = next(state.initial for state in self.states if state.current is slot.current.value)
        rows, batch = initial.shape[0], x.shape[1]
        if rows != 1 and _differ(rows, batch):
            raise Mismatch("its input and its state differ in their number of rows")
        if self.lengths and self.lengths.is_static and np.prod(self.lengths.static_shape) == 1 and batch != 1:
            raise Mismatch("one length stands for all its sequences")
        if _is_zeros(initial):
            return None
        start = _columns(initial, slot.current)
        if rows == 1 and batch != 1:
            start = op("Expand", start, op("Concat", op("Shape", x, start=1, end=2), [1], axis=0))
        return start

    def _stacked(self, item: Value, stack: Value) -> dict[Value, Value]:
        """What stands for a scan output, and for its Pads back to the length of the input."""
        end = item.node and self._ending(item.node)
        going = end.going if end and _is_zeros(end.ended) else None
        if (
            going
            and going.shape[1] == item.shape[1]
            and any(c.slots[0].following is going for c in self.cells)
        ):
            whole = self.sequences.of(going).value  # the operator gives those zeros itself
        else:
            whole, is_right = self.sequences.of(item)
            if not is_right:
                raise Mismatch("it gives what its cell computes after a sequence has ended")
        if not self.is_extended:
            return {stack: whole}
        pads = (node for node in self.editor.readers(stack) if going and self._restores_length(node))
        return {stack: first_steps(whole, self.limit)} | {pad.output: whole for pad in pads}

    def _restores_length(self, pad: Node) -> bool:
        if pad.kind != "Pad" or pad.attr("mode") != "constant" or pad.input(1).facts.sizes is None:
            return False
        (before, _), *others = padding(pad)
        adds_zeros = pad.optional(2) is None or _is_zeros(pad.input(2))
        is_at_end = before == 0 and all(amounts == (0, 0) for amounts in others)
        return adds_zeros and is_at_end and self.integers.equals(self.count, pad.output.shape[0])

    def _check_count(self) -> None:
        """A loop may take no step, and ONNX Runtime's operators cannot. `empty` mends that for an empty input only."""
        for bound in self.integers.bounds([self.limit]):
            is_input_length = self.integers.one(bound) in self.sequences.lengths
            if not (is_input_length or self.integers.is_positive(bound)):
                raise Mismatch("it may take no step, which a recurrent operator cannot")
        if self.is_extended and not all(self.integers.equals(self.count, n) for n in self.sequences.lengths):
            raise Mismatch("its inputs may differ in length")


def _slots(state: State, update: Value) -> list[Slot]:
    """A state may hold several side by side."""
    if Columns.all_of(update).width != Columns.all_of(state.current).width:
        raise Mismatch
    return [Slot(Columns(state.current, first, first + part.size(1)), part) for part, first in parts(update)]


def _differ(rows: Size, others: Size) -> bool:
    """Whether one is broadcast against the other. Two unknown numbers of rows are taken to be one batch."""
    return rows != others and (1 in (rows, others) or (isinstance(rows, int) and isinstance(others, int)))


def _joined(values: list[Value], axis: int) -> Value:
    return op("Concat", *values, axis=axis) if len(values) > 1 else values[0]


def _columns(x: Value, columns: Columns) -> Value:
    if columns == Columns.all_of(columns.value):
        return x
    return op("Slice", x, [columns.start], [columns.stop], [-1])


def _is_zeros(value: Value) -> bool:
    while node := value.made_by("Expand", "Tile"):
        value = node.input(0)
    if filled := value.made_by("ConstantOfShape"):
        return not np.any(filled.attr("value", 0))
    return value.constant is not None and not value.constant.any()
