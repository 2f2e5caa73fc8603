"""ScatterND and ScatterElements.

SCATTER_ND adds into zeros, so it can stand for a plain write only where no index is repeated. Elsewhere the
last write to each place must win, as it does in the sources' runtimes.
"""

from collections.abc import Callable

import numpy as np

from graphport.graph import Array, Facts, Node, Permutation, Value, sizes
from graphport.ops import cast, constant, op, transpose
from graphport.ops.lengths import filled, joined, length, lengths, positions, reshaped, scalar
from graphport.ops.parameters import axis_of
from graphport.passes.recurrent.views import view
from graphport.rewrite import NO_MATCH, Decline, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.bits import reinterpreted
from graphport.targets.tflite.lowering.extents import INT32, int32
from graphport.targets.tflite.lowering.indexing import coordinates, wrapped
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.ranks import PLAIN_RANK
from graphport.targets.tflite.lowering.signs import is_nonnegative, nonnegative, nonzero

_MAX_LOOK = 16
#: The operator that joins two values, and the builtin that joins all updates of a row.
_REDUCTIONS = {
    "max": ("Max", "UNSORTED_SEGMENT_MAX"),
    "min": ("Min", "UNSORTED_SEGMENT_MIN"),
    "mul": ("Mul", "UNSORTED_SEGMENT_PROD"),
}


@lowering("ScatterElements")
def scatter_whole_slices(node: Node) -> Outcome:
    """As ScatterND with one index for each slice, if the indices are a vector that was expanded"""
    (x, indices, updates), axis = node.given, axis_of(node)
    spread = indices.made_by("Expand")
    if spread is None:
        return NO_MATCH
    vector, swap = spread.input(0), Permutation.swapping(x.rank, 0, axis)
    count, *others = swap.apply((1,) * (x.rank - vector.rank) + vector.shape)
    if any(size != 1 for size in others) or swap.apply(indices.shape)[1:] != swap.apply(x.shape)[1:]:
        return NO_MATCH
    rows = op("Reshape", vector, [-1, 1])
    if count != indices.shape[axis]:
        rows = op("Expand", rows, joined(length(updates, axis), 1))
    y = op("ScatterND", transpose(x, swap), rows, transpose(updates, swap), reduction=node.attr("reduction"))
    return transpose(y, swap)


@lowering("ScatterElements")
def lower_scatter_elements(node: Node) -> Outcome:
    """As ScatterND, with full coordinates"""
    x, indices, updates = node.given
    return op("ScatterND", x, coordinates(indices, axis_of(node)), updates, reduction=node.attr("reduction"))


@lowering("TensorScatter", exact=True)
def lower_tensor_scatter(node: Node) -> Outcome:
    """As ScatterND"""
    cache, update, firsts, axis = node.input(0), node.input(1), node.optional(2), axis_of(node)
    swap = Permutation.swapping(cache.rank, 1, axis)
    cache, update = transpose(cache, swap), transpose(update, swap)
    places = op("Expand", positions(length(update, 1)), lengths(update, 0, 2))
    places = op("Add", places, op("Unsqueeze", firsts, [1])) if firsts else places
    places = op("Mod", places, length(cache, 1)) if node.attr("mode") == "circular" else places
    return transpose(op("ScatterND", cache, coordinates(places, 1), update), swap)


@lowering("ScatterND")
def lower_averaging_scatter(node: Node) -> Outcome:
    """With `mean`: the sums over the counts"""
    x, indices, updates = node.given
    if node.attr("reduction") != "mean":
        return NO_MATCH
    if x.dtype.kind != "f":
        return Decline("the sum in a mean of integers may overflow; cast them to float first")
    ones = [filled(lengths(value), constant(1, x.dtype)) for value in (x, updates)]
    total, count = (op("ScatterND", a, indices, b, reduction="add") for a, b in ((x, updates), ones))
    return op("Div", total, nonzero(count))


