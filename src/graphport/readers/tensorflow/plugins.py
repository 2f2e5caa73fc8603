"""The narrow view of a node that plug-ins get, which stays the same whatever the importer becomes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphport.graph import Value
from graphport.readers.tensorflow import registry
from graphport.readers.tensorflow.call import Call


class Node:
    """One node of a TensorFlow graph, with its inputs built."""

    def __init__(self, call: Call) -> None:
        self.name = call.node.name
        self.op = call.node.op
        self.inputs = call.inputs
        self._call = call

    def attribute(self, name: str, default: Any = inspect.Parameter.empty) -> Any:
        """A number, bool, str, dtype, shape or array, or a list of these. Without `default` it must be there."""
        return self._call.attribute(name, default)

    def warn(self, text: str) -> None:
        """Tell the user something about this node."""
        self._call.warn(text)


_B = TypeVar("_B", bound=Callable[[Node], Value | Sequence[Value]])


def operator(*names: str, outputs: Sequence[str] = ()) -> Callable[[_B], _B]:
    """Register the function that builds nodes of these operators. A later one replaces an earlier.

    An operator with several outputs gives their names as `outputs`, as its REGISTER_OP does.
    """

    def register(build: _B) -> _B:
        @registry.operator(*names, outputs=outputs)
        def handler(call: Call) -> Value | Sequence[Value]:
            results = build(Node(call))
            values = [results] if isinstance(results, Value) else results
            if not isinstance(values, list | tuple) or not all(isinstance(each, Value) for each in values):
                raise call.error("its plug-in must return values that `op`, `multi` or `constant` made")
            if len(values) > 1 and not outputs:
                raise call.error("its plug-in returns several values, so it must name them with outputs=")
            return results

        return build

    return register
