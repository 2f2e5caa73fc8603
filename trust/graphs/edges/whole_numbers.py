"""Integers, sizes and indices, and floats that become whole."""

import numpy as np

from trust.graphs.edges.table import among, aside, cast, edge, fed, small_sizes
from trust.graphs.moves import maybe, need


@edge(4)
def ahead_of_a_step(g):
    """Whole numbers are scaled and restored, so that the last bit decides which way each one falls."""
    sizes = [*small_sizes(g, g.one_of(1, 2, 3)), 16]
    pixels = fed(g, sizes, lambda shape: g.numbers.integers(1, 255, shape), g.one_of(np.uint8, np.float32))
    x = pixels if pixels.dtype == np.float32 else cast(g, pixels, np.float32)
    start, undone = x, []
    for _ in range(g.one_of(1, 2, 3)):
        kind, back = g.one_of(("Div", "Mul"), ("Div", "Mul"), ("Mul", "Div"), ("Sub", "Add"))
        number = g.one_of(255, 127.5, 0.229, 0.485, 0.1, 3, 7)
        x = aside(g, g.add(kind, x, number))
        undone.append((back, number))
    for back, number in reversed(undone):
        x = g.add(back, x, number)
    if g.chance(0.2):
        x = g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank))
    kind = g.one_of("Floor", "Floor", "Ceil", "Cast", "Cast", "Round", "Mod", "Sign", "Compare", "Compare")
    if kind == "Cast":
        return cast(g, x, g.one_of(np.uint8, np.int32, np.int64))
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
def whole_result_ahead_of_a_step(g):
    """A root, a quotient or a mean that is exactly whole, and falls by one if it is computed a little too low."""
    count, style = g.one_of(3, 7, 41, 49), g.random()
    whole = fed(
        g, [*small_sizes(g, 2), 1 if style > 0.7 else 16], lambda shape: g.numbers.integers(1, 300, shape)
    )
    if style < 0.3:
        x = g.input(whole.sizes, np.float32, [run * run for run in whole.runs])
        x = g.add("Sqrt", x) if g.chance(0.7) else g.add("Div", x, g.add("Sqrt", x))
    elif style < 0.7:
        x = g.input(whole.sizes, np.float32, [run * np.float32(count) for run in whole.runs])
        x = g.add("Div", x, g.one_of(count, whole, np.full(16, count, np.float32)))
    else:
        x = g.input([*whole.sizes[:2], count], np.float32, [run.repeat(count, 2) for run in whole.runs])
        x = g.add("Div", g.add("ReduceSum", x, axes=[2]), count)
    return cast(g, x, np.int32) if g.chance(0.3) else g.add(g.one_of("Floor", "Ceil"), aside(g, x))


@edge(3)
def wide_integers(g):
    """They are past 32 bits from the start, or grow there."""
    sizes = small_sizes(g, 2)
    top, dtype = g.one_of(
        (2**41, np.int64), (2**33, np.int64), (2**30, np.int32), (255, np.uint8), (9e4, np.int64)
    )
    x = fed(g, sizes, lambda shape: g.numbers.integers(top // 4, top, shape), dtype)
    x = x if dtype == np.int64 else cast(g, x, np.int64)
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
    return cast(g, x, np.float32) if style < 0.6 else x


@edge(2)
def large_sizes(g):
    """One run has an image or a recording of real size, which only the arithmetic on it notices."""
    if g.chance(0.5):
        x = fed(g, [(3, 240), (4, 250)], lambda shape: g.numbers.integers(180, 256, shape), np.uint8)
        wide = cast(g, x, np.int64)
        width = g.add("Gather", g.add("Shape", x), np.int64(1))
        places = g.add("Range", np.int64(0), width, np.int64(1))
        other = g.one_of(wide, places, g.add("Mul", places, places))
        return g.add("ReduceSum", g.add("Mul", wide, other), keepdims=0)
    x = g.input([1, (5, g.one_of(50_000, 160_000))], np.float32)
    length = g.add("Gather", g.add("Shape", x), [1])
    if g.chance(0.3):
        scaled = g.add("Mul", cast(g, length, np.float32), g.one_of(0.1, 0.7, 1 / 3, 16000 / 44100))
        return cast(g, g.add(g.one_of("Floor", "Ceil", "Identity"), scaled), np.int64)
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
        indices = among(g, places, range(-size * g.chance(0.3), size), np.int64)
    if reduction:
        updates = g.input(written, np.float32)
    else:
        updates = np.full(written, g.one_of(1, -2.5), np.float32)
        updates = updates if g.chance(0.6) else g.add("Expand", g.input([1], np.float32), written)
    return g.add("ScatterND" if by_rows else "ScatterElements", data, indices, updates, reduction=reduction)
