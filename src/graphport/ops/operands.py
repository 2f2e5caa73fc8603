"""Whether the operands of a node fit each other, where inference lets them pass or never looks.

Each check raises `ValueError` with the reason, or `NotKnown`. Only sizes that are numbers can disagree.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest

from graphport.graph import Node, Shape, Size, sizes
from graphport.ops import traits
from graphport.ops.parameters import axes_in, axis_in, axis_of, window

Check = Callable[[Node], None]


def _differ(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def _agree(size: Size, other: Size, what: str) -> None:
    if _differ(size, other):
        raise ValueError(f"it has {size} {what}, but weights for {other}")


def _listed(shapes: Sequence[Shape]) -> str:
    return " and ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)


def _broadcast(*shapes: Shape) -> None:
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        if len({size for size in column if isinstance(size, int)} - {1}) > 1:
            raise ValueError(f"the shapes {_listed(shapes)} do not broadcast")


def _stretch(shape: Shape, onto: Shape) -> None:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    if len(shape) > len(onto) or any(size != 1 and _differ(size, other) for size, other in pairs):
        raise ValueError(f"the shape {_listed([shape])} does not broadcast to {_listed([onto])}")


def _one_type(node: Node) -> None:
    data = {"Pow": [], "Where": node.given[1:]}.get(node.kind, node.given)
    if len(dtypes := {value.facts.dtype for value in data if value.facts.dtype is not None}) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(map(str, dtypes)))}")


def _elementwise(node: Node) -> None:
    _one_type(node)
    _broadcast(*(value.shape for value in node.given if value.facts.shape))


def _matmul(node: Node) -> None:
    _one_type(node)
    a, b = node.input(0).shape, node.input(1).shape
    if not a or not b:
        raise ValueError("an operand is a scalar")
    _inner_sizes(a[-1], b[-2:][0])
    _broadcast(a[:-2], b[:-2])


def _inner_sizes(columns: Size, rows: Size) -> None:
    if _differ(columns, rows):
        raise ValueError(f"it multiplies {columns} columns with {rows} rows")


def _gemm(node: Node) -> None:
    _one_type(node)
    a, b = node.input(0).shape, node.input(1).shape
    if len(a) != 2 or len(b) != 2:
        raise ValueError("its operands are not matrices")
    _inner_sizes(a[0 if node.attr("transA") else 1], b[1 if node.attr("transB") else 0])
    if bias := node.optional(2):
        _stretch(bias.shape, node.output.shape)


def _einsum(node: Node) -> None:
    terms = node.attr("equation").replace(" ", "").partition("->")[0].split(",")
    lengths: dict[str, Size] = {}
    for term, value in zip(terms, node.given, strict=True):
        front, _, back = term.partition("...")
        ends = (*value.shape[: len(front)], *value.shape[value.rank - len(back) :])
        for label, size in zip(front + back, ends, strict=True):
            if isinstance(size, int) and size != 1 and lengths.setdefault(label, size) != size:
                raise ValueError(f"its axis {label!r} has the sizes {lengths[label]} and {size}")


def _window(node: Node) -> None:
    slide = window(node)
    if min(*slide.kernel, *slide.strides, *slide.dilations) < 1 or min(slide.pads) < 0:
        raise ValueError("its window has a size, stride or padding that is too small")
    if node.input(0).rank != len(slide.kernel) + 2:
        raise ValueError(
            f"its window has {len(slide.kernel)} axes, but its input has rank {node.input(0).rank}"
        )


def _convolution(node: Node) -> None:
    _one_type(node)
    _window(node)
    x, (first, second, *kernel), groups = node.input(0), node.input(1).static_shape, node.attr("group")
    taken, given = (second * groups, first) if node.kind == "Conv" else (first, second * groups)
    if groups < 1 or 0 in (first, second) or first % groups or tuple(kernel) != window(node).kernel:
        raise ValueError("its weights do not fit its groups and kernel shape")
    _agree(x.shape[1], taken, "channels")
    if bias := node.optional(2):
        (length,) = bias.shape
        _agree(given, length, "channels")


def _recurrent(node: Node) -> None:
    x, w, r = (value.shape for value in node.given[:3])
    _agree(x[2], w[2], "features")
    gates, directions = (
        {"RNN": 1, "GRU": 3, "LSTM": 4}[node.kind],
        1 + (node.attr("direction") == "bidirectional"),
    )
    _agree(node.attr("hidden_size", r[2]), r[2], "units")
    for weights in (w, r):
        _agree(directions, weights[0], "directions")
        _agree(gates * node.attr("hidden_size", r[2]), weights[1], "gate rows")
    batch = 0 if node.attr("layout") else 1
    for state in filter(None, map(node.optional, (5, 6))):
        _agree(state.shape[2], r[2], "units in its state")
        if _differ(state.shape[batch], x[batch]):
            raise ValueError(f"it has a batch of {x[batch]}, but a first state for {state.shape[batch]}")


def _normalization(node: Node) -> None:
    x = node.input(0)
    if (
        node.kind == "GroupNormalization"
        and isinstance(x.shape[1], int)
        and x.shape[1] % node.attr("num_groups")
    ):
        raise ValueError(f"{node.attr('num_groups')} groups do not divide its {x.shape[1]} channels")
    for weight in node.given[1:]:
        (length,) = weight.shape
        _agree(x.shape[1] if x.rank > 1 else 1, length, "channels")


def _scaled(node: Node) -> None:
    for weight in node.given[1:]:
        _stretch(weight.shape, node.input(0).shape)


def _quantizer(node: Node) -> None:
    if node.input(1).shape not in ((), (1,)) and not node.attr("block_size"):
        _agree(node.input(0).shape[axis_of(node)], node.input(1).shape[0], "channels")


def _concat(node: Node) -> None:
    _one_type(node)
    shapes = [value.shape for value in node.given if value.facts.shape is not None]
    for axis, column in enumerate(zip_longest(*shapes)):
        is_joined = axis == axis_in(node.attr("axis"), len(shapes[0]))
        if None in column or (not is_joined and len({n for n in column if isinstance(n, int)}) > 1):
            raise ValueError(
                f"it cannot join {_listed(list(dict.fromkeys(shapes)))} on axis {node.attr('axis')}"
            )


def _split(node: Node) -> None:
    length, parts = node.input(0).shape[axis_of(node)], node.optional(1)
    if parts and _differ(length, sum(parts.ints)):
        raise ValueError(f"it splits {length} elements into parts of {sum(parts.ints)} in all")
    if not parts and node.outputs[-1].shape[axis_of(node)] == 0 != length:
        raise ValueError(f"it splits {length} elements into {len(node.outputs)} parts")


def _reshape(node: Node) -> None:
    """Symbolic sizes that stand on both sides cancel."""
    shapes = node.input(0).shape, node.output.shape
    before, after = map(Counter, shapes)
    are_empty = 0 in before and 0 in after
    if not are_empty and _differ(
        *(sizes.product(rest.elements()) for rest in (before - after, after - before))
    ):
        raise ValueError(f"the shapes {_listed(shapes)} differ in their number of elements")


def _squeeze(node: Node) -> None:
    x, axes = node.input(0), node.optional(1)
    for axis in axes_in(axes.ints, x.rank) if axes else ():
        if _differ(x.shape[axis], 1):
            raise ValueError(f"its axis {axis} has the size {x.shape[axis]}")


def _gather(node: Node) -> None:
    length, indices = node.input(0).size(axis_of(node)), node.input(1).array
    if indices.size and not -length <= indices.min() <= indices.max() < length:
        raise ValueError(f"its indices lie outside an axis of size {length}")


def _gather_nd(node: Node) -> None:
    indices, lengths = node.input(1).array, node.input(0).shape[node.attr("batch_dims") :]
    for place, length in enumerate(lengths[: indices.shape[-1]] if indices.size else ()):
        if (
            isinstance(length, int)
            and not -length <= indices[..., place].min() <= indices[..., place].max() < length
        ):
            raise ValueError(f"its indices lie outside an axis of size {length}")


def _by_elements(node: Node) -> None:
    x, indices, *updates = (value.shape for value in node.given)
    if len(x) != len(indices) or any(len(u) != len(x) or any(map(_differ, u, indices)) for u in updates):
        raise ValueError(f"the shapes {_listed([x, indices, *updates])} do not belong together")
    others = [pair for axis, pair in enumerate(zip(x, indices, strict=True)) if axis != axis_of(node)]
    if any(_differ(size, count) and sizes.is_nonnegative(count - size) for size, count in others):
        raise ValueError(f"its indices {_listed([indices])} reach past its data {_listed([x])}")


def _scatter_nd(node: Node) -> None:
    x, indices, updates = node.given
    wanted = (*indices.shape[:-1], *x.shape[indices.size(-1) :])
    if len(wanted) != updates.rank or any(map(_differ, wanted, updates.shape)):
        raise ValueError(f"its updates have the shape {_listed([updates.shape])}, not {_listed([wanted])}")


def _blocks(node: Node) -> None:
    x, block = node.input(0).shape, node.attr("blocksize")
    counts = [(x[1], block**2)] if node.kind == "DepthToSpace" else [(x[2], block), (x[3], block)]
    if any(isinstance(size, int) and size % count for size, count in counts):
        raise ValueError(f"blocks of {block} do not divide {_listed([x])}")


def _sequence(node: Node) -> None:
    ranks, items = set(), node.input(0)
    while maker := items.made_by("SequenceInsert"):
        items = maker.input(0)
        ranks.add(maker.input(1).rank)
    if maker := items.made_by("SequenceConstruct"):
        ranks.update(item.rank for item in maker.given)
    if len(ranks) > 1:
        raise ValueError("its items differ in rank")
    for rank in ranks:
        axis_in(node.attr("axis"), rank + node.attr("new_axis"))


def _reduction(node: Node) -> None:
    if (axes := node.optional(1)) and axes.rank != 1:
        raise ValueError("its axes are not a vector")


def _along_an_axis(node: Node) -> None:
    axis_of(node)


def _cumulative_sum(node: Node) -> None:
    axes_in(node.input(1).ints, node.input(0).rank)


def _flatten(node: Node) -> None:
    if abs(node.attr("axis")) > node.input(0).rank:
        raise ValueError(f"axis {node.attr('axis')} is outside rank {node.input(0).rank}")


def _matrices(node: Node) -> None:
    if node.input(0).rank < 2:
        raise ValueError("its input is no matrix")


def _clip(node: Node) -> None:
    if any(_differ(sizes.product(bound.shape), 1) for bound in node.given[1:]):
        raise ValueError("its bounds are not single numbers")


def _reverse_sequence(node: Node) -> None:
    batch, (count,) = node.input(0).shape[node.attr("batch_axis")], node.input(1).shape
    if _differ(batch, count):
        raise ValueError(f"it has {batch} sequences, but {count} lengths")


def _suppression(node: Node) -> None:
    (batch, count, corners), (images, _, scores) = node.input(0).shape, node.input(1).shape
    if any(map(_differ, (batch, count, corners), (images, scores, 4))):
        raise ValueError(
            f"boxes and scores of {_listed([v.shape for v in node.given[:2]])} do not belong together"
        )


def _slice(node: Node) -> None:
    if any(value.rank != 1 for value in node.given[1:]):
        raise ValueError("its starts, ends, axes and steps must be vectors")


CHECKS: dict[str, Check] = {
    "Slice": _slice,
    **dict.fromkeys((*traits.ARITHMETIC, *traits.PREDICATES, "Where"), _elementwise),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization"), _normalization),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _scaled),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _window),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantizer),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    **dict.fromkeys(traits.REDUCTIONS, _reduction),
    **dict.fromkeys((*traits.SOFTMAXES, "LpNormalization"), _along_an_axis),
    "Clip": _clip,
    "Concat": _concat,
    "ConcatFromSequence": _sequence,
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    "Expand": lambda node: _broadcast(node.input(0).shape, node.input(1).elements),
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _by_elements,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "NonMaxSuppression": _suppression,
    "Reshape": _reshape,
    "ReverseSequence": _reverse_sequence,
    "ScatterElements": _by_elements,
    "ScatterND": _scatter_nd,
    "Split": _split,
    "Squeeze": _squeeze,
    "Trilu": _matrices,
}
