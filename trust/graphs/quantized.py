"""Moves that add QONNX's operators, and the scales, layers and joins that streamlining works on."""

import numpy as np

from trust.graphs import arithmetic, layers
from trust.graphs.moves import any_axis, maybe, move, need, operand_for, partner_for
from trust.graphs.running import CHANNELS_LAST, GENERAL
from trust.graphs.tensors import Tensor, needed

ROUNDINGS = "ROUND ROUND ROUND HALF_EVEN FLOOR CEIL UP DOWN HALF_UP HALF_DOWN".split()
#: Multiples of 1 / GRID below GRID have products that float32 holds exactly, if these are below GRID too.
GRID = 2**8
SCALING = ("Mul", "Div", "Quant", "IntQuant", "BipolarQuant")


def is_exact(case):
    """Whether it is a QONNX network whose arithmetic rounds in no order, so that no tie may fall otherwise."""
    nodes, _ = needed(case.nodes, case.outputs)
    if case.target != "onnx" or not any(node.domain for node in nodes):
        return False
    numbers = np.concatenate([run.ravel() for t in case.tensors() if t.dtype.kind == "f" for run in t.runs])
    operands = [case.draft.tensors[name] for n in nodes if n.op_type in SCALING for name in n.input[:2]]
    factors = [t.runs[0] for t in operands if t.dtype.kind == "f" and np.array_equal(*t.runs)]
    are_powers_of_two = all(np.isin(np.abs(np.frexp(factor)[0]), (0, 0.5)).all() for factor in factors)
    return are_powers_of_two and (np.abs(numbers) < GRID).all() and not (numbers * GRID % 1).any()


def first_input(g, sizes):
    """Floats, or integers that say so."""
    x = g.input(sizes, np.float32)
    if g.chance(0.8):
        return x
    datatype, values = g.one_of(("INT3", range(-4, 4)), ("UINT4", range(16)), ("BIPOLAR", (-1, 1)))
    g.inputs.remove(x)
    x = g.input(sizes, np.float32, [g.numbers.choice(values, run.shape).astype(np.float32) for run in x.runs])
    g.datatypes[x.name] = datatype
    return x


def _add(g, kind, x, *parameters, domain=GENERAL, **attributes):
    need(x.dtype == np.float32 and x.is_filled and x.rank > 0)
    return g.add(kind, x, *parameters, domain=domain, **attributes)


def _scale(g, x, axis):
    """One for the tensor, or one for each channel."""
    shape = []
    if x.rank > axis and isinstance(x.sizes[axis], int) and g.chance(0.3):
        shape = [size if at == axis else 1 for at, size in enumerate(x.shape)]
    steps = g.numbers.choice([0.25, 0.5, 0.5, 1], shape) if g.is_dyadic else g.numbers.uniform(0.1, 1, shape)
    return g.constant(steps * g.one_of(*[1] * 10, 0.75, -1), np.float32)


def _quantized(g, x, axis=1):
    if g.chance(0.1):
        return _add(g, "BipolarQuant", x, _scale(g, x, axis))
    kind, zero, bits = (
        g.one_of("Quant", "Quant", "IntQuant"),
        g.one_of(0, 0, 0, 0, 1, 0.5),
        g.one_of(1, 2, 3, 4, 4),
    )
    how = {"signed": g.one_of(0, 1, 1), "narrow": g.one_of(0, 0, 1), "rounding_mode": g.choice(ROUNDINGS)}
    return _add(g, kind, x, _scale(g, x, axis), zero, bits, **how)


@move("quantized", 8)
def quantize(g, x):
    kind = g.one_of(
        None, None, "Relu", "Relu", "Clip", "LeakyRelu", g.one_of("Sigmoid", "Tanh", "Selu", "Sign")
    )
    how = {"Clip": {"min": -1.0, "max": 2.0}, "LeakyRelu": {"alpha": 0.5}}.get(kind, {})
    return _quantized(g, g.add(kind, x, **how) if kind else x)


@move("quantized", 5)
def quantized_layer(g, x):
    """A layer whose weights pass through a quantizer, as its input does."""
    x = _quantized(g, x) if g.chance(0.5) else x
    layer = g.one_of(layers.convolve, layers.convolve, layers.multiply_matrices) if x.rank > 2 else None
    return (layer or layers.multiply_matrices)(g, x, kernel=_quantized_kernel)


