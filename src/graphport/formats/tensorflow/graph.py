"""A TensorFlow graph in plain Python: nodes that name their inputs, and functions made of such nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

ARGUMENT = "_Arg"
"""The operator of the nodes that stand for a function's arguments."""


class Ref(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> Ref:
        """Read `node` or `node:port`."""
        node, colon, port = text.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() and len(port) < 10 else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node


class FunctionName(NamedTuple):
    """An attribute that names a function of the library."""

    name: str
    attributes: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class NodeDef:
    """One operation. `controls` name the nodes that must run first and pass no data.

    An attribute is an int, float, bool, str, array or FunctionName; a NumPy dtype (`object` for strings),
    or the name of a type that NumPy lacks ("resource", "variant"); a shape, which is a tuple with None for
    an unknown size, or None for an unknown rank; or a list of these. One at its default may be missing.
    """

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    controls: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class FunctionDef:
    """Nodes with named arguments and results. A whole graph, once its inputs and outputs are chosen, is one too.

    `arguments` are the tensors that the caller supplies; whatever makes them in `nodes` is not run.
    `effects` name the nodes that must run although no result needs them.
    """

    name: str
    nodes: Mapping[str, NodeDef]
    arguments: tuple[Ref, ...]
    results: tuple[Ref, ...]
    effects: tuple[str, ...] = ()
