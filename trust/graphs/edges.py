"""Graphs at the edges of their number types, where algebra and machine arithmetic part.

Each makes its own inputs, since the edge lies in the data as much as in the nodes. Each ends in an operator that
brings a small loss into view, as a Softmax does behind a mask, or a Log behind a tail.
"""

import numpy as np

from trust.graphs.layers import convolve, multiply_matrices, normalize
from trust.graphs.moves import any_axis, attempt, maybe, need
from trust.graphs.tensors import code_of

#: They come as often as they stand here.
EDGES = []
FLOAT32 = np.finfo(np.float32)


def edge(weight=1):
    def register(function):
        EDGES.extend([function] * weight)
        return function

    return register


def _sizes(g, rank):
    return [g.one_of(1, 2, (2, 3)), *(g.one_of(2, 3, 4, 6) for _ in range(rank - 1))]


def _fed(g, sizes, draw, dtype=np.float32):
    shapes = ([n if isinstance(n, int) else n[run] for n in sizes] for run in (0, 1))
    return g.input(sizes, dtype, [np.asarray(draw(shape)).astype(dtype) for shape in shapes])


def _among(g, sizes, values, dtype=np.float32):
    return _fed(g, sizes, lambda shape: g.numbers.choice(values, shape), dtype)


def _cast(g, x, dtype):
    return g.add("Cast", x, to=code_of(dtype))


def _either(g, kind, a, b):
    """Of an operator that commutes. `b` may be a bare number."""
    return g.add(kind, *g.sample([a, b], 2))


def _aside(g, x):
    """At times a node between two steps, which changes no number."""
    if g.chance(0.85):
        return x
    return g.add("Identity", x) if g.chance(0.5) else g.add("Neg", g.add("Neg", x))


@edge(3)
def large_offset(g):
    """Features far from zero are standardized ahead of a layer."""
    sizes, dtype = _sizes(g, g.one_of(2, 2, 3, 4)), g.one_of(np.float32, np.float32, np.float32, np.float64)
    per_channel = [sizes[1], *[1] * (len(sizes) - 2)] if g.chance(0.7) else []
    size = g.one_of(1e3, 1e4, 1e6) if dtype == np.float32 else g.one_of(1.7e9, 1e12)
    mean, deviation = (g.numbers.uniform(0.5, 1.5, per_channel).astype(dtype) * dtype(n) for n in (size, 1))
    x = _fed(g, sizes, lambda shape: mean + deviation * g.numbers.standard_normal(shape), dtype)
    x = g.add("Sub", x, np.asarray(mean)) if g.chance(0.6) else _either(g, "Add", x, np.asarray(-mean))
    x = _aside(g, x if dtype == np.float32 else _cast(g, x, np.float32))
    if g.chance(0.8):
        x = g.add(g.one_of("Div", "Mul"), x, np.asarray(deviation, np.float32))
    if g.chance(0.2):
        return g.add(g.one_of("ReduceSum", "ReduceMean"), x, axes=[any_axis(g, x.rank)])
    return attempt(g, g.one_of(convolve, multiply_matrices, multiply_matrices, normalize), x) or x


