"""Taking things across the border of a subgraph, which only tensors can cross."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphport.errors import InputError
from graphport.graph import Value
from graphport.readers.tensorflow.call import Call, Item
from graphport.readers.tensorflow.control.lists import TensorList
from graphport.readers.tensorflow.variables import Variable

#: A body may be read a few times to find its shapes, so the time grows steeply with this depth.
DEEPEST_RETRACING = 8
_DEPTH = "retracing depth"


def as_tensor(item: Item) -> Value:
    if isinstance(item, TensorList):
        return item.tensor()
    if isinstance(item, Variable) and item.by_reference:
        return item.value
    if not isinstance(item, Value):
        raise InputError("which variable or resource comes out of it depends on the data. Freeze the graph")
    return item


def like(model: Item, tensor: Value) -> Item:
    """The reverse of `as_tensor`."""
    return model.holding(tensor) if isinstance(model, TensorList) else tensor


def fitted(item: Item, later: Item) -> Item:
    """`item`, or if it is a blank list, that list with items shaped as those of `later` are."""
    if isinstance(item, TensorList) and isinstance(later, TensorList) and later.items is not None:
        return item.shaped(later.items.shape[1:]) if item.is_blank else item
    return item


@contextmanager
def holding(variables: Sequence[Variable], values: Sequence[Value] | None = None) -> Iterator[None]:
    """Give variables these values for a while. What is written to them meanwhile is undone."""
    before = [variable.value for variable in variables]
    assign(variables, before if values is None else values)
    try:
        yield
    finally:
        assign(variables, before)


def assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


@contextmanager
def retracing(call: Call) -> Iterator[None]:
    """Count a level whose functions are read more than once, and refuse too many."""
    memory = call.importer.memory
    depth = memory.get(_DEPTH, 0)
    if depth >= DEEPEST_RETRACING:
        raise call.error(f"loops and branches that fill lists nest over {DEEPEST_RETRACING} deep, our limit")
    memory[_DEPTH] = depth + 1
    try:
        yield
    finally:
        memory[_DEPTH] = depth
