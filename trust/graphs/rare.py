"""Moves for operators that few rules rewrite, but that a target or an old opset must spell out."""

import numpy as np

from trust.graphs.moves import any_axis, maybe, move, need, tensor_of
from trust.graphs.tensors import code_of


def _quantizer(g, dtype=np.uint8):
    return np.float32(g.one_of(0.05, 0.11)), dtype(g.one_of(0, 3, 100))


@move("rare")
def select_by_data(g, x):
    if g.chance(0.5):
        return g.add("NonZero", g.add("Greater", x, 0))
    need(isinstance(x.sizes[axis := any_axis(g, x.rank)], int))
    return g.add(
        "Compress", x, np.array([True, *(g.chance(0.5) for _ in range(x.shape[axis] - 1))]), axis=axis
    )


@move("rare")
def on_booleans(g, x):
    test = g.add(g.one_of("IsInf", "IsNaN"), x) if g.chance(0.4) else g.add("Greater", x, 0)
    if g.opset >= 20 and x.is_filled:
        test = g.add(g.one_of("ReduceMax", "ReduceMin"), test, axes=[any_axis(g, x.rank)])
    return g.add("Cast", test, to=code_of(x.dtype))


@move("rare")
def one_hot(g, x):
    places = g.add("ArgMax", x, axis=any_axis(g, x.rank), keepdims=0)
    return g.add("OneHot", places, np.int64(3), np.float32([-1, 2]), axis=any_axis(g, x.rank))


@move("rare")
def scatter(g, x):
    axis, shape = any_axis(g, x.rank), list(np.minimum(np.minimum(x.shape, x.runs[1].shape), 2).tolist())
    size, shape[axis] = min(run.shape[axis] for run in x.runs), 1
    need(size > 0)
    reduction = maybe(g, g.one_of("add", "max", "mul"), 0.5 * (g.opset >= 18))
    indices, updates = g.numbers.integers(0, size, shape), tensor_of(g, shape, x.dtype)
    return g.add("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


@move("rare")
def draw(g, x):
    """Random numbers between 2 and 3, of which only the whole part is seen."""
    normal, uniform = {"mean": 2.5, "scale": 0.04}, {"low": 2.1, "high": 2.9}
    kind, how = g.one_of(("RandomNormalLike", normal), ("RandomUniformLike", uniform))
    need(x.dtype == np.float32)
    g.pool.remove(numbers := g.add(kind, x, **how))
    return g.add("Add", x, g.add("Floor", numbers))


@move("rare")
def reverse_sequences(g, x):
    need(x.rank > 1)
    batch = g.one_of(0, 1)
    lengths = [g.randint(1, max(1, x.shape[1 - batch])) for _ in range(x.shape[batch])]
    return g.add("ReverseSequence", x, lengths, batch_axis=batch, time_axis=1 - batch)


@move("rare", 2)
def integer_layer(g, x):
    need(x.rank >= 2 and x.is_filled)
    given, stored, made = _quantizer(g), (np.float32(0.1), np.int8(0)), _quantizer(g)
    kind = "Conv" if x.rank == 4 else "MatMul"
    weight = g.weight([2, x.sizes[1], 1, 1] if kind == "Conv" else [x.sizes[-1], 2], np.int8)
    integers = g.add("QuantizeLinear", x, *given)
    if g.chance(0.4):
        return g.add("Cast", g.add(f"{kind}Integer", integers, weight, given[1]), to=code_of(np.float32))
    return g.add("DequantizeLinear", g.add(f"QLinear{kind}", integers, *given, weight, *stored, *made), *made)


@move("rare", 2)
@move("types", 3)
def between_quantizers(g, x):
    """As a quantized model has every operator."""
    dtype = g.one_of(np.int8, np.uint8)

    def snapped(tensor):
        quantizer = _quantizer(g, dtype)
        return g.add("DequantizeLinear", g.add("QuantizeLinear", tensor, *quantizer), *quantizer)

    x, kind = snapped(x), g.one_of("Add", "Mul", "Concat", "Relu", "Sigmoid", "MatMul", "GlobalAveragePool")
    if kind == "MatMul":
        need(x.rank > 1)
        return snapped(g.add(kind, x, snapped(g.weight([x.sizes[-1], 3], x.dtype))))
    others = [snapped(tensor_of(g, x.sizes, x.dtype))] if kind in ("Add", "Mul", "Concat") else []
    return snapped(g.add(kind, x, *others, axis=any_axis(g, x.rank) if kind == "Concat" else None))