@edge(4)
def mask(g):
    """Scores with a bias and a padding mask, in the spellings of several exporters."""
    batch, steps = g.one_of(2, (2, 3)), g.one_of(3, 4, 5)
    scores = g.input([batch, steps, steps], np.float32)
    if g.chance(0.3):
        scores = g.add("MatMul", scores, g.weight([steps, steps], np.float32))
    low = g.one_of(-1e4, -1e8, -1e9, -1e9, FLOAT32.min, -np.inf, -np.inf)
    shape = [batch, g.one_of(1, steps), steps]
    seen = _among(g, shape, [0, 1, 1], g.one_of(np.float32, np.int64, bool))
    is_guarded = low == -np.inf and g.chance(0.8)
    for run in seen.runs:
        if is_guarded or (low > -np.inf and g.chance(0.3)):
            run[0, 0] = 0  # a row in which nothing is seen
        else:
            run[..., 0] = 1
    bias = g.weight(g.one_of([steps], [steps, steps]), np.float32)
    if low == -np.inf or g.chance(0.25):
        test = seen if seen.dtype == bool else _cast(g, seen, bool)
        if g.chance(0.3):
            test = g.add("And", test, np.tri(steps, dtype=bool))
        if g.chance(0.4):
            terms = [g.add("Where", test, _either(g, "Add", scores, bias), np.float32(low))]
        else:
            terms = [scores, bias, g.add("Where", test, np.float32(0), np.float32(low))]
    else:
        ones = seen if seen.dtype == np.float32 else _cast(g, seen, np.float32)
        added = g.one_of(
            lambda: _either(g, "Mul", g.add("Sub", np.float32(1), ones), low),
            lambda: g.add("Sub", _either(g, "Mul", ones, -low), -low),
            lambda: _either(g, "Mul", g.add("Sub", ones, 1), -low),
        )()
        terms = [scores, bias, _aside(g, added)]
    total, *others = g.sample(terms, len(terms))
    for term in others:
        total = _either(g, "Add", total, term)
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
    sizes, tiny, style = _sizes(g, g.one_of(2, 3)), g.one_of(1e-6, 1e-8, 1e-12, 1e-20), g.random()
    if style < 0.6:
        span = g.one_of(1, 2, 80, 255)
        x = _among(g, sizes, np.float32([-1, -1, -0.75, -0.3, 0]) * span)
        x = _either(g, "Add", g.add("Div", x, span), 1) if g.chance(0.6) else g.add("Sub", x, -span)
    elif style < 0.8:
        x = g.add("Sub", np.float32(1), _among(g, sizes, [1, 1, 0.5, 0.1]))
    else:
        rows = _among(g, sizes, [0, 0, 0, 0, 0, 0, 1.5, -1e-3])
        x = g.add(g.one_of("ReduceSum", "ReduceMean"), g.add("Mul", rows, rows), axes=[rows.rank - 1])
        if g.chance(0.5):
            return g.add("Div", rows, g.add("Sqrt", _either(g, "Add", x, tiny)))
    x = _aside(g, x)
    x = (
        g.add("Clip", x, min=tiny)
        if g.chance(0.1)
        else _either(g, g.one_of("Add", "Add", "Add", "Max"), x, tiny)
    )
    if g.chance(0.3):
        x = g.add(g.one_of("Mul", "Div"), x, g.one_of(2, 0.1, 1e3))
    x = g.add(g.one_of("Sqrt", "Reciprocal"), x) if g.chance(0.3) else x
    return g.add("Log", x)


@edge(4)
def ahead_of_a_step(g):
    """Whole numbers are scaled and restored, so that the last bit decides which way each one falls."""
    sizes = [*_sizes(g, g.one_of(1, 2, 3)), 16]
    pixels = _fed(g, sizes, lambda shape: g.numbers.integers(1, 255, shape), g.one_of(np.uint8, np.float32))
    x = pixels if pixels.dtype == np.float32 else _cast(g, pixels, np.float32)
    start, undone = x, []
    for _ in range(g.one_of(1, 2, 3)):
        kind, back = g.one_of(("Div", "Mul"), ("Div", "Mul"), ("Mul", "Div"), ("Sub", "Add"))
        number = g.one_of(255, 127.5, 0.229, 0.485, 0.1, 3, 7)
        x = _aside(g, g.add(kind, x, number))
        undone.append((back, number))
    for back, number in reversed(undone):
        x = g.add(back, x, number)
    if g.chance(0.2):
        x = g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank))
    kind = g.one_of("Floor", "Floor", "Ceil", "Cast", "Cast", "Round", "Mod", "Sign", "Compare", "Compare")
    if kind == "Cast":
        return _cast(g, x, g.one_of(np.uint8, np.int32, np.int64))
    if kind == "Round":
        return g.add(kind, g.add("Mul", x, 0.5))
    if kind == "Mod":
        return g.add(kind, x, 2, fmod=1)
    if kind in ("Compare", "Sign"):
        other = start if x.sizes == start.sizes and g.chance(0.7) else float(g.choice(start.runs[0].ravel()))
        if kind == "Sign":
            return g.add(kind, g.add("Sub", x, other))
        return g.add(g.one_of("Less", "Greater", "Equal", "GreaterOrEqual"), x, other)
    return g.add(kind, x)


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
    x = _among(g, [*_sizes(g, 2), 8], values)
    if "Log" in kind:
        return g.add(kind, x, axis=2) if kind == "LogSoftmax" else g.add(kind, x, axes=[2])
    y = g.add(kind, x)
    return g.add("Log", y if kind in ("Exp", "Softplus") else g.add("Abs", y))


