"""When a computed size in a Reshape's target means that size.

Without `allowzero`, an element that turns out to be 0 copies the input's size on its axis. That changes nothing if
the element cannot be 0, if the copied size is then 0 too, or if the run then fails.
"""

from collections import deque
from collections.abc import Iterable, Sequence

from graphport.graph import Node, Shape, Size, Symbolic, Value, sizes

#: How many nodes upstream a convolution is looked for.
_MOST_SEARCHED = 200


def stands(reshape: Node, asked: Sequence[Size], axis: int) -> bool:
    """Whether the result has the size that the target asks for on this axis, in every run that succeeds."""
    size, x = asked[axis], reshape.input(0)
    if isinstance(size, int) or reshape.attr("allowzero"):
        return True
    source = x.facts.shape
    if source is not None and (axis >= len(source) or _fails_at_zero(source, asked, axis)):
        return True
    own = [] if source is None else [source[axis]]
    return _is_nonzero_with(size, own) or _is_nonzero_with(size, [*own, *_convolved(x)])


def serves_too(size: Size, made: Size, old: Size | None, new: Size | None) -> bool:
    """Whether an element that `made` a size beside the input's `old` one would also beside a `new` one.

    `None` stands for an axis beyond the input's rank.
    """
    if old == new or (isinstance(size, int) and size != 0):
        return True
    if size == 0 or made != size:
        return False
    may_be_zero = old is not None and (old == 0 or sizes.are_related(old, size))
    return (
        not may_be_zero or _is_nonzero_with(size, []) or (new is not None and _is_nonzero_with(size, [new]))
    )


def _is_nonzero_with(size: Size, factors: Iterable[Size]) -> bool:
    """Whether `size` is 0 only if one of the factors is."""
    for factor in factors:
        if sizes.exact_quotient(factor, size) is not None:
            return True
        if isinstance(factor, Symbolic):
            scale, base, offset = sizes.linear_parts(factor)
            factor = base if scale and not offset else factor
            while isinstance(size, Symbolic) and (rest := sizes.exact_quotient(size, factor)) is not None:
                size = rest
    if isinstance(size, int):
        return size != 0
    scale, _, offset = sizes.linear_parts(size)
    return offset % scale != 0 or sizes.is_nonnegative(size - 1)


def _fails_at_zero(source: Shape, asked: Sequence[Size], axis: int) -> bool:
    """Whether a 0 here would empty the input but not the result.

    Another axis of the model's inputs is taken not to be 0 in that same run.
    """
    size = asked[axis]
    if sizes.exact_quotient(sizes.product(source), size) is None or isinstance(size, int):
        return False
    for other, asks in enumerate(asked):
        own = source[other] if other < len(source) else 1
        if other == axis or (isinstance(asks, int) and asks > 0):
            continue
        if asks == -1 or not (asks == 0 or sizes.is_extent(asks)):
            return False
        if isinstance(own, int) and own > 0:
            continue
        made = own if asks == 0 else asks
        if not sizes.is_plain(made * size) or sizes.are_related(made, size):
            return False
    return True


def _convolved(x: Value) -> set[Size]:
    """The lengths of what convolutions made on the way to `x`. They fail where they would make nothing."""
    found: set[Size] = set()
    seen: set[Node] = set()
    pending = deque([x])
    while pending and len(seen) < _MOST_SEARCHED:
        node = pending.popleft().node
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(value for value in node.given if not value.is_static)
            if node.kind == "Conv":
                found.update((node.output.facts.shape or ())[2:])
    return found