def _quantized_kernel(g, shape, dtype):
    turned = g.chance(0.15)
    weight = g.weight(shape[::-1] if turned else shape, dtype)
    weight = _quantized(g, weight, g.one_of(0, 0, 0, weight.rank - 1))
    return g.add("Transpose", weight) if turned else weight


@move("quantized", 4)
def scale_or_normalize(g, x):
    if g.chance(0.15):
        return g.add(g.one_of("Add", "Mul"), x, _quantized(g, operand_for(g, x)))
    return g.one_of(arithmetic.scale_or_offset, arithmetic.scale_or_offset, arithmetic.batch_norm)(g, x)


@move("quantized", 3)
def join_quantized(g, x):
    parts = [g.one_of(quantize, quantize, scale_or_normalize)(g, part) for part in (x, partner_for(g, x))]
    kind = g.one_of("Add", "Add", "Sub", "Mul", "Concat")
    return g.add(kind, *parts, axis=any_axis(g, x.rank) if kind == "Concat" else None)


@move("quantized", 2)
def pool_and_truncate(g, x):
    need(x.rank == 4)
    x = _quantized(g, x) if g.chance(0.7) else x
    x = g.add(g.one_of("AveragePool", "MaxPool"), x, kernel_shape=[2, 2], strides=maybe(g, [2, 2]))
    if g.chance(0.4):
        return x
    scale, rounding = g.one_of(0.125, 0.25), g.one_of("FLOOR", "FLOOR", "ROUND", "CEIL")
    if g.qonnx_version == 1:
        return _add(g, "Trunc", x, scale, 0, 6, 4, rounding_mode=rounding)
    return _add(g, "Trunc", x, scale, 0, 6, scale * 4, 4, rounding_mode=rounding, signed=g.one_of(0, 1))


@move("quantized", 2)
def threshold(g, x):
    need(x.rank > 1)
    layout = {2: "NC", 3: g.one_of("NWC", "NCW"), 4: g.one_of("NCHW", "NCHW", "NHWC")}.get(x.rank)
    need(layout and isinstance(channels := x.sizes[layout.index("C")], int))
    table = g.noise([g.one_of(1, channels), 3], np.float32)
    table = np.sort(table) if g.chance(0.8) else table
    levels = g.one_of(
        {"out_dtype": "UINT2"},
        {"out_dtype": "INT2", "out_bias": -2.0},
        {"out_dtype": "FLOAT32", "out_scale": 0.5, "out_bias": 0.25},
    )
    return _add(g, "MultiThreshold", x, table, data_layout=layout, **levels)


@move("quantized")
def channels_last_operator(g, x):
    need(x.rank == 4)
    window = {"kernel_shape": [2, 2], "strides": [g.one_of(1, 2)] * 2, "pads": [g.one_of(0, 1)] * 4}
    need(all(min(run.shape[1:3]) >= 2 for run in x.runs))
    if g.chance(0.5):
        kind, domain = g.one_of(("MaxPoolNHWC", GENERAL), ("MaxPool", CHANNELS_LAST))
        return _add(g, kind, x, domain=domain, **window)
    weight = _quantized_kernel(g, [2, 2, 2, x.sizes[3]], x.dtype)
    return _add(g, "Conv", x, weight, domain=CHANNELS_LAST, dilations=[1, 1], group=1, **window)


@move("quantized")
def quantize_to_floats(g, x):
    flags = {"has_inf": 0, "has_nan": 1, "has_subnormal": 1, "saturation": 1}
    return _add(g, "FloatQuant", x, _scale(g, x, 1), 2, g.one_of(1, 2), 1, 6, **flags)


@move("quantized")
def promise_integers(g, x):
    """A tensor that only its annotation makes whole."""
    need(x.dtype == np.float32)
    whole = g.add("Clip", g.add("Floor", x), min=-8.0, max=7.0)
    near = g.add("Mul", whole, 1 - 2**-12)
    g.pool.remove(near)
    g.datatypes[near.name] = "INT4"
    g.tensors[near.name] = rounded = Tensor(near.name, whole.runs)
    return _quantized(g, rounded)
