"""ScatterND and ScatterElements.

SCATTER_ND adds into zeros, so it can stand for a plain write only where no index is repeated. Elsewhere the
last write to each place must win, as it does in the sources' runtimes.
"""

import numpy as np

from graphport.graph import Array, Facts, Node, Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import length, lengths, positions, reshaped, scalar
from graphport.ops.parameters import axis_of
from graphport.passes.recurrent.views import view
from graphport.rewrite import Decline, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import INT32, int32
from graphport.targets.tflite.lowering.indexing import coordinates, wrapped
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import is_nonnegative, nonnegative


@lowering("ScatterElements")
def lower_scatter_elements(node: Node) -> Outcome:
    """As ScatterND, with full coordinates"""
    x, indices, updates = node.given
    return op("ScatterND", x, coordinates(indices, axis_of(node)), updates, reduction=node.attr("reduction"))


@lowering("ScatterND")
def lower_scatter_nd(node: Node) -> Outcome:
    """SCATTER_ND, which adds into zeros, and SELECT_V2 or ADD; SPARSE_TO_DENSE and GATHER if an index may repeat"""
    (x, given, updates), reduction = node.given, node.attr("reduction")
    if reduction not in ("none", "add"):
        return Decline(f"SCATTER_ND can add, but has no {reduction!r}")
    if given.rank == 1:
        given, updates = op("Unsqueeze", given, [0]), op("Unsqueeze", updates, [0])
    indices, shape = wrapped(given, op("Shape", x, end=given.size(-1))), int32(op("Shape", x))

    def scattered(values: Value) -> Value:
        return builtin("SCATTER_ND", indices, values, shape, facts=Facts(values.dtype, x.facts.shape))

    if reduction == "add":
        return op("Add", x, scattered(updates))
    if not (_are_distinct(given) or _are_distinct(indices)):
        return _last_writes(x, indices, updates)
    hits = scattered(op("ConstantOfShape", op("Shape", updates), value=np.ones(1, np.int32)))
    return op("Where", op("Equal", hits, 0), x, scattered(updates))


def _last_writes(x: Value, indices: Value, updates: Value) -> Value:
    """Each row of the result, gathered from a table of the old rows and then the updates."""
    depth = indices.size(-1)
    row_count, write_count = (op("ReduceProd", lengths(v, 0, end)) for v, end in ((x, depth), (indices, -1)))
    own = cast(positions(row_count), np.int32)
    # SPARSE_TO_DENSE writes in order but checks no bounds, so a GATHER_ND that does finds the rows.
    written = op("GatherND", reshaped(own, lengths(x, 0, depth)), nonnegative(cast(indices, np.int64)))
    writes = cast(op("Add", positions(write_count), scalar(row_count)), np.int32)
    operands = op("Reshape", written, [-1]), int32(length(own, 0)), writes, constant(0, np.int32)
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
    return all(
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
