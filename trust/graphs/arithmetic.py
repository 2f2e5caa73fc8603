"""Moves that compute element by element, and those that reduce."""

import numpy as np

from trust.graphs.draft import REDUCTIONS
from trust.graphs.moves import any_axis, maybe, move, need, operand_for, partner_for, some_axes
from trust.graphs.tensors import code_of

UNARY = """Relu Relu Relu Neg Neg Abs Sigmoid Tanh Exp Erf Softplus Softsign Identity Dropout Floor Ceil Round Sign
Reciprocal Sqrt Log Sin Cos HardSwish Mish Gelu Selu Celu Atan Sinh Asinh""".split()
TYPES = "float32 float32 float32 float64 float16 int64 int32 int8 uint8 int16 bool".split()


def _either_order(g, kind, a, b, **attributes):
    return g.add(kind, *((a, b) if g.chance(0.7) else (b, a)), **attributes)


@move("affine", 6)
def scale_or_offset(g, x):
    kind, operand = g.one_of("Mul", "Mul", "Add", "Add", "Sub", "Div"), operand_for(g, x)
    if kind == "Div" and x.dtype.kind != "f":
        need(operand.runs[0].all())
        return g.add(kind, x, operand)
    return _either_order(g, kind, x, operand)


@move("affine", 2)
def batch_norm(g, x):
    need(x.rank > 1)
    weights = [g.weight(x.sizes[1:2], x.dtype, positive=index == 3) for index in range(4)]
    return g.add("BatchNormalization", x, *weights, epsilon=0.0 if g.is_dyadic else maybe(g, 0.1))


@move("affine")
def join_scaled(g, x):
    other, kind, shared = partner_for(g, x), g.one_of("Mul", "Mul", "Add", "Sub", "Div"), operand_for(g, x)
    need(x.dtype.kind == "f")
    a, b = g.add(kind, x, shared), g.add(kind, other, shared if g.chance(0.5) else operand_for(g, other))
    join = g.one_of("Add", "Sub", "Concat", "Concat", "MatMul", "Mul", "Max")
    return g.add(join, a, b, axis=any_axis(g, a.rank) if join == "Concat" else None)


@move("elementwise", 4)
def unary(g, x):
    return g.add("Not" if x.dtype == bool else g.choice(UNARY), x)


@move("elementwise")
def sloped(g, x):
    kind = g.one_of("LeakyRelu", "Elu", "HardSigmoid", "ThresholdedRelu", "PRelu")
    if kind == "PRelu":
        return g.add(kind, x, operand_for(g, x))
    return g.add(kind, x, alpha=maybe(g, g.one_of(0.1, 1 / 6, 1.5, -0.5)))


@move("elementwise", 2)
@move("affine")
def clamp(g, x):
    if g.chance(0.5):
        return (
            g.add("Relu", x)
            if g.chance(0.4)
            else _either_order(g, g.one_of("Max", "Min"), x, operand_for(g, x))
        )
    return g.add("Clip", x, min=g.one_of(None, 0.0, 0.0, -1.0, 2.0), max=g.one_of(None, 6.0, 1.0, -0.5))


@move("elementwise", 4)
@move("layout", 2)
def binary(g, x):
    if x.dtype == bool:
        return _either_order(g, g.one_of("And", "Or", "Xor"), x, g.one_of(partner_for, operand_for)(g, x))
    kind = g.one_of("Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Sum", "Mean", "Div")
    need(kind != "Div" or x.dtype.kind == "f")
    if kind in ("Max", "Min", "Sum", "Mean") and g.chance(0.3):
        return g.add(kind, x, *(partner_for(g, x) for _ in range(g.one_of(0, 2))))
    return _either_order(g, kind, x, x if g.chance(0.1) else partner_for(g, x))


@move("elementwise")
def power_or_remainder(g, x):
    if g.chance(0.6):
        exponent = g.one_of(1, 2, 2, 3, 0.5, -1, -0.5, 0)
        return g.add("Pow", x, exponent if g.chance(0.8) else np.int64(exponent))
    return g.add("Mod", x, g.one_of(2, 3, -3), fmod=int(x.dtype.kind == "f" or g.chance(0.5)))


@move("elementwise", 2)
def choose(g, x):
    kind = g.one_of("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    test = _either_order(g, kind, x, g.one_of(operand_for, partner_for)(g, x))
    test = g.add("Not", test) if g.chance(0.4) else test
    if g.chance(0.2):
        return test
    return g.add("Where", test, *g.sample([x, g.one_of(operand_for, partner_for)(g, x)], 2))


@move("types", 4)
@move("elementwise")
def cast(g, x):
    source = x
    for _ in range(g.one_of(1, 2, 2, 3)):
        dtype = np.dtype(g.one_of(source.dtype, g.choice(TYPES), g.choice(TYPES)))
        if x.dtype.kind == "f" and dtype.kind in "iu":  # out of range, the result is undefined
            lowest, highest = np.clip([np.iinfo(dtype).min, np.iinfo(dtype).max], -(2**14), 2**14)
            need(all(((run >= lowest) & (run <= highest)).all() for run in x.runs))
        like = g.chance(0.1)
        x = g.add("CastLike", x, np.zeros(1, dtype)) if like else g.add("Cast", x, to=code_of(dtype))
    return x


@move("types", 4)
def quantize(g, x):
    dtype, axis = g.one_of(np.int8, np.int8, np.uint8), maybe(g, any_axis(g, x.rank), 0.2)
    shape = [] if axis is None else [x.sizes[axis]]
    need(all(isinstance(size, int) for size in shape))
    scale = g.constant(g.numbers.choice([0.05, 0.031, 0.11], shape), np.float32)
    zero = g.constant(g.numbers.choice([0, 0, 3, 120], shape), dtype)
    integers = g.add("QuantizeLinear", x, scale, zero, axis=axis)
    if axis is None and g.chance(0.3):
        integers = g.add("Transpose", integers, perm=g.sample(range(x.rank), x.rank))
    return g.add("DequantizeLinear", integers, scale, zero, axis=axis)


@move("reductions", 5)
@move("layout")
def reduce(g, x):
    kind = g.one_of("ReduceSum", "ReduceMean", g.choice(REDUCTIONS), g.choice(REDUCTIONS))
    for _ in range(g.one_of(1, 1, 2)):
        axes, keeps = maybe(g, some_axes(g, x.rank), 0.9), g.one_of(0, 1, None)
        need(x.is_filled)
        x = g.add(kind, x, axes=axes, keepdims=keeps, noop_with_empty_axes=maybe(g, 1, 0.3 * (not axes)))
        if axes and g.chance(0.3):
            x = g.add("Unsqueeze" if keeps == 0 else "Squeeze", x, axes=axes)
    return x


@move("reductions", 3)
@move("layout")
def along_an_axis(g, x):
    kind = g.one_of("Softmax", "Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "LpNormalization")
    last = maybe(g, 1, 0.3) if kind.startswith("Arg") else None
    keeps = g.one_of(0, 1) if kind.startswith("Arg") else None
    return g.add(kind, x, axis=maybe(g, any_axis(g, x.rank), 0.8), keepdims=keeps, select_last_index=last)


@move("reductions")
def running(g, x):
    axis = any_axis(g, x.rank)
    if g.chance(0.5):
        return g.add("CumSum", x, np.int64(axis), exclusive=maybe(g, 1), reverse=maybe(g, 1))
    return g.choice(g.add_many("TopK", 2, x, k=[g.one_of(1, 2)], axis=axis, largest=maybe(g, 0, 0.3)))
