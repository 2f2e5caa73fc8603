"""Building builtins.

Only the channels-last layers infer their own facts, because the optimizer works on them. Any other builtin
is made late, and has the facts that it is given or those of the value that it replaces.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from graphport.graph import Facts, Node, Value
from graphport.ops.build import constant, make_node
from graphport.targets.tflite.builtins.table import DOMAIN

#: Anything but a value is a constant of int32, the type of every size and axis in TFLite.
BuiltinOperand: TypeAlias = Value | int | Sequence[int] | Sequence[Sequence[int]] | None


def kinds(*names: str) -> tuple[str, ...]:
    return tuple(f"{DOMAIN}.{name}" for name in names)


def builtin(name: str, /, *operands: BuiltinOperand, facts: Facts | None = None, **options: Any) -> Value:
    return builtins(name, [facts or Facts()], *operands, **options)[0]


def builtins(
    name: str, results: Sequence[Facts], /, *operands: BuiltinOperand, **options: Any
) -> tuple[Value, ...]:
    """The outputs of a new builtin, one for each of `results`. An option of `None` is left out."""
    inputs = [v if v is None or isinstance(v, Value) else _numbers(v) for v in operands]
    given = {key: value for key, value in options.items() if value is not None}
    node = make_node(DOMAIN, name, inputs, given, len(results))
    for value, facts in zip(node.outputs, results, strict=True):
        value.facts = value.facts.refined(facts)
    return node.outputs


def _numbers(operand: npt.ArrayLike) -> Value:
    """A size beyond 32 bits saturates, and the model is then refused for the tensor that has it."""
    limits = np.iinfo(np.int32)
    return constant(np.clip(np.asarray(operand, np.int64), limits.min, limits.max), np.int32)


def rebuild_builtin(
    node: Node, inputs: Sequence[Value | None] = (), dtype: npt.DTypeLike | None = None, **changes: Any
) -> tuple[Value, ...]:
    """A builtin with the name and the shapes of `node`, but with other inputs, type or options."""
    results = [Facts(np.dtype(dtype or value.dtype), value.facts.shape) for value in node.outputs]
    outputs = builtins(node.op_type, results, *(inputs or node.inputs), **{**node.attributes, **changes})
    new = outputs[0].node
    assert new is not None
    new.name, new.origin = node.name, node.origin
    return outputs
