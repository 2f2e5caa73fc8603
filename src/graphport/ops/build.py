"""Building expressions: `op("Add", x, 1)` is a new node's output, with its facts inferred.

Readers, rules and plug-ins all build this way. Operators are always in their newest version (`axes` is
an input, Softmax has one axis); `versions` upgrades them on reading and downgrades them on writing.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from graphport.graph import Array, Facts, Node, NotKnown, Permutation, Shape, Size, Value, schemas
from graphport.graph.protos import code_of, type_name
from graphport.ops.shapes import infer

#: A list is a constant of int64, or of float32 if it holds a float. A bare number takes the type of the
#: first operand that is not boolean, if the operator allows that type in its place.
Operand: TypeAlias = Value | Array | np.generic | Sequence[int] | Sequence[float] | float | None


def op(kind: str, /, *inputs: Operand, **attributes: Any) -> Value:
    """The output of a new node. `kind` is `Conv`, or `some.domain.Name`. An attribute of `None` is left out."""
    return multi(kind, 1, *inputs, **attributes)[0]


def multi(kind: str, count: int, /, *inputs: Operand, **attributes: Any) -> tuple[Value, ...]:
    """The `count` outputs of a new node."""
    domain, _, op_type = kind.rpartition(".")
    return make_node(domain, op_type, _values(kind, inputs), _plain_attributes(attributes), count).outputs


def rebuild(node: Node, /, *inputs: Operand, **changes: Any) -> tuple[Value, ...]:
    """The outputs of a node like `node`, and of its name, with other inputs (if given) and attributes."""
    values = _values(node.kind, inputs) if inputs else node.inputs
    attributes = _plain_attributes({**node.attributes, **changes})
    new = make_node(node.domain, node.op_type, values, attributes, len(node.outputs))
    new.name, new.extras, new.origin = node.name, node.extras, node.origin
    return new.outputs


def replayed(run: Iterable[Node], x: Value) -> Value:
    """What a run of nodes makes of `x` in place of its first input. Their other inputs stay."""
    for node in run:
        (x,) = rebuild(node, x, *node.inputs[1:])
    return x


def make_node(
    domain: str, op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], count: int
) -> Node:
    node = Node(domain, op_type, inputs, attributes, count)
    for value, facts in zip(node.outputs, infer(node), strict=True):
        value.facts = facts
    return node


def constant(contents: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str | None = None) -> Value:
    """A stored constant. An array is neither copied nor written to, so it may be a view of a mapped file."""
    return Value(Facts.of(np.asarray(contents, dtype)), name)


def placeholder(name: str | None, dtype: npt.DTypeLike, shape: Sequence[Size] | None) -> Value:
    """An input for a graph."""
    return Value(Facts(np.dtype(dtype), None if shape is None else tuple(shape)), name)


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    return x if Permutation(permutation).is_identity else op("Transpose", x, perm=permutation)


def cast(x: Value, dtype: npt.DTypeLike) -> Value:
    wanted = np.dtype(dtype)
    return x if x.facts.dtype is not None and x.dtype == wanted else op("Cast", x, to=code_of(wanted))


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """`x` in another shape, by a Reshape with a constant target. Raises `NotKnown` if no constant says it."""
    if x.facts.shape == tuple(shape):
        return x
    target = reshape_target(x.facts.shape, tuple(shape))
    if target is None:
        raise NotKnown("shape", x)
    result = op("Reshape", x, target)
    result.facts = Facts(shape=tuple(shape)).refined(result.facts)
    return result


def reshape_target(source: Shape | None, shape: Shape, *, nonempty: bool = False) -> tuple[int, ...] | None:
    """A constant that makes Reshape turn `source` into `shape` at every size, if there is one.

    A 0 copies a size and a -1 takes what is left. The two together fail on an empty tensor, so they are
    mixed only if the caller knows it to be `nonempty`.
    """
    symbolic = [axis for axis, size in enumerate(shape) if not isinstance(size, int) or size == 0]
    copied = [axis for axis in symbolic if source and axis < len(source) and source[axis] == shape[axis]]
    target = [size if isinstance(size, int) else 0 if i in copied else -1 for i, size in enumerate(shape)]
    left = len(symbolic) - len(copied)
    if left == 0 or (left == 1 and -1 in target and (nonempty or not copied)):
        return tuple(target)
    return None


def _values(kind: str, operands: Sequence[Operand]) -> list[Value | None]:
    return [
        operand if operand is None or isinstance(operand, Value) else _literal(kind, operands, index)
        for index, operand in enumerate(operands)
    ]


def _literal(kind: str, operands: Sequence[Any], index: int) -> Value:
    literal = operands[index]
    if isinstance(literal, np.ndarray | np.generic | bool):
        return constant(literal)
    if not isinstance(literal, int | float):
        return constant(literal, np.float32 if any(isinstance(n, float) for n in literal) else np.int64)
    dtypes = (
        other.facts.dtype if isinstance(other, Value) else getattr(other, "dtype", None) for other in operands
    )
    dtype = next((dtype for dtype in dtypes if dtype is not None and dtype.kind != "b"), None)
    allowed = schemas.input_types(kind, schemas.NEWEST_OPSET)
    if dtype is None or (
        allowed and f"tensor({type_name(dtype)})" not in allowed[min(index, len(allowed) - 1)]
    ):
        return constant(literal, np.int64 if isinstance(literal, int) else np.float32)
    return constant(literal, dtype)


def _plain_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in attributes.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    if isinstance(value, np.generic):
        value = value.item()
    return int(value) if isinstance(value, bool) else value