@lowering("ScatterND")
def lower_scatter_nd(node: Node) -> Outcome:
    """SCATTER_ND, which adds into zeros, and SELECT_V2 or ADD; SPARSE_TO_DENSE and GATHER if an index may repeat"""
    (x, given, updates), reduction = node.given, node.attr("reduction")
    if reduction not in ("none", "add"):
        return NO_MATCH
    if given.rank == 1:
        given, updates = op("Unsqueeze", given, [0]), op("Unsqueeze", updates, [0])
    indices, shape = wrapped(given, op("Shape", x, end=given.size(-1))), int32(op("Shape", _earliest_like(x)))
    varying = (
        [axis for axis in range(given.size(-1)) if not isinstance(x.shape[axis], int)]
        if x.facts.shape
        else []
    )

    def scattered(values: Value) -> Value:
        if not varying:
            return builtin("SCATTER_ND", indices, values, shape, facts=Facts(values.dtype, x.facts.shape))
        # The kernel divides by the sizes that are indexed, so a size of 0 would end the process.
        least = op("Max", shape, np.array([axis in varying for axis in range(x.rank)], INT32))
        if (
            x.rank <= PLAIN_RANK
        ):  # a 1 in place of that 0 broadcasts against `x`, as long as no axes are merged
            return builtin("SCATTER_ND", indices, values, least, facts=Facts(values.dtype, x.shape))
        roomy = tuple(sizes.unknown() if axis in varying else size for axis, size in enumerate(x.shape))
        sums = builtin("SCATTER_ND", indices, values, least, facts=Facts(values.dtype, roomy))
        return builtin("SLICE", sums, [0] * x.rank, shape, facts=Facts(values.dtype, x.shape))

    if reduction == "add":
        return op("Add", x, scattered(updates))
    if not (_are_distinct(given) or _are_distinct(indices)):
        return _last_writes(x, indices, updates)
    hits = scattered(op("ConstantOfShape", op("Shape", updates), value=np.ones(1, np.int32)))
    return op("Where", op("Equal", hits, 0), x, scattered(updates))


@lowering("ScatterND")
def lower_reducing_scatter(node: Node) -> Outcome:
    """With `max`, `min` or `mul`: UNSORTED_SEGMENT_MAX, _MIN or _PROD of the updates"""
    (x, given, updates), reduction = node.given, node.attr("reduction")
    if reduction not in _REDUCTIONS:
        return NO_MATCH
    (kind, name), depth = _REDUCTIONS[reduction], given.size(-1)
    rows = _row_numbers(x, wrapped(given, op("Shape", x, end=depth)))
    row_count, width = (
        op("ReduceProd", joined(1, part)) for part in (lengths(x, 0, depth), lengths(x, depth))
    )
    table, updates = reshaped(x, row_count, width), reshaped(updates, length(rows, 0), width)

    def reduced(values: Value, name: str = name) -> Value:
        return builtin(name, values, rows, int32(row_count), facts=Facts(values.dtype, table.shape))

    if x.dtype == np.int64 and kind != "Mul":
        return reshaped(op(kind, table, _extremes_by_words(updates, rows, reduced, kind)), lengths(x))
    result = op(kind, table, reduced(updates))
    if x.dtype != INT32 and kind != "Mul":  # the builtin starts from the extreme of float32 or int32
        if x.dtype.kind == "f":
            counts = op("Greater", updates, -np.inf) if kind == "Max" else op("Less", updates, np.inf)
        else:
            counts = filled(lengths(updates), constant(1, INT32))
        hits = reduced(cast(counts, INT32), "UNSORTED_SEGMENT_MAX")
        result = op("Where", op("Greater", hits, 0), result, table)
    return reshaped(result, lengths(x))


def _extremes_by_words(updates: Value, rows: Value, reduced: Callable[[Value], Value], kind: str) -> Value:
    """Of int64: the extreme high word, then the extreme low word of the updates that have it.

    With its top bit flipped a low word compares as a signed number. A row without updates gets the
    number that loses every comparison.
    """
    limits, words = np.iinfo(INT32), reinterpreted(updates, INT32)
    low, high = (op("Gather", words, np.int64(index), axis=2) for index in (0, 1))
    best = reduced(high)
    has_best = op("Equal", high, op("Gather", best, nonnegative(rows)))
    flipped = op(
        "Where", has_best, op("BitwiseXor", low, limits.min), limits.min if kind == "Max" else limits.max
    )
    parts = op("BitwiseXor", reduced(flipped), limits.min), best
    return reinterpreted(op("Concat", *(op("Unsqueeze", part, [2]) for part in parts), axis=2), np.int64)


