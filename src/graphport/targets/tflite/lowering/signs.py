"""Proofs that a tensor holds no negative number, by a short look upstream."""

import numpy as np

from graphport.graph import Node, Value, sizes
from graphport.graph.nodes import NONNEGATIVE
from graphport.ops.traits import RESHAPES, kinds

#: Past this many nodes the answer is no.
MAX_LOOK = 48
NONZERO = "tflite_nonzero"

# Each by its standard name and as a builtin, since what lies upstream may be lowered already.
_ALWAYS = kinds("""
    Abs ArgMax ArgMin Exp HardSigmoid NonZero Relu Shape Sigmoid Size Softmax Softplus
    ABS ARG_MAX ARG_MIN SHAPE WHERE""")
#: They are not negative if their first input is not.
_AS_THE_FIRST = (
    RESHAPES
    | kinds("""
    Expand Gather GatherND Identity Slice Split Tile Transpose
    AVERAGE_POOL_2D BROADCAST_TO EXPAND_DIMS GATHER MAX_POOL_2D RESHAPE SLICE SQUEEZE STRIDED_SLICE TRANSPOSE""")
)
_AS_ALL = kinds("Add Concat Div Min Mul Sum ADD CONCATENATION DIV MINIMUM MUL")


def nonnegative(x: Value) -> Value:
    """Mark a value that its maker knows not to be negative."""
    x.notes = {**x.notes, NONNEGATIVE: "yes"}
    return x


def nonzero(x: Value) -> Value:
    """Mark a divisor that its maker knows not to be zero wherever the quotient is used."""
    x.notes = {**x.notes, NONZERO: "yes"}
    return x


def is_nonnegative(x: Value) -> bool:
    pending = [x]
    for _ in range(MAX_LOOK):
        if not pending:
            return True
        needed = _conditions(pending.pop())
        if needed is None:
            return False
        pending += needed
    return False


def _conditions(x: Value) -> list[Value] | None:
    """The values that must not be negative for `x` not to be."""
    if x.constant is not None:
        return [] if (x.array >= 0).all() else None
    if x.facts.sizes is not None and all(map(sizes.is_nonnegative, x.elements)):
        return []
    if x.notes.get(NONNEGATIVE) or (x.facts.dtype is not None and x.dtype.kind in "bu"):
        return []
    return _conditions_of(x.node, x.index) if x.node else None


def _conditions_of(node: Node, output: int) -> list[Value] | None:
    if node.op_type in _ALWAYS or (node.op_type in ("TopK", "TOPK_V2") and output == 1):
        return []
    if node.op_type in _AS_THE_FIRST:
        return [node.input(0)]
    if node.op_type in _AS_ALL:
        return node.given
    if node.op_type in ("Cast", "CAST") and node.output.dtype.itemsize >= 4:
        return [node.input(0)]
    if node.op_type in ("Range", "RANGE"):
        return [node.input(0), node.input(2)]
    if node.op_type == "Clip" and node.optional(1):
        return node.given[1:]
    if node.op_type == "DequantizeLinear" and node.input(0).dtype.kind in "iu":
        zero = node.optional(2)
        zeros = np.zeros(1) if zero is None else zero.constant
        if zeros is not None and (zeros == np.iinfo(node.input(0).dtype).min).all():
            return [node.input(1)]
    return None
