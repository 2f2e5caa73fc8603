"""Operators that make a tensor from sizes alone: filled, counting or random."""

import numpy as np

from graphport.graph import Facts, Node
from graphport.ops import cast, constant, op
from graphport.ops.lengths import scalar
from graphport.ops.matching import scalar_of
from graphport.rewrite import Decline, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import int32, positions_along
from graphport.targets.tflite.lowering.lowerings import lowering, selection
from graphport.targets.tflite.lowering.signs import is_nonnegative


@selection("ConstantOfShape")
def select_fill(node: Node) -> Outcome:
    """FILL"""
    return builtin(
        "FILL", int32(node.input(0)), constant(node.attr("value", np.zeros(1, np.float32)).reshape(()))
    )


@selection("Range")
def select_range(node: Node) -> Outcome:
    """RANGE"""
    start, limit, step = map(scalar, node.given)
    if not (scalar_of(start) == 0 and is_nonnegative(limit) and is_nonnegative(step)):
        # RANGE fails where the standard operator gives an empty vector
        rising, falling = op("Max", limit, start), op("Min", limit, start)
        if (known := scalar_of(step)) is None:
            limit = op("Where", op("Greater", step, 0), rising, falling)
        else:
            limit = rising if known > 0 else falling
    return builtin("RANGE", start, limit, step)


@lowering("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def lower_random(node: Node) -> Outcome:
    """RANDOM_STANDARD_NORMAL or RANDOM_UNIFORM, with LiteRT's own generator"""
    y = node.output
    if y.dtype.kind != "f":
        return Decline("it draws no floats")
    shape = int32(op("Shape", node.input(0))) if node.inputs else node.attr("shape")
    if "Normal" in node.kind:
        name, scale, offset = "RANDOM_STANDARD_NORMAL", node.attr("scale"), node.attr("mean")
    else:
        name, scale, offset = "RANDOM_UNIFORM", node.attr("high") - node.attr("low"), node.attr("low")
    seed = node.attr("seed")  # two zeros ask for a new seed in each run
    seeds = {} if seed is None else {"seed": int(np.float32(seed).view(np.int32)), "seed2": 1}
    draws = builtin(name, shape, facts=Facts(np.dtype(np.float32), y.facts.shape), **seeds)
    draws = draws if scale == 1 else op("Mul", draws, scale)
    return cast(op("Add", draws, offset) if offset else draws, y.dtype)


@lowering("EyeLike", exact=True)
def lower_eye_like(node: Node) -> Outcome:
    """EQUAL of the rows' and the columns' numbers"""
    rows, columns = (positions_along(node.input(0), axis) for axis in (0, 1))
    return cast(op("Equal", op("Add", rows, node.attr("k")), columns), node.output.dtype)
