"""NumPy statements of the operators whose result is the same to the bit on every runtime.

They compute small constants during inference and fold large ones without starting a runtime. Moving a
tensor gives a view where it can, so folding a Transpose of mapped weights copies nothing.
A kernel gets the node, the static shapes of its outputs and its inputs' contents. It raises
`ValueError` where runtimes could disagree.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphport.graph import Array, Node, protos
from graphport.ops import parameters, traits

Shapes = Sequence[tuple[int, ...]]
Kernel = Callable[[Node, Shapes, Sequence[Array]], Any]


def _slice(node: Node, _: Shapes, arrays: Sequence[Array]) -> Array:
    index = [slice(None)] * arrays[0].ndim
    for axis, cut in parameters.cuts(node).items():
        taken = parameters.indices_of(cut, arrays[0].shape[axis])
        index[axis] = (
            slice(taken.start, None if taken.stop < 0 else taken.stop, taken.step) if taken else slice(0)
        )
    return arrays[0][tuple(index)]


def _split(node: Node, shapes: Shapes, arrays: Sequence[Array]) -> list[Array]:
    axis = node.attr("axis")
    return np.split(arrays[0], np.cumsum([shape[axis] for shape in shapes[:-1]], dtype=int), axis)


def _fill(node: Node, shapes: Shapes, _: Sequence[Array]) -> Array:
    return np.broadcast_to(node.attr("value", np.zeros(1, np.float32)).reshape(()), shapes[0])


#: They only move the elements of their first input (of all, for Concat), so these may be symbolic sizes.
MOVING: dict[str, Kernel] = {
    **dict.fromkeys((*traits.RESHAPES, "Identity"), lambda _, shapes, a: a[0].reshape(shapes[0])),
    "Concat": lambda node, _, a: np.concatenate(a, node.attr("axis")),
    "Expand": lambda _, shapes, a: np.broadcast_to(a[0], shapes[0]),
    "Gather": lambda node, _, a: np.take(a[0], node.input(1).array, node.attr("axis")),
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda node, _, a: np.tile(a[0], node.input(1).ints),
    "Transpose": lambda node, _, a: a[0].transpose(parameters.permutation(node)),
}


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ValueError("integer division by zero")
    return (a - np.fmod(a, b)) // b


def _modulo(node: Node, _: Shapes, arrays: Sequence[Array]) -> Any:
    if arrays[0].dtype.kind != "f" and not arrays[1].all():
        raise ValueError("integer division by zero")
    return np.fmod(*arrays) if node.attr("fmod") else np.mod(*arrays)


def _cast(node: Node, _: Shapes, arrays: Sequence[Array]) -> Array:
    source, dtype = arrays[0], protos.dtype_of(node.attr("to"))
    if not is_ordinary(dtype):
        raise ValueError("not a type of NumPy's own")
    if source.dtype.kind == "f" and dtype.kind in "iu":
        limits, whole = np.iinfo(dtype), np.trunc(source.astype(np.float64))
        if not ((whole >= limits.min) & (whole < limits.max + 1)).all():
            raise ValueError("the result is undefined")
    return source.astype(dtype)


def _range(_: Node, __: Shapes, arrays: Sequence[Array]) -> Array:
    if any((array % 1).any() for array in arrays):
        raise ValueError("runtimes round fractional steps differently")
    return np.arange(*(int(array.item()) for array in arrays)).astype(arrays[0].dtype)


def _integer_reduction(function: Callable[..., Any]) -> Kernel:
    def kernel(node: Node, shapes: Shapes, arrays: Sequence[Array]) -> Array:
        if arrays[0].dtype.kind not in "iu":
            raise ValueError("the order of summation matters")
        return np.asarray(function(arrays[0], parameters.reduced_axes(node)), arrays[0].dtype).reshape(
            shapes[0]
        )

    return kernel


def _elementwise(function: Callable[..., Any]) -> Kernel:
    return lambda _, __, arrays: function(*arrays)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}

#: They take only NumPy's own element types.
COMPUTING: dict[str, Kernel] = {
    **{kind: _elementwise(function) for kind, function in _FUNCTIONS.items()},
    "Cast": _cast,
    "ConstantOfShape": _fill,
    "Mod": _modulo,
    "Range": _range,
    "ReduceMax": _integer_reduction(np.max),
    "ReduceMin": _integer_reduction(np.min),
    "ReduceProd": _integer_reduction(np.prod),
    "ReduceSum": _integer_reduction(np.sum),
}


def is_ordinary(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of NumPy's own numeric or boolean types."""
    return dtype.kind in "biuf" and dtype.type.__module__ == "numpy"


def run_kernel(node: Node, shapes: Shapes, arrays: Sequence[Array]) -> list[Array] | None:
    """The node's outputs, or `None` if no kernel vouches for them."""
    kernel = MOVING.get(node.kind)
    if kernel is None and all(is_ordinary(array.dtype) for array in arrays):
        kernel = COMPUTING.get(node.kind)
    if kernel is None:
        return None
    try:
        with np.errstate(all="ignore"):
            found = kernel(node, shapes, arrays)
    except (ValueError, LookupError, TypeError, ArithmeticError):
        return None
    dtype = arrays[0].dtype if node.kind in MOVING else None
    results = [np.asarray(array, dtype) for array in (found if isinstance(found, list) else [found])]
    return results if [array.shape for array in results] == list(shapes) else None
