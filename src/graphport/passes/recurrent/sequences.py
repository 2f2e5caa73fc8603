"""What a step computes without its state, computed for all steps at once, with time as a new first axis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Size, Value
from graphport.graph.traversal import upstream
from graphport.ops import cast, op, rebuild, traits, transpose
from graphport.ops.parameters import axis_in, axis_of, permutation
from graphport.passes.recurrent.integers import Integers
from graphport.passes.recurrent.lengths import Ending
from graphport.passes.recurrent.loops import Mismatch

_PRODUCTS = traits.kinds("Gemm MatMul")
_ALONG_AXIS = traits.SOFTMAXES | {"Concat", "Split"}


class Steps(NamedTuple):
    value: Value
    #: A recurrent operator gives zeros once a sequence has ended, where the loop's cell computes on. What
    #: follows from that is right only for the steps before the end.
    is_right_throughout: bool = True


class Sequences:
    """Values of the body over `count` steps. `ending` recognizes a Where that masks finished sequences."""

    def __init__(self, integers: Integers, count: Value, ending: Callable[[Node], Ending | None]) -> None:
        self.loop, self.integers, self.count, self.ending = integers.loop, integers, count, ending
        self.known: dict[Value, Steps] = {}
        #: The lengths of the tensors that the body takes one slice of per step.
        self.lengths: set[Size] = set()

    def of(self, value: Value) -> Steps:
        def is_open(node: Node) -> bool:
            if node.output not in self.loop.varying or node.output in self.known:
                return False
            if whole := self._sliced_per_step(node):
                self.known[node.output] = Steps(whole)
            return whole is None

        for node in upstream([value], is_open):
            self.known.update(zip(node.outputs, self._applied(node), strict=True))
        return self._steps(value)

    def _steps(self, value: Value) -> Steps:
        if value is self.loop.step:
            return Steps(op("Range", np.int64(0), self.count, np.int64(1)))
        if value not in self.known:
            raise Mismatch("besides its cell, the body computes something from the state")
        return self.known[value]

    def _sliced_per_step(self, node: Node) -> Value | None:
        """All the slices, if the node takes slice number `step` of a tensor, counted from either end."""
        if node.kind not in ("Gather", "Slice") or node.input(0) in self.loop.varying:
            return None
        x, step = self.loop.outside(node.given[:1])[0], self.integers.step
        if node.kind == "Gather":
            axis, index, keeps_axis = axis_of(node), node.input(1), node.input(1).rank == 1
            if index.rank > 1:
                return None
        else:
            axes, index, keeps_axis = node.optional(3), node.input(1), True
            axis = axis_in(axes.ints[0], x.rank) if axes else 0
            is_dense = node.optional(4) is None or node.input(4).ints == (1,)
            if not is_dense or not self.integers.equals(node.input(2), self.integers.one(index) + 1):
                return None
        is_backward = self.integers.equals(index, x.shape[axis] - 1 - step)
        if is_backward and not self.integers.is_at_most(self.count, x.shape[axis]):
            return None  # past the first slice, a negative index would start over at the last
        if not is_backward and not self.integers.equals(index, step):
            return None
        self.lengths.add(x.shape[axis])
        whole = transpose(x, [axis, *(other for other in range(x.rank) if other != axis)])
        if is_backward:
            whole = op("Slice", whole, [-1], [np.iinfo(np.int64).min], [0], [-1])
        if not self.integers.equals(self.count, x.shape[axis]):
            whole = first_steps(whole, self.count)
        return op("Unsqueeze", whole, [axis + 1]) if keeps_axis else whole

    def _applied(self, node: Node) -> list[Steps]:
        steps = {value: self._steps(value) for value in node.given if value in self.loop.varying}
        inputs = [
            steps[value].value if value in steps else value and self.loop.outside([value])[0]
            for value in node.inputs
        ]
        outputs = _over_time(node, inputs, [value in steps for value in node.inputs])
        if outputs is None:
            raise Mismatch(f"besides its cell, the body holds {node.label}")
        is_right = all(each.is_right_throughout for each in steps.values())
        if not is_right and not _keeps_rows(node):
            raise Mismatch(f"{node.label} may mix sequences that have ended with others")
        if end := self.ending(node):
            is_right = end.ended not in steps or steps[end.ended].is_right_throughout
        return [Steps(output, is_right) for output in outputs]


def _over_time(node: Node, inputs: list[Value | None], varies: list[bool]) -> Sequence[Value] | None:
    """The node on `inputs`, of which those that vary have the time in front."""
    kind, only_first = node.kind, not any(varies[1:])
    # The bounds of a Clip are scalars, and the slope of a PRelu may not widen its data.
    if kind in traits.ELEMENTWISE and (only_first if kind == "Clip" else varies[0] or kind != "PRelu"):
        rank = node.output.rank + 1
        return rebuild(
            node, *(_with_rank(x, rank) if x and it else x for x, it in zip(inputs, varies, strict=True))
        )
    if (
        kind in _PRODUCTS
        and varies[:2] == [True, False]
        and node.input(1).rank == 2
        and not node.attr("transA")
    ):
        return [_product(node, inputs, varies)]
    if kind in _ALONG_AXIS and (all(varies) if kind == "Concat" else only_first):
        return rebuild(node, *inputs, axis=axis_of(node) + 1)
    if kind == "Gather" and not varies[0] and axis_of(node) == 0:
        return rebuild(node, *inputs, axis=0)
    moved = _moved(node, inputs) if only_first else None
    return [moved] if moved else None


def _keeps_rows(node: Node) -> bool:
    """Whether it makes a matrix in which each row comes from that row of its operands alone."""
    if node.output.rank != 2:
        return False
    return axis_of(node) == 1 if node.kind in _ALONG_AXIS else node.kind in traits.ELEMENTWISE | _PRODUCTS


def first_steps(sequence: Value, count: Value) -> Value:
    return op("Slice", sequence, [0], op("Unsqueeze", cast(count, np.int64), [0]))


def _with_rank(sequence: Value, rank: int) -> Value:
    """Broadcasting adds axes at the front, and they belong behind the time."""
    added = list(range(1, 1 + rank - sequence.rank))
    return op("Unsqueeze", sequence, added) if added else sequence


def _product(node: Node, inputs: list[Value | None], varies: list[bool]) -> Value:
    x, matrix, *bias = (value for value in inputs if value)
    product = op("MatMul", x, transpose(matrix, [1, 0]) if node.attr("transB") else matrix)
    if node.kind == "MatMul":
        return product
    product = op("Mul", product, node.attr("alpha"))
    for each in bias:
        product = op("Add", product, op("Mul", _with_rank(each, 3) if varies[2] else each, node.attr("beta")))
    return product


def _moved(node: Node, inputs: list[Value | None]) -> Value | None:
    """The same change of shape, with the time in front."""
    if node.kind == "Transpose":
        return op("Transpose", inputs[0], perm=[0, *(axis + 1 for axis in permutation(node))])
    if node.kind in ("Squeeze", "Unsqueeze") and len(inputs) == 2:
        return op(node.kind, inputs[0], [axis + (axis >= 0) for axis in node.input(1).ints])
    if node.kind == "Reshape" and not (node.attr("allowzero") and 0 in node.input(1).ints):
        return op("Reshape", inputs[0], [0, *node.input(1).ints])
    return None
