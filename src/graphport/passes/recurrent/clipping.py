"""An LSTM that clips its cell, which ONNX's operator cannot.

TensorFlow's converter gives every Keras LSTM a clip of 10, which a short sequence seldom reaches. There the
operator runs without it, and only if a cell then has passed the clip do the steps run again, one by one.
"""

import numpy as np

from graphport.graph import Value
from graphport.ops import branch, constant, inline, multi, op
from graphport.passes.recurrent.cells import Cell
from graphport.passes.recurrent.loops import Loop, Mismatch

#: A cell moves by less than 1 a step. It would reach a lower clip, or this one in more steps, too often.
LEAST_CLIP, MOST_STEPS = 10, 32


def check_fusable(cell: Cell, loop: Loop, *, is_plain: bool) -> None:
    assert loop.limit is not None
    is_short = loop.limit.constant is not None and 0 < loop.limit.ints[0] <= MOST_STEPS
    is_standard = cell.peepholes is None and cell.activations == ("Sigmoid", "Tanh", "Tanh")
    if not (is_plain and is_short and is_standard and cell.limit >= LEAST_CLIP):
        raise Mismatch("it clips its cell, which ONNX's LSTM cannot")


def passes_clip(cell: Cell, x: Value, y: Value, starts: list[Value | None], steps: int) -> Value:
    """Whether the cell ever passes the clip, for the operator's input `x` and output `y`, both of rank 3.

    The operator gives only its last cell. But with its outputs known, c' = f c + i g is a linear recurrence,
    which a prefix sum solves for all steps in a few rounds.
    """
    w, r, b = cell.parameters()
    hidden, memory = (start and op("Unsqueeze", start, [0]) for start in starts)
    before = op("Slice", op("Concat", hidden, y, axis=0) if hidden else _delayed(y, 1), [0], [steps])
    sums = op("Add", op("Add", op("MatMul", x, w[0].T), b[0, : w.shape[1]]), op("MatMul", before, r[0].T))
    write, _, keep, new = multi("Split", 4, sums, axis=2, num_outputs=4)
    factors, cells = op("Sigmoid", keep), op("Mul", op("Sigmoid", write), op("Tanh", new))
    if memory:
        factors, cells, steps = _delayed(factors, 1), op("Concat", memory, cells, axis=0), steps + 1
    for distance in (1 << power for power in range((steps - 1).bit_length())):
        earlier_factors, earlier = (
            op("Slice", _delayed(v, distance), [0], [steps]) for v in (factors, cells)
        )
        cells = op("Add", cells, op("Mul", factors, earlier))
        factors = op("Mul", factors, earlier_factors)
    return op("Greater", op("ReduceMax", op("Abs", cells), keepdims=0), cell.limit)


def _delayed(sequence: Value, steps: int) -> Value:
    return op("Pad", sequence, [steps, 0, 0, 0, 0, 0])


def unless_clipped(loop: Loop, fused: dict[Value, Value], is_clipped: Value) -> dict[Value, Value]:
    """The loop's results: the fused ones, or those of its steps written out."""

    def unrolled() -> list[Value]:
        assert loop.limit is not None
        states, items = [state.initial for state in loop.states], []
        for step in range(loop.limit.ints[0]):
            results = inline(loop.body, [constant(step, np.int64), constant(True), *states])[1:]
            states = results[: len(states)]
            items.append([op("Unsqueeze", item, [0]) for item in results[len(states) :]])
        return [*states, *(op("Concat", *stack, axis=0) for stack in zip(*items, strict=True))]

    olds = loop.node.outputs
    return dict(zip(olds, branch(is_clipped, unrolled, lambda: [fused[old] for old in olds]), strict=True))
