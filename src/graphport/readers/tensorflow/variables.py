"""Variables: where their values are stored, and what they hold at each point of the import.

A variable that is only read is a constant. One that is written is state: an input of the converted model,
whose last value is an output. Which are written shows only by importing, so a first pass notes the writes
and, if there were any, the next one starts with that knowledge.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property

from graphport.errors import InputError
from graphport.formats.tensorflow.graph import NodeDef
from graphport.graph import Array, Value
from graphport.ops import constant, placeholder
from graphport.readers.interface import open_shape

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")


class Variable:
    """A variable's handle. `value` is what it holds now."""

    def __init__(self, node: NodeDef, stored: Callable[[NodeDef], Array], *, is_state: bool) -> None:
        self.node = node
        self.name = node.name
        self.by_reference = node.op != "VarHandleOp"
        self.is_state = is_state
        self.written = False
        self._stored = stored
        self._current: Value | None = None

    @cached_property
    def initial(self) -> Value:
        """What it holds before the graph runs."""
        if not self.is_state:
            return constant(self._stored(self.node), name=self.name)
        dtype, shape = self.node.attributes.get("dtype", ""), self.node.attributes.get("shape")
        if isinstance(dtype, str) or not isinstance(shape, tuple):
            raise InputError(f"The variable {self.name!r} is written, so it needs a numeric type and a rank.")
        return placeholder(self.name, dtype, open_shape(self.name, shape))

    @property
    def value(self) -> Value:
        return self._current or self.initial

    @value.setter
    def value(self, value: Value) -> None:
        self._current = value

    def assign(self, value: Value) -> Variable:
        """What an operator does to write it."""
        self.written = True
        if self.is_state:
            self.value = value
        return self


class Variables:
    """The variables of one pass. `state` are those that an earlier pass saw written."""

    def __init__(self, stored: Callable[[NodeDef], Array], state: Collection[NodeDef] = ()) -> None:
        self._stored = stored
        self.state = [Variable(node, stored, is_state=True) for node in state]
        self._by_name = {variable.name: variable for variable in self.state}

    def of(self, node: NodeDef) -> Variable:
        if node.name not in self._by_name:
            self._by_name[node.name] = Variable(node, self._stored, is_state=False)
        return self._by_name[node.name]

    @property
    def discovered(self) -> list[NodeDef]:
        """Those that this pass wrote and did not know to be state."""
        return [each.node for each in self._by_name.values() if each.written and not each.is_state]