@edge(2)
def infinity(g):
    """An infinity or a NaN arises, is computed with, and is replaced or squashed."""
    sizes = [*_sizes(g, 2), 4]
    a, b = (_among(g, sizes, [0, 0, 1, -2, 0.5]) for _ in "ab")
    x = g.one_of(
        lambda: g.add("Div", a, b),
        lambda: g.add("Div", g.add("Add", a, 3), b),
        lambda: g.add("Reciprocal", a),
        lambda: g.add("Log", g.add("Abs", a)),
        lambda: g.add("Sqrt", a),
        lambda: g.add("Exp", g.add("Mul", a, 100)),
        lambda: _among(g, sizes, [np.inf, -np.inf, 1, -2, 0.5, g.one_of(np.nan, 3)]),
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


@edge(3)
def wide_integers(g):
    """They are past 32 bits from the start, or grow there."""
    sizes = _sizes(g, 2)
    top, dtype = g.one_of(
        (2**41, np.int64), (2**33, np.int64), (2**30, np.int32), (255, np.uint8), (9e4, np.int64)
    )
    x = _fed(g, sizes, lambda shape: g.numbers.integers(top // 4, top, shape), dtype)
    x = x if dtype == np.int64 else _cast(g, x, np.int64)
    for _ in range(g.one_of(1, 2, 3)):
        is_small = all(np.abs(run).max() < 2**31 for run in x.runs)
        x = g.one_of(
            lambda x, is_small: g.add("Mul", x, g.one_of(x, 16000, 2**24 + 1) if is_small else 3),
            lambda x, _: g.add(g.one_of("Add", "Sub", "Max", "Min"), x, g.one_of(1, 2**31, 2**40 + 1)),
            lambda x, _: g.add(g.one_of("Div", "Mod"), x, g.one_of(24, 1000, 44100, 3_600_000)),
            lambda x, _: g.add(g.one_of("ReduceSum", "ReduceMax"), x, axes=[1]),
            lambda x, _: g.add("CumSum", x, np.int64(1)),
            lambda x, _: g.add(g.one_of("Neg", "Abs", "Transpose"), x),
        )(x, is_small)
        need(all(np.abs(run).max() < 2**52 for run in x.runs))  # ONNX Runtime takes some of these in float64
    style = g.random()
    if style < 0.2:
        return g.add("Gather", g.weight([24, 2], np.float32), g.add("Mod", x, 24))
    if style < 0.4:
        return g.add(g.one_of("Less", "Equal"), x, int(g.choice(x.runs[0].ravel())) + g.one_of(0, 1, 2**32))
    return _cast(g, x, np.float32) if style < 0.6 else x


@edge(2)
def large_sizes(g):
    """One run has an image or a recording of real size, which only the arithmetic on it notices."""
    if g.chance(0.5):
        x = _fed(g, [(3, 240), (4, 250)], lambda shape: g.numbers.integers(180, 256, shape), np.uint8)
        wide = _cast(g, x, np.int64)
        width = g.add("Gather", g.add("Shape", x), np.int64(1))
        places = g.add("Range", np.int64(0), width, np.int64(1))
        other = g.one_of(wide, places, g.add("Mul", places, places))
        return g.add("ReduceSum", g.add("Mul", wide, other), keepdims=0)
    x = g.input([1, (5, g.one_of(50_000, 160_000))], np.float32)
    length = g.add("Gather", g.add("Shape", x), [1])
    grown = g.add("Mul", length, g.one_of(length, [16000], [48000]))
    result = g.add(g.one_of("Div", "Div", "Mod"), grown, [g.one_of(44100, 48001)])
    if g.chance(0.5):
        return result
    return g.add("ReduceMax", g.add("Slice", x, starts=[0], ends=g.add("Add", result, [1]), axes=[1]))


@edge(2)
def repeated_indices(g):
    """Without a reduction the standard does not say which update wins, so then they are all the same."""
    size, count = g.one_of(3, 5), g.one_of(4, 6)
    reduction = maybe(g, g.one_of("add", "add", "mul", "max", "min"), 0.5 * (g.opset >= 18))
    by_rows = g.chance(0.5)
    places, written = ([count, 1], [count, 2]) if by_rows else ([count, 2], [count, 2])
    data = g.input([size, 2], np.float32) if g.chance(0.6) else g.constant(np.zeros((size, 2), np.float32))
    if data in g.inputs and g.chance(0.4):
        indices = g.constant(g.numbers.integers(0, size, places))
    else:
        indices = _among(g, places, range(-size * g.chance(0.3), size), np.int64)
    if reduction:
        updates = g.input(written, np.float32)
    else:
        updates = np.full(written, g.one_of(1, -2.5), np.float32)
        updates = updates if g.chance(0.6) else g.add("Expand", g.input([1], np.float32), written)
    return g.add("ScatterND" if by_rows else "ScatterElements", data, indices, updates, reduction=reduction)
