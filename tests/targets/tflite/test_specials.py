"""For what reason a tensor may hold each class of floats. Only what a row names is checked."""

import numpy as np
import pytest

from graphport.graph import Graph
from graphport.graph.traversal import upstream
from graphport.ops import cast, constant, op, placeholder
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.floats import (
    HIGH,
    HUGE_POSITIVE,
    LARGEST,
    LOW,
    NAN,
    NEGATIVE,
    POSITIVE,
    ZERO,
    Reason,
)
from graphport.targets.tflite.lowering.specials import Specials

STATED, POLE, SPREAD, FED, OVERFLOW, NEVER = Reason
X, Z = (placeholder(name, np.float32, (1, 2, 2, 1)) for name in "xz")
OPEN = op("Reshape", X, placeholder("target", np.int64, (1,)))
FLAG, SIGNED = placeholder("flag", bool, (2,)), placeholder("signed", np.int32, (2,))
EMPTY = placeholder("empty", np.float32, (0,))
INPUTS = [X, Z, EMPTY, FLAG, SIGNED]
UNIT = op("Sigmoid", X)
ABOVE_ONE = op("Add", op("Abs", X), 1)
PADS = [0, 1, 0, 0, 0, 0, 0, 0]


def number(value):
    return constant(value, np.float32)


def weights(odd):
    return number(np.append(np.ones(70_000), odd))


def choice(condition, a=-np.inf, b=np.inf):
    return op("Where", condition, number(a), number(b))


def pooled(x, name="MAX_POOL_2D"):
    return builtin(name, x, padding="VALID", stride_h=1, stride_w=1, filter_height=2, filter_width=2)


ROWS = [
    (weights(-np.inf), {LOW: STATED}),
    (weights(np.inf), {HIGH: STATED}),
    (weights(np.nan), {NAN: STATED}),
    (op("Neg", number([np.nan, 1])), {NAN: STATED}),
    (op("Abs", choice(FLAG, np.nan, 1)), {NAN: STATED}),
    (op("Clip", X, 1, 2), {ZERO: NEVER, HUGE_POSITIVE: NEVER}),
    (op("ConstantOfShape", placeholder("sizes", np.int64, (1,)), value=np.float32([np.inf])), {HIGH: STATED}),
    (op("Abs", ABOVE_ONE), {NAN: FED, ZERO: OVERFLOW, NEGATIVE: NEVER}),
    (op("Log", op("Tanh", X)), {NAN: SPREAD, LOW: POLE}),
    (op("Mul", UNIT, 2), {HIGH: OVERFLOW, LOW: NEVER}),
    (op("Neg", UNIT), {LOW: NEVER}),
    (op("Exp", choice(FLAG, LARGEST, 1)), {HIGH: OVERFLOW}),
    (op("Add", choice(FLAG, LARGEST, 1), 5), {HIGH: OVERFLOW}),
    (op("Div", choice(FLAG, LARGEST, 1), ABOVE_ONE), {HIGH: OVERFLOW}),
    (op("Div", choice(FLAG, LARGEST, 1), 0.5), {HIGH: STATED}),
    (op("Mul", X, X), {NEGATIVE: NEVER}),
    (op("Add", X, X), {NEGATIVE: STATED}),
    (op("Pow", X, 2.0), {NEGATIVE: NEVER}),
    (op("Mul", X, 0.001), {ZERO: STATED}),
    (op("Div", X, op("Mul", X, Z)), {HIGH: POLE}),
    (op("MatMul", UNIT, weights(np.inf).array[-1:, None]), {HIGH: OVERFLOW}),
    (cast(SIGNED, np.float32), {NEGATIVE: STATED, ZERO: STATED, HIGH: NEVER}),
    (cast(FLAG, np.float32), {NEGATIVE: NEVER, ZERO: STATED}),
    (cast(op("Shape", OPEN), np.float32), {ZERO: NEVER}),
    (cast(choice(FLAG), np.float16), {LOW: STATED}),
    (cast(choice(FLAG), np.int32), {LOW: NEVER}),
    (SIGNED, {NEGATIVE: STATED, HIGH: NEVER}),
    (op("ConstantOfShape", op("Shape", OPEN), value=np.float32([-np.inf])), {LOW: STATED, ZERO: NEVER}),
    (op("Transpose", ABOVE_ONE), {ZERO: OVERFLOW}),
    (op("Pad", ABOVE_ONE, PADS), {ZERO: STATED}),
    (op("Pad", ABOVE_ONE, PADS, number(1)), {ZERO: OVERFLOW}),
    (pooled(op("Pad", UNIT, PADS, number(-np.inf))), {LOW: NEVER}),
    (pooled(op("Pad", UNIT, PADS, number(np.inf))), {HIGH: STATED}),
    (pooled(op("Pad", UNIT, PADS, number(-np.inf)), "AVERAGE_POOL_2D"), {LOW: STATED}),
    (op("ReduceMax", op("Tanh", EMPTY)), {LOW: FED}),
    (op("ReduceProd", UNIT), {HIGH: OVERFLOW}),
    (op("Elu", UNIT), {HIGH: NEVER, POSITIVE: STATED}),
    (choice(op("Equal", X, X)), {LOW: STATED, HIGH: FED}),
    (choice(op("Less", X, X)), {LOW: NEVER, HIGH: STATED}),
    (choice(op("Equal", X, np.inf)), {LOW: FED, HIGH: STATED}),
    (choice(op("And", FLAG, op("Equal", X, np.inf))), {LOW: FED}),
    (choice(op("Equal", SIGNED, SIGNED)), {HIGH: STATED}),
    (op("Where", constant([True, True]), UNIT, number(np.inf)), {HIGH: NEVER}),
    (op("Where", op("Not", FLAG), ABOVE_ONE, X), {ZERO: STATED}),
    (op("Where", op("Equal", Z, 0), ABOVE_ONE, X), {ZERO: STATED}),
    (op("Where", op("Equal", X, 0), ABOVE_ONE, X), {ZERO: OVERFLOW}),
]


@pytest.mark.parametrize("row", range(len(ROWS)))
def test_reasons(row):
    y, expected = ROWS[row]
    holds = Specials(Graph(INPUTS, []), upstream([y]))[y]
    assert {each: holds[each] for each in expected} == expected
