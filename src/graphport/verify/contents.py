"""Compute the small tensors that a graph makes of its sizes, such as the target of a Reshape."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from graphport.verify.onnx_edits import attribute
from graphport.verify.subject import Array

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": lambda a, b: a / b,  # the cast to an integer result truncates
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Range": np.arange,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
SAME_NUMBERS = frozenset("Cast CastLike Flatten Identity Reshape Squeeze Unsqueeze".split())


def computed(node: NodeProto, operands: Sequence[Any], kind: int, shape: tuple[int, ...]) -> Array | None:
    """A node's result, whose element type and shape are known. An operand that is left out is None."""
    with np.errstate(all="ignore"):
        numbers = _numbers(node, operands, shape)
        if numbers is None:
            return None
        return np.asarray(numbers).astype(helper.tensor_dtype_to_np_dtype(kind)).reshape(shape)


def _numbers(node: NodeProto, operands: Sequence[Any], shape: tuple[int, ...]) -> Any:
    operator = node.op_type
    if operator in FUNCTIONS:
        return FUNCTIONS[operator](*operands)
    if operator in SAME_NUMBERS:
        return operands[0]
    if operator == "Concat":
        return np.concatenate(operands, attribute(node, "axis", 0))
    if operator == "Gather":
        return np.take(operands[0], operands[1], attribute(node, "axis", 0))
    if operator == "Expand":
        return np.broadcast_to(operands[0], shape)
    if operator == "Transpose":
        return operands[0].transpose(attribute(node, "perm", None))
    if operator == "ConstantOfShape":
        return np.full(shape, numpy_helper.to_array(node.attribute[0].t).item() if node.attribute else 0)
    if operator == "ReduceProd" and operands[0].ndim == 1:
        return operands[0].prod()
    if operator == "Slice":
        cuts = dict(slices_of(node, operands, operands[0].ndim))
        return operands[0][tuple(cuts.get(axis, slice(None)) for axis in range(operands[0].ndim))]
    return None


def slices_of(node: NodeProto, operands: Sequence[Any], rank: int) -> list[tuple[int, slice]]:
    """The axes that a Slice cuts, each with its cut."""
    given = [*operands[1:], *[None] * 4]
    starts, ends, axes, steps = (
        attribute(node, name, None if array is None else array.tolist())
        for name, array in zip(("starts", "ends", "axes", "steps"), given, strict=False)
    )
    rows = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return [(axis % rank, slice(start, end, step)) for axis, start, end, step in rows]
