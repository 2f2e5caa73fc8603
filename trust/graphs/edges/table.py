"""The table of edges, and the inputs and nodes that they share."""

import numpy as np

from trust.graphs.tensors import code_of

#: They come as often as they stand here.
EDGES = []


def edge(weight=1):
    def register(function):
        EDGES.extend([function] * weight)
        return function

    return register


def small_sizes(g, rank):
    return [g.one_of(1, 2, (2, 3)), *(g.one_of(2, 3, 4, 6) for _ in range(rank - 1))]


def fed(g, sizes, draw, dtype=np.float32):
    shapes = ([n if isinstance(n, int) else n[run] for n in sizes] for run in (0, 1))
    return g.input(sizes, dtype, [np.asarray(draw(shape)).astype(dtype) for shape in shapes])


def among(g, sizes, values, dtype=np.float32):
    return fed(g, sizes, lambda shape: g.numbers.choice(values, shape), dtype)


def cast(g, x, dtype):
    return g.add("Cast", x, to=code_of(dtype))


def either(g, kind, a, b):
    """Of an operator that commutes. `b` may be a bare number."""
    return g.add(kind, *g.sample([a, b], 2))


def aside(g, x):
    """At times a node between two steps, which changes no number."""
    if g.chance(0.85):
        return x
    return g.add("Identity", x) if g.chance(0.5) else g.add("Neg", g.add("Neg", x))
