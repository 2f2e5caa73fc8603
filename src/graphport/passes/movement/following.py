"""How an operator does its work on rearranged data.

An elementwise operator follows any movement that its broadcast operands can follow. One that works along
some axes follows a movement that keeps those axes whole, whatever happens to the others. This is wider than
following a permutation: a MatMul does not care how its rows are shuffled or grouped.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphport.graph import Node, NotKnown, Shape, Value
from graphport.ops import constant, op, rebuild, traits
from graphport.ops.matching import in_rank
from graphport.ops.parameters import axes_in, axis_of, padding, reduced_axes
from graphport.passes.movement.algebra import Movement
from graphport.passes.movement.routes import COMMON_RANK
from graphport.passes.movement.trees import Frame, Want

QUANTIZERS = frozenset({"QuantizeLinear", "DequantizeLinear"})

Builder = Callable[..., Sequence[Value]]


class Move(NamedTuple):
    """New nodes in the place of `nodes`. `build` takes `reads` and gives `makes`, each in its frame."""

    nodes: tuple[Node, ...]
    reads: tuple[Want, ...]
    makes: tuple[Want, ...]
    build: Builder
    #: How many more nodes that takes.
    added: int = 0


class _Lost(Exception):
    """The movement mixes an axis that the operator needs whole."""


def follow(node: Node, frame: Movement) -> Move | None:
    """`node` at work in `frame`, which is that of one of its operands or results.

    It is not given a rank that accelerators cannot take, unless it has one already.
    """
    if not 0 < len(frame.target) <= max(len(frame.source), COMMON_RANK) or not frame.source:
        return None
    try:
        if (node.input(0) if node.kind in traits.REDUCTIONS else node.output).rank != len(frame.source):
            return None
        return FOLLOWERS[node.kind](node, frame)
    except (_Lost, NotKnown):
        return None


def _move(node: Node, frame: Movement, operands: Sequence[Value], build: Builder, added: int = 0) -> Move:
    reads = tuple([(value, _frame_of(value, frame)) for value in operands])
    makes = tuple([(value, _frame_of(value, frame)) for value in node.outputs])
    return Move((node,), reads, makes, build, added)


def _frame_of(value: Value, frame: Movement) -> Frame:
    shape, rank = value.shape, len(frame.source)
    if shape == frame.source:
        return frame
    resized = frame.resized(in_rank(shape, rank))
    if resized is None:
        raise _Lost
    still_broadcasts = len(shape) < rank and in_rank(shape, len(frame.target)) == resized.target
    return None if still_broadcasts and not resized.blocks else resized._replace(source=shape)


def _place(frame: Movement, axis: int) -> int:
    if (place := frame.axis(axis)) is None:
        raise _Lost
    return place


def _keep_last(frame: Movement, count: int) -> None:
    rank, new_rank = len(frame.source), len(frame.target)
    if count > rank or any(_place(frame, rank - back) != new_rank - back for back in range(1, count + 1)):
        raise _Lost


def _first_operand(
    node: Node, frame: Movement, changes: dict[int, Sequence[int] | None], **attributes: int
) -> Move:
    """For operators whose other inputs are parameters. `changes` gives new ones by their index."""
    count = max(len(node.inputs), *(index + 1 for index in (0, *changes)))
    rest = [changes.get(index, node.optional(index)) for index in range(1, count)]
    return _move(node, frame, [node.input(0)], lambda x: rebuild(node, x, *rest, **attributes))


def _elementwise(node: Node, frame: Movement) -> Move:
    return _move(node, frame, node.given, lambda *operands: rebuild(node, *operands))


def _with_scalars(node: Node, frame: Movement) -> Move:
    """Parameters of a higher rank belong to blocks, and must keep the rank of the data."""
    if any(value.shape not in ((), (1,)) for value in node.given[1:]):
        raise _Lost
    return _first_operand(node, frame, {})


def _softmax(node: Node, frame: Movement) -> Move:
    """Kernels that sum along an axis are fastest on the last, so that one stays last."""
    if axis_of(node) == len(frame.source) - 1:
        _keep_last(frame, 1)
    return _first_operand(node, frame, {}, axis=_place(frame, axis_of(node)))


def _normalization(node: Node, frame: Movement) -> Move:
    count = len(frame.source) - axis_of(node)
    if len(node.outputs) > 1 or any(value.rank > count for value in node.given[1:]):
        raise _Lost
    _keep_last(frame, count)
    return _first_operand(node, frame, {}, axis=-count)


def _reduction(node: Node, frame: Movement) -> Move:
    """The folded axes may be mixed among themselves. They are kept as ones, wherever they end up."""
    x, folded = node.input(0), reduced_axes(node)
    kept = frame.resized(tuple(1 if axis in folded else size for axis, size in enumerate(frame.source)))
    if kept is None or frame.source != x.shape or not folded:
        raise _Lost
    axes = [axis for axis, size in enumerate(frame.target) if size != kept.target[axis]]
    if not axes or (_is_innermost(folded, x.shape) and not _is_innermost(axes, frame.target)):
        raise _Lost
    makes = ((node.output, kept._replace(source=node.output.shape)),)
    return Move((node,), ((x, frame),), makes, lambda moved: rebuild(node, moved, axes, keepdims=1))


def _is_innermost(axes: Sequence[int], shape: Shape) -> bool:
    return all(size == 1 for axis, size in enumerate(shape) if axis > min(axes) and axis not in axes)


def _along_axis(node: Node, frame: Movement) -> Move:
    if node.kind == "Gather" and node.input(1).rank != 1:
        raise _Lost
    return _first_operand(node, frame, {}, axis=_place(frame, axis_of(node)))


def _concat(node: Node, frame: Movement) -> Move:
    axis = _place(frame, axis_of(node))
    return _move(node, frame, node.given, lambda *parts: rebuild(node, *parts, axis=axis))


def _slice(node: Node, frame: Movement) -> Move:
    given = node.optional(3)
    axes = axes_in(given.ints if given else range(node.input(1).size(0)), len(frame.source))
    return _first_operand(node, frame, {3: [_place(frame, axis) for axis in axes]})


def _pad(node: Node, frame: Movement) -> Move:
    rank = len(frame.target)
    pads = [0] * (2 * rank)
    for axis, (before, after) in enumerate(padding(node)):
        if not (isinstance(before, int) and isinstance(after, int)):
            raise _Lost
        if before or after:
            pads[_place(frame, axis) :: rank] = before, after
    return _first_operand(node, frame, {1: pads, 3: None})


def _matmul(node: Node, frame: Movement) -> Move:
    a, b = node.given
    if a.rank < 2 or b.rank < 2 or len(frame.target) < 2:
        raise _Lost
    if b.rank == 2:
        _keep_last(frame, 1)
        return _first_operand(node, frame, {})
    _keep_last(frame, 2)
    return _elementwise(node, frame)


def _gemm(node: Node, frame: Movement) -> Move:
    """In another rank it is a MatMul and an Add."""
    weights, bias = node.input(1), node.optional(2)
    is_plain = not node.attr("transA") and node.attr("alpha") == 1 and weights.is_stored
    adds_one_row = bias is None or (node.attr("beta") == 1 and bias.shape[:-1] in ((), (1,)))
    if not (is_plain and adds_one_row) or len(frame.target) < 2:
        raise _Lost
    _keep_last(frame, 1)

    def build(x: Value) -> list[Value]:
        matrix = constant(weights.array.T, name=weights.name) if node.attr("transB") else weights
        product = op("MatMul", x, matrix)
        return [product if bias is None else op("Add", product, bias)]

    return _move(node, frame, [node.input(0)], build, added=bias is not None)


FOLLOWERS: dict[str, Callable[[Node, Movement], Move]] = {
    **dict.fromkeys(traits.ELEMENTWISE, _elementwise),
    **dict.fromkeys(QUANTIZERS | {"Clip"}, _with_scalars),
    **dict.fromkeys(traits.SOFTMAXES, _softmax),
    **dict.fromkeys(traits.REDUCTIONS, _reduction),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalization),
    **dict.fromkeys(("Gather", "Split"), _along_axis),
    "Concat": _concat,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
}
