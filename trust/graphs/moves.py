"""The table of moves. A move reads one tensor, adds a few nodes, and returns the last result."""

import numpy as np

from trust.graphs.draft import Rejected

#: Each family's moves, as often as they should be drawn. A graph favours a few families, so that they meet.
FAMILIES = {}
SYMBOLIC_SIZES = ((2, 3), (1, 2), (3, 1), (4, 6), (6, 5))


def move(family, weight=1):
    def register(function):
        FAMILIES.setdefault(family, []).extend([function] * weight)
        return function

    return register


def need(condition):
    if not condition:
        raise Rejected


def any_axis(g, rank):
    need(rank > 0)
    return g.randrange(rank) - (rank if g.opset >= 11 and g.chance(0.3) else 0)


def some_axes(g, rank):
    need(rank > 0)
    axes = g.sample(range(rank), min(rank, g.one_of(1, 1, 2, 2, 3)))
    axes = sorted(axes) if g.chance(0.7) else axes
    return [axis - rank for axis in axes] if g.opset >= 11 and g.chance(0.3) else axes


def maybe(g, value, probability=0.5):
    return value if g.chance(probability) else None


def operand_for(g, x):
    """A constant that broadcasts against `x`: a notable number, one per channel, or more."""
    if g.chance(0.35):
        number = g.one_of(0, 1, 1, -1, 2, 0.5, 3, 6, 0.1, -2.5, 1 / 6)
        return g.constant(np.full([1] * g.one_of(0, 0, 0, 1, x.rank, x.rank + 1), number).astype(x.dtype))
    style = g.random()
    kept = {g.one_of(1, 1, x.rank - 1, g.randint(0, x.rank))} if style < 0.7 else set(some_axes(g, x.rank))
    shape = [n if axis in kept and isinstance(n, int) else 1 for axis, n in enumerate(x.sizes)]
    if style > 0.92:
        shape = [g.one_of(1, 2) if n == 1 else n for n in (1, *shape)]
    while shape and shape[0] == 1 and g.chance(0.6):
        shape.pop(0)
    return g.weight(shape, x.dtype, positive=g.chance(0.4))


def partner_for(g, x):
    """A tensor of the same shape, or of one that broadcasts: an earlier one, or a new input."""

    def fits(other):
        pairs = zip(reversed(other.sizes), reversed(x.sizes), strict=False)
        return other is not x and other.dtype == x.dtype and all(a == b or 1 in (a, b) for a, b in pairs)

    if (found := list(filter(fits, g.pool))) and g.chance(0.75):
        return g.choice(found[-4:])
    sizes = x.sizes if g.chance(0.6) else [g.one_of(n, 1) for n in x.sizes[g.one_of(0, 0, 1) :]]
    return tensor_of(g, sizes, x.dtype)


def tensor_of(g, sizes, dtype):
    """A new input of these sizes, at times behind a Transpose or a scale."""
    if len(sizes) > 1 and g.chance(0.3):
        order = g.sample(range(len(sizes)), len(sizes))
        return g.add("Transpose", g.input([sizes[axis] for axis in np.argsort(order)], dtype), perm=order)
    x = g.input(sizes, dtype)
    if x.dtype.kind == "f" and g.chance(0.2):
        return g.add(g.one_of("Mul", "Add"), x, g.one_of(2, -0.5))
    return x


def attempt(g, function, x):
    """The move's result, or `None` if it does not fit. What it added before it failed is valid, and stays."""
    try:
        return function(g, x)
    except Rejected:
        return None


def same_shape_chain(g, x, length):
    """A few moves from `x` to a tensor of its type and shape."""
    result = g.add("Identity", x)
    for _ in range(length):
        found = attempt(g, g.choice(FAMILIES[g.one_of("affine", "elementwise", "layers", "layout")]), result)
        if found is not None and found.dtype == x.dtype and found.sizes == x.sizes:
            result = found
    return result
