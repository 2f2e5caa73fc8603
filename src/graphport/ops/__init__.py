"""What is known about each operator, and the functions that build expressions from operators."""

from graphport.ops.build import (
    Operand,
    cast,
    constant,
    multi,
    op,
    placeholder,
    rebuild,
    replayed,
    reshape,
    transpose,
)
from graphport.ops.control import branch, inline, loop, subgraph

__all__ = [
    "Operand",
    "branch",
    "cast",
    "constant",
    "inline",
    "loop",
    "multi",
    "op",
    "placeholder",
    "rebuild",
    "replayed",
    "reshape",
    "subgraph",
    "transpose",
]
