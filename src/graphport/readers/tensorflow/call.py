"""What a handler sees: one node, with its inputs already built."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphport.errors import InputError
from graphport.formats.tensorflow.graph import FunctionDef, FunctionName, NodeDef
from graphport.graph import Array, Value
from graphport.readers.faults import NodeError
from graphport.readers.tensorflow.variables import Variable

if TYPE_CHECKING:
    from graphport.readers.tensorflow.importer import Importer

#: What travels along an edge: a `Value`, a `Variable`, or an object that stands for a list or the like.
Item: TypeAlias = Any


class Call:
    """`items` are the node's inputs, whatever their kind. `wanted` are the output ports that are read."""

    def __init__(self, importer: Importer, node: NodeDef, items: Sequence[Item], wanted: set[int]) -> None:
        self.importer = importer
        self.node = node
        self.items = items
        self.wanted = wanted

    def input(self, index: int) -> Value:
        """An input that is a tensor."""
        item = self.items[index]
        if isinstance(item, Variable):
            return item.value
        if not isinstance(item, Value):
            raise self.error(f"it is not supported on a {type(item).__name__}, which input {index} is")
        return item

    @property
    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.items))]

    def constant(self, index: int) -> Array:
        """The contents of an input that must be known before the model runs."""
        return self.input(index).array

    def variable(self, index: int) -> Variable:
        """An input that is a variable's handle."""
        item = self.items[index]
        if not isinstance(item, Variable):
            raise self.error(f"input {index} is not a variable that we can follow. Freeze the graph")
        return item

    def attribute(self, name: str, default: Any = inspect.Parameter.empty) -> Any:
        """An attribute. Files may leave out one that has TensorFlow's default, so give that."""
        value = self.node.attributes.get(name, default)
        if value is inspect.Parameter.empty:
            raise self.error(f"it lacks the attribute {name!r}")
        return value

    def function(self, named: FunctionName | FunctionDef) -> FunctionDef:
        """The function that an attribute stands for."""
        return self.importer.library.function(named)

    def invoke(
        self, function: FunctionDef, arguments: Sequence[Item], wanted: Collection[int] | None = None
    ) -> list[Item]:
        """Build a function on these arguments. Results whose position is not `wanted` are `None`."""
        return self.importer.invoke(function, arguments, wanted)

    def uses(self, function: FunctionDef, wanted: Collection[int] | None = None) -> set[int]:
        """The positions of the arguments that these results, and the function's writes, need."""
        used = self.importer.plan(function, wanted)[1].used
        return {position for position, ref in enumerate(function.arguments) if ref in used}

    def state(self, function: FunctionDef) -> list[Variable]:
        """The variables that running the function may change."""
        return self.importer.variables.state if self.importer.library.summary(function).writes else []

    def warn(self, message: str) -> None:
        """Tell the user something about this node."""
        self.importer.warnings[f"Node {self.node.name!r} ({self.node.op}): {message}"] = None

    def error(self, message: str) -> InputError:
        """An error to raise, which names this node."""
        return NodeError(f"Cannot convert node {self.node.name!r} ({self.node.op}): {message.rstrip('.')}.")
