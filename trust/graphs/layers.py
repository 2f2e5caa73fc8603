"""Moves that add layers with weights or windows."""

import numpy as np

from trust.graphs.moves import any_axis, attempt, maybe, move, need, partner_for, tensor_of


def _window(g, rank, *, dilates=True):
    kernel = [g.one_of(1, 1, 2, 3) for _ in range(rank)]
    automatic = maybe(g, g.one_of("SAME_UPPER", "SAME_LOWER", "VALID"), 0.2)
    return {
        "kernel_shape": kernel,
        "auto_pad": automatic,
        "pads": None if automatic else maybe(g, [g.randrange(size) for size in kernel * 2]),
        "strides": maybe(g, [g.one_of(1, 2, 2, 3) for _ in kernel], 0.35),
        "dilations": maybe(g, [g.one_of(1, 2) for _ in kernel], 0.2 * (dilates and not automatic)),
    }


def _kernel(g, shape, dtype):
    """A weight that is stored, transposed, quantized, or an input."""
    style = g.random()
    if style < 0.1:
        order = g.sample(range(len(shape)), len(shape))
        return g.add("Transpose", g.weight([shape[axis] for axis in np.argsort(order)], dtype), perm=order)
    if style < 0.17:
        scale = g.numbers.uniform(0.1, 0.3, g.one_of((), shape[:1])).astype(np.float32)
        return g.add("DequantizeLinear", g.weight(shape, np.int8), scale, axis=0 if scale.ndim else None)
    return g.input(shape, dtype) if style < 0.22 else g.weight(shape, dtype)


