"""Resource variables. One that the model only reads is a constant; one that it writes is an input and an output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphport.errors import InputError
from graphport.graph import Array, Value
from graphport.ops import constant, placeholder
from graphport.ops.evaluation import evaluated
from graphport.readers.tflite.operator import Operator, builtin

#: Operators that run although nothing reads a result of theirs.
EFFECTS = frozenset({"ASSIGN_VARIABLE", "CALL_ONCE"})


@dataclass(frozen=True)
class Handle:
    name: str


@dataclass
class State:
    name: str
    initial: Array
    input: Value
    value: Value


class Variables:
    def __init__(self) -> None:
        self.is_initializing = False
        self._written: set[Handle] = set()
        self._values: dict[Handle, Value] = {}
        self._state: dict[Handle, State] = {}

    @property
    def state(self) -> list[State]:
        return list(self._state.values())

    def find_state(self, operators: Sequence[Any]) -> None:
        """Note the variables that the main graph writes."""
        handles = {
            each.outputs[0]: _handle(each) for each in operators if each.kind == "VAR_HANDLE" and each.outputs
        }
        targets = (index for each in operators if each.kind == "ASSIGN_VARIABLE" for index in each.inputs[:1])
        self._written = {handles[index] for index in targets if index in handles}

    def read(self, handle: Handle) -> Value:
        if handle not in self._values:
            raise InputError(
                f"the variable {handle.name!r} gets its value elsewhere, such as in another signature. "
                "Feed it by naming this tensor with --input"
            )
        return self._values[handle]

    def write(self, handle: Handle, value: Value, *, nested: bool) -> None:
        if self.is_initializing:
            if (initial := evaluated(value)) is None:
                raise InputError(f"the first value of the variable {handle.name!r} is not a constant")
            value = constant(initial, name=handle.name)
            if handle in self._written:
                value = placeholder(handle.name, initial.dtype, initial.shape)
                self._state[handle] = State(handle.name, initial, value, value)
        elif nested:
            raise InputError("a variable is written inside a loop or a branch. Pass it as a value instead")
        elif handle in self._state:
            self._state[handle].value = value
        self._values[handle] = value


def _handle(operator: Any) -> Handle:
    parts = (getattr(operator.options, word, None) for word in ("container", "sharedName"))
    return Handle("/".join(part.decode(errors="replace") for part in parts if part) or "variable")


@builtin("VAR_HANDLE", family="Variables")
def handle(operator: Operator) -> Handle:
    return _handle(operator.source)


@builtin("READ_VARIABLE", family="Variables")
def read(operator: Operator) -> Value:
    return operator.scope.importer.variables.read(operator.raw(0))


@builtin("ASSIGN_VARIABLE", family="Variables")
def assign(operator: Operator) -> list[Value]:
    importer = operator.scope.importer
    importer.variables.write(operator.raw(0), operator.raw(1), nested=importer.depth > 0)
    return []


@builtin("CALL_ONCE", family="Variables")
def initialize(operator: Operator) -> list[Value]:
    importer = operator.scope.importer
    importer.variables.is_initializing = True
    importer.call(operator.source.options.initSubgraphIndex, [])
    importer.variables.is_initializing = False
    return []
