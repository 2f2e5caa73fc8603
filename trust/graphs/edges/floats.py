"""Huge, tiny and infinite numbers."""

import numpy as np

from trust.graphs.edges.table import among, aside, cast, edge, either, fed, small_sizes
from trust.graphs.layers import convolve, multiply_matrices, normalize
from trust.graphs.moves import any_axis, attempt, need

EXTREMES = (1e-20, 1e-8, 1e-4, 0.1, 1, 3, 255, 1e4, 1e9, 1e20)
FLOAT32 = np.finfo(np.float32)


@edge(3)
def large_offset(g):
    """Features far from zero are standardized ahead of a layer."""
    sizes, dtype = (
        small_sizes(g, g.one_of(2, 2, 3, 4)),
        g.one_of(np.float32, np.float32, np.float32, np.float64),
    )
    per_channel = [sizes[1], *[1] * (len(sizes) - 2)] if g.chance(0.7) else []
    size = g.one_of(1e3, 1e4, 1e6) if dtype == np.float32 else g.one_of(1.7e9, 1e12)
    mean, deviation = (g.numbers.uniform(0.5, 1.5, per_channel).astype(dtype) * dtype(n) for n in (size, 1))
    x = fed(g, sizes, lambda shape: mean + deviation * g.numbers.standard_normal(shape), dtype)
    x = g.add("Sub", x, np.asarray(mean)) if g.chance(0.6) else either(g, "Add", x, np.asarray(-mean))
    x = aside(g, x if dtype == np.float32 else cast(g, x, np.float32))
    if g.chance(0.8):
        x = g.add(g.one_of("Div", "Mul"), x, np.asarray(deviation, np.float32))
    if g.chance(0.2):
        return g.add(g.one_of("ReduceSum", "ReduceMean"), x, axes=[any_axis(g, x.rank)])
    return attempt(g, g.one_of(convolve, multiply_matrices, multiply_matrices, normalize), x) or x


@edge(4)
def mask(g):
    """Scores with a bias and a padding mask, in the forms of several exporters."""
    batch, steps = g.one_of(2, (2, 3)), g.one_of(3, 4, 5)
    scores = g.input([batch, steps, steps], np.float32)
    if g.chance(0.3):
        scores = g.add("MatMul", scores, g.weight([steps, steps], np.float32))
    low = g.one_of(-1e4, -1e8, -1e9, -1e9, FLOAT32.min, -np.inf, -np.inf)
    shape = [batch, g.one_of(1, steps), steps]
    seen = among(g, shape, [0, 1, 1], g.one_of(np.float32, np.int64, bool))
    is_guarded = low == -np.inf and g.chance(0.8)
    for run in seen.runs:
        if is_guarded or (low > -np.inf and g.chance(0.3)):
            run[0, 0] = 0  # a row in which nothing is seen
        else:
            run[..., 0] = 1
    bias = g.weight(g.one_of([steps], [steps, steps]), np.float32)
    if low == -np.inf or g.chance(0.25):
        test = seen if seen.dtype == bool else cast(g, seen, bool)
        if g.chance(0.3):
            test = g.add("And", test, np.tri(steps, dtype=bool))
        if g.chance(0.4):
            terms = [g.add("Where", test, either(g, "Add", scores, bias), np.float32(low))]
        else:
            terms = [scores, bias, g.add("Where", test, np.float32(0), np.float32(low))]
    else:
        ones = seen if seen.dtype == np.float32 else cast(g, seen, np.float32)
        added = g.one_of(
            lambda: either(g, "Mul", g.add("Sub", np.float32(1), ones), low),
            lambda: g.add("Sub", either(g, "Mul", ones, -low), -low),
            lambda: either(g, "Mul", g.add("Sub", ones, 1), -low),
        )()
        terms = [scores, bias, aside(g, added)]
    total, *others = g.sample(terms, len(terms))
    for term in others:
        total = either(g, "Add", total, term)
    if g.chance(0.25):
        total = g.add("Mul", total, g.one_of(0.125, 0.3))
    weights = g.add("Softmax", total, axis=2)
    if is_guarded:
        is_lost = g.add("IsNaN", weights) if g.chance(0.8) else g.add("Not", g.add("Equal", weights, weights))
        weights = g.add("Where", is_lost, np.float32(0), weights)
    need(all(np.isfinite(run).all() for run in weights.runs))
    return g.add("MatMul", weights, g.input([batch, steps, 2], np.float32)) if g.chance(0.3) else weights


@edge(3)
def epsilon(g):
    """A tiny number keeps a logarithm or a quotient finite where what it is added to is exactly 0."""
    sizes, tiny, style = small_sizes(g, g.one_of(2, 3)), g.one_of(1e-6, 1e-8, 1e-12, 1e-20), g.random()
    if style < 0.6:
        span = g.one_of(1, 2, 80, 255)
        x = among(g, sizes, np.float32([-1, -1, -0.75, -0.3, 0]) * span)
        x = either(g, "Add", g.add("Div", x, span), 1) if g.chance(0.6) else g.add("Sub", x, -span)
    elif style < 0.8:
        x = g.add("Sub", np.float32(1), among(g, sizes, [1, 1, 0.5, 0.1]))
    else:
        rows = among(g, sizes, [0, 0, 0, 0, 0, 0, 1.5, -1e-3])
        x = g.add(g.one_of("ReduceSum", "ReduceMean"), g.add("Mul", rows, rows), axes=[rows.rank - 1])
        if g.chance(0.5):
            return g.add("Div", rows, g.add("Sqrt", either(g, "Add", x, tiny)))
    x = aside(g, x)
    x = (
        g.add("Clip", x, min=tiny)
        if g.chance(0.1)
        else either(g, g.one_of("Add", "Add", "Add", "Max"), x, tiny)
    )
    if g.chance(0.3):
        x = g.add(g.one_of("Mul", "Div"), x, g.one_of(2, 0.1, 1e3))
    x = g.add(g.one_of("Sqrt", "Reciprocal"), x) if g.chance(0.3) else x
    return g.add("Log", x)


