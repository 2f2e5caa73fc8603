"""The operators through which a scale and an offset can pass, in either direction."""

import math
from collections.abc import Sequence

import numpy as np

from graphport.graph import Array, Node, Shape, Value, sizes
from graphport.ops import traits
from graphport.ops.matching import in_rank
from graphport.ops.parameters import permutation, window
from graphport.passes.affine.maps import AffineMap

POOLS = ("MaxPool", "GlobalMaxPool", "AveragePool", "GlobalAveragePool")
KINDS = (*traits.RESHAPES, *POOLS, "Transpose", "Relu", "LeakyRelu")

#: How many operators a map is followed through, which keeps each match constant in time.
MAX_PASSED = 5
#: A constant is spread over a reshaped tensor, to see how it lies afterwards, up to this many elements.
MAX_SPREAD = 1 << 18


def passable_run(value: Value) -> tuple[Value, list[Node]]:
    """The run of such operators that ends in `value`, first to last, and the tensor that enters it."""
    run: list[Node] = []
    while len(run) < MAX_PASSED and (node := value.made_by(*KINDS)) and len(node.outputs) == 1:
        run.insert(0, node)
        value = node.input(0)
    return value, run


def passed(affine: AffineMap | None, run: Sequence[Node], *, forward: bool) -> AffineMap | None:
    """The map on the other side of a run that has the same effect, if there is one."""
    for node in run if forward else reversed(run):
        affine = affine and _passed(affine, node, node.output if forward else node.input(0), forward)
    return affine


def _passed(affine: AffineMap, node: Node, other: Value, forward: bool) -> AffineMap | None:
    rising = bool((affine.scale > 0).all())
    if node.kind in ("Relu", "LeakyRelu"):
        return affine.on(other) if rising and not affine.shifts else None
    if node.kind in POOLS:
        counts_zeros = node.attr("count_include_pad") and (any(window(node).pads) or window(node).is_same)
        blocked = not rising if "Max" in node.kind else counts_zeros and affine.shifts
        return None if blocked or affine.along(1) is None else affine.on(other)

    def move(array: Array) -> Array | None:
        if array.size == 1:
            return array.reshape(())
        if node.kind != "Transpose":
            return _reshaped(array, affine.x.shape, other.shape)
        order = permutation(node) if forward else permutation(node).inverse
        return array.reshape(in_rank(array.shape, len(order))).transpose(order)

    scale, shift = move(affine.scale), move(affine.shift)
    return None if scale is None or shift is None else AffineMap(other, scale, shift)


def _reshaped(array: Array, source: Shape, target: Shape) -> Array | None:
    """A constant that broadcasts against `source`, as it must lie against `target`."""
    array = array.reshape(in_rank(array.shape, len(source)))
    varied = [axis for axis, size in enumerate(array.shape) if size != 1]
    # The narrowest stretch of axes that holds the varied ones, and that the Reshape does not mix with others.
    before = [sizes.product(target[:axis]) for axis in range(len(target) + 1)]
    totals = enumerate(sizes.product(source[:axis]) for axis in range(len(source) + 1))
    borders = {axis: before.index(total) for axis, total in totals if total in before}
    first = max(axis for axis in borders if axis <= varied[0])
    last = min((axis for axis in borders if axis > varied[-1]), default=None)
    if last is None or 0 in before:
        return None
    old = [size for size in source[first:last] if isinstance(size, int)]
    new = [size for size in target[borders[first] : borders[last]] if isinstance(size, int)]
    if len(old) < last - first or math.prod(old) != math.prod(new) or math.prod(old) > MAX_SPREAD:
        return None
    spread = np.broadcast_to(array.reshape(array.shape[first:last]), old)
    result = spread.reshape(new + [1] * (len(target) - borders[last]))
    for axis in range(result.ndim):
        if (result == (lone := result.take([0], axis))).all():
            result = lone
    return result