def _earliest_like(x: Value) -> Value:
    """A tensor of the same shape upstream, so that scatters in a row share their arithmetic on sizes."""
    for _ in range(_MAX_LOOK):
        node = x.made_by("Add", "Where")
        earlier = node and node.given[node.kind == "Where"]
        if not earlier or x.facts.shape is None or earlier.facts.shape != x.shape:
            break
        x = earlier
    return x


def _row_numbers(x: Value, indices: Value) -> Value:
    """Coordinates as one number each. They are looked up, so that one out of bounds fails the run."""
    depth = indices.size(-1)
    own = cast(positions(op("ReduceProd", lengths(x, 0, depth))), np.int32)
    if depth == 1:
        return op("Gather", own, nonnegative(op("Reshape", indices, [-1])))
    found = op("GatherND", reshaped(own, lengths(x, 0, depth)), nonnegative(cast(indices, np.int64)))
    return op("Reshape", found, [-1])


def _last_writes(x: Value, indices: Value, updates: Value) -> Value:
    """Each row of the result, gathered from a table of the old rows and then the updates."""
    depth = indices.size(-1)
    row_count, write_count = (op("ReduceProd", lengths(v, 0, end)) for v, end in ((x, depth), (indices, -1)))
    own = cast(positions(row_count), np.int32)
    writes = cast(op("Add", positions(write_count), scalar(row_count)), np.int32)
    # SPARSE_TO_DENSE writes in order, but checks no bounds.
    operands = _row_numbers(x, indices), int32(length(own, 0)), writes, constant(0, np.int32)
    last = builtin("SPARSE_TO_DENSE", *operands, facts=Facts(INT32, own.shape))
    row = lengths(x, depth)
    table = op("Concat", reshaped(x, row_count, row), reshaped(updates, write_count, row), axis=0)
    return reshaped(op("Gather", table, nonnegative(op("Max", last, own))), lengths(x))


def _are_distinct(indices: Value) -> bool:
    """Whether no two of these coordinates can be the same."""
    if indices.constant is not None:
        return _are_unique(indices.array.reshape(-1, indices.size(-1)))
    x = _rearranged_from(indices)
    if x.made_by("tflite.WHERE"):
        return True
    join = x.made_by("Concat")
    columns = join.given if join and axis_of(join) == x.rank - 1 else [x]
    return 0 in x.shape or all(
        size == 1 or any(_counts_along(column, axis) for column in columns)
        for axis, size in enumerate(x.shape[:-1], -x.rank)
    )


def _are_unique(rows: Array) -> bool:
    """A negative index may be another name for one that is there too."""
    return bool((rows >= 0).all()) and len(np.unique(rows, axis=0)) == len(rows)


def _rearranged_from(indices: Value) -> Value:
    """The tensor that lists the same coordinates, each along its last axis too."""
    seen = view(indices)
    x = seen.base if seen.axes[-1] == seen.base.rank - 1 else indices
    while (change := x.made_by("Cast")) and change.input(0).dtype.kind == "i":
        x = change.input(0)
    return x


def _counts_along(x: Value, axis: int) -> bool:
    """Whether each position along one axis, counted from the end, has an index of its own."""
    while True:
        seen = view(x)
        if (source := seen.axes[axis]) is None:
            return False
        x, axis = seen.base, source - seen.base.rank
        spread = x.made_by("Expand")
        if spread is None or spread.input(0).rank < -axis or spread.input(0).shape[axis] != x.shape[axis]:
            break
        x = spread.input(0)
    if x.constant is None:
        return x.made_by("Range") is not None and is_nonnegative(x)
    lines = np.moveaxis(x.array, axis, -1).reshape(-1, x.size(axis))
    return bool((lines == lines[:1]).all()) and _are_unique(lines[:1].T)