@edge(4)
def extreme_chain(g):
    """Any scales and offsets, of which a later one often undoes an earlier one."""
    sizes = small_sizes(g, g.one_of(2, 3, 4))
    x = g.input(sizes, np.float32) if g.chance(0.6) else among(g, sizes, [0, 1, -1, 0.5, 255])
    if g.chance(0.25):
        x = attempt(g, g.one_of(convolve, multiply_matrices), x) or x
    opposites, done = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul"}, []
    for _ in range(g.randint(2, 5)):
        if done and g.chance(0.45):
            kind, number = done.pop(g.one_of(-1, -1, 0))
            kind = opposites[kind]
        else:
            kind, number = g.choice(list(opposites)), np.float32(g.choice(EXTREMES) * g.one_of(1, 1, -1))
            if isinstance(x.sizes[-1], int) and g.chance(0.3):
                number = g.numbers.choice(np.float32([number, 1, 3]), x.sizes[-1])
            done.append((kind, number))
        x = aside(g, g.add(kind, x, number))
        if g.chance(0.1):
            x = g.add(g.one_of("Relu", "Neg", "Abs", "Transpose"), x)
    # Past these bounds, what a runtime does with the smallest and largest numbers would decide.
    magnitudes = [np.abs(run[run != 0]) for tensor in g.pool for run in tensor.runs]
    need(all(((array > 1e-30) & (array < 1e30)).all() for array in magnitudes))
    return (attempt(g, g.one_of(convolve, multiply_matrices), x) if g.chance(0.3) else None) or x


@edge(2)
def tail(g):
    """Only functions that ONNX Runtime computes to their last digits there. Its Sigmoid and Tanh are not."""
    small, large = np.geomspace(1e-9, 0.5, 12), np.geomspace(2, 1e25, 12)
    kind, values = g.one_of(
        ("Softplus", np.linspace(-60, 100, 17)),
        ("Softplus", np.linspace(-30, 0, 16)),
        ("Exp", np.linspace(-80, 80, 17)),
        ("Asinh", [*small, *-small, *large, *-large]),
        ("Acosh", [*large, 1.0001, 1.01]),
        ("Sinh", [*small, *-small, 20, -80]),
        ("Cosh", [*small, 20, -80]),
        ("Atanh", [*small, *-small, 0.999]),
        ("Softsign", [*small, *-large]),
        (g.one_of("Asin", "Erf", "Sin", "Tan"), [*small, *-small]),
        ("Atan", [*small, *-large]),
        (g.one_of("LogSoftmax", "ReduceLogSumExp"), [-300, -120, -100, 1, 90, 200]),
    )
    x = among(g, [*small_sizes(g, 2), 8], values)
    if "Log" in kind:
        return g.add(kind, x, axis=2) if kind == "LogSoftmax" else g.add(kind, x, axes=[2])
    y = g.add(kind, x)
    return g.add("Log", y if kind in ("Exp", "Softplus") else g.add("Abs", y))


@edge(2)
def infinity(g):
    """An infinity or a NaN arises, is computed with, and is replaced or squashed."""
    sizes = [*small_sizes(g, 2), 4]
    a, b = (among(g, sizes, [0, 0, 1, -2, 0.5]) for _ in "ab")
    x = g.one_of(
        lambda: g.add("Div", a, b),
        lambda: g.add("Div", g.add("Add", a, 3), b),
        lambda: g.add("Reciprocal", a),
        lambda: g.add("Log", g.add("Abs", a)),
        lambda: g.add("Sqrt", a),
        lambda: g.add("Exp", g.add("Mul", a, 100)),
        lambda: among(g, sizes, [np.inf, -np.inf, 1, -2, 0.5, g.one_of(np.nan, 3)]),
    )()
    for _ in range(g.one_of(0, 0, 1, 2)):
        x = g.add(g.one_of("Add", "Mul", "Sub"), x, g.one_of(2, 0.5, -3))
    has_nan = any(np.isnan(run).any() for run in x.runs)
    if not has_nan and g.chance(0.4):
        return g.add("Clip", x, min=-5.0, max=5.0) if g.chance(0.6) else g.add(g.one_of("Atan", "Tanh"), x)
    test = (
        g.add("IsInf", x)
        if g.opset >= 10 and g.chance(0.7)
        else g.add("Greater", g.add("Abs", x), FLOAT32.max)
    )
    test = g.add("Or", test, g.add("IsNaN", x)) if has_nan else test
    return g.add("Where", test, np.float32(g.one_of(0, 7)), x)