@move("layers", 5)
@move("affine", 2)
def convolve(g, x, kernel=_kernel):
    need(3 <= x.rank <= 5 and isinstance(channels := x.sizes[1], int) and x.is_filled)
    group = g.one_of(1, g.choice([n for n in range(1, channels + 1) if channels % n == 0]))
    window, each = _window(g, x.rank - 2), g.one_of(1, 2, 3, channels // group)
    bias = maybe(g, g.weight([each * group], x.dtype))
    if g.chance(0.75):
        kind, shape = "Conv", [each * group, channels // group]
    else:
        kind, shape = "ConvTranspose", [channels, each]
        window["output_padding"] = maybe(g, [g.randrange(n) for n in window["strides"] or ()] or None)
    weight = kernel(g, shape + window["kernel_shape"], x.dtype)
    window["kernel_shape"] = maybe(g, window["kernel_shape"])
    return g.add(kind, x, weight, *filter(None, [bias]), group=group, **window)


@move("layers", 3)
@move("affine")
def pool(g, x):
    need(3 <= x.rank <= 5 and x.is_filled)
    kind = g.one_of("MaxPool", "AveragePool", "MaxPool", "AveragePool", "LpPool")
    if g.chance(0.2):
        return g.add(f"Global{kind}", x)
    window = _window(g, x.rank - 2, dilates=kind == "MaxPool" or g.opset >= 19)
    spans = zip(window["kernel_shape"], window["dilations"] or [1] * 3, strict=False)
    smallest = np.minimum(x.runs[0].shape, x.runs[1].shape)[2:]
    need(all((size - 1) * gap < room for (size, gap), room in zip(spans, smallest, strict=True)))
    window["count_include_pad"] = maybe(g, 1) if kind == "AveragePool" else None
    count = 2 if kind == "MaxPool" and g.chance(0.1) else 1
    return g.add_many(kind, count, x, ceil_mode=maybe(g, 1, 0.2 * (not window["auto_pad"])), **window)[0]


@move("layers", 2)
def pad_then_slide(g, x):
    need(x.rank >= 3)
    pads = [0 if axis < 2 else g.one_of(0, 1, 1, 2) for _ in (0, 1) for axis in range(x.rank)]
    value = g.one_of(None, None, 0.0, 1.0, -100.0)
    return g.one_of(convolve, pool)(g, g.add("Pad", x, pads=pads, value=value))


@move("layers", 3)
@move("affine", 2)
def multiply_matrices(g, x, kernel=_kernel):
    need(x.rank > 0)
    width = g.one_of(1, 2, 3, 4)
    if x.rank == 2 and g.chance(0.5):
        flip_a, flip_b = g.one_of(0, 0, 1), g.one_of(0, 1)
        need(isinstance(inner := x.sizes[1 - flip_a], int))
        weight = kernel(g, [inner, width][:: -1 if flip_b else 1], x.dtype)
        bias = maybe(g, g.weight(g.one_of([width], [1, width], [1], []), x.dtype), 0.7)
        factors = {"alpha": maybe(g, 0.5, 0.3), "beta": maybe(g, g.one_of(2.0, 0.0), 0.3)}
        return g.add("Gemm", x, weight, *filter(None, [bias]), transA=flip_a, transB=flip_b, **factors)
    if x.rank > 1 and g.chance(0.15):
        flipped = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return g.add("MatMul", *g.sample([x, flipped], 2))
    if g.chance(0.25) or not isinstance(x.sizes[-1], int):
        return g.add("MatMul", x, tensor_of(g, [*x.sizes[:-2], x.sizes[-1], width], x.dtype))
    if x.rank > 1 and g.chance(0.2):
        return g.add("MatMul", g.weight(g.one_of([width], []) + x.sizes[-2:-1], x.dtype), x)
    shape = g.one_of([x.sizes[-1], width], [x.sizes[-1], width], [x.sizes[-1]], [1, x.sizes[-1], width])
    return g.add("MatMul", x, kernel(g, shape, x.dtype))


@move("layers")
def einsum(g, x):
    other, letters = partner_for(g, x), "abcdef"[: x.rank]
    need(x.rank and other.sizes == x.sizes)
    kept = "".join(g.sample(letters, g.randint(1, x.rank)))
    return g.add("Einsum", x, other, equation=f"{letters},{letters}->{kept}")


@move("layers", 2)
def normalize(g, x):
    need(x.rank >= 2 and x.is_filled)
    kind = g.one_of("Instance", "Layer", "Layer", "RMS", "Group", "LRN")
    if kind == "LRN":
        return g.add(kind, x, size=g.one_of(1, 3, 5), alpha=0.3, bias=maybe(g, 2.0))
    axis = g.one_of(-1, any_axis(g, x.rank)) if kind in ("Layer", "RMS") else None
    shape = x.sizes[1:2] if axis is None else x.sizes[axis:]
    weights = [g.weight(shape, x.dtype) for _ in range({"RMS": 1, "Layer": g.one_of(1, 2)}.get(kind, 2))]
    groups = g.one_of(1, 2) if kind == "Group" else None
    return g.add(f"{kind}Normalization", x, *weights, axis=axis, num_groups=groups, epsilon=maybe(g, 0.01))


@move("layers", 2)
def resize(g, x):
    need(x.rank == 4 and x.is_filled)
    scales = np.array([1, 1, *(g.one_of(1, 2, 2, 1.5, 0.5, 3) for _ in "hw")], np.float32)
    mode = g.one_of("nearest", "nearest", "linear", "linear", "cubic")
    if g.opset < 11:
        need(mode != "cubic")
        return g.add("Resize" if g.opset == 10 else "Upsample", x, scales, mode=mode)
    places = g.one_of(None, "asymmetric", "align_corners", "pytorch_half_pixel")
    rounding = maybe(g, g.one_of("floor", "ceil", "round_prefer_ceil")) if mode == "nearest" else None
    how = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": rounding}
    absent = None if g.opset >= 13 else np.zeros(0, np.float32)
    if g.chance(0.15):
        return g.add("Resize", x, absent, scales[2:], axes=[2, 3], **how)
    if g.chance(0.6):
        return g.add("Resize", x, absent, scales, **how)
    return g.add(
        "Resize", x, absent, absent, g.add("Mul", g.add("Shape", x), np.ceil(scales).astype(int)), **how
    )


@move("layers")
def recur(g, x):
    need(x.rank == 3 and x.is_filled)
    kind, gates = g.one_of(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, hidden = g.one_of("forward", "reverse", "bidirectional"), g.one_of(1, 2, 3)
    lead = [1 + (direction == "bidirectional"), gates * hidden]
    shapes = [[*lead, x.sizes[2]], [*lead, hidden], [lead[0], 2 * lead[1]]][: g.one_of(2, 3)]
    reset = maybe(g, 1) if kind == "GRU" else None
    weights = [g.weight(shape, x.dtype) for shape in shapes]
    how = {"hidden_size": hidden, "direction": direction, "linear_before_reset": reset}
    return g.choice(g.add_many(kind, 2, x, *weights, **how))


@move("layout", 4)
def channels_last_layer(g, x):
    need(x.rank >= 3)
    first = g.add("Transpose", x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])
    inner = attempt(g, g.one_of(convolve, convolve, pool, resize, normalize, pad_then_slide), first) or first
    return g.add("Transpose", inner, perm=[0, *range(2, x.rank), 1])
