"""Taking things across the border of a subgraph, which only tensors can cross."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphport.errors import InputError
from graphport.graph import Value
from graphport.readers.tensorflow.call import Call, Item
from graphport.readers.tensorflow.control.lists import TensorList
from graphport.readers.tensorflow.variables import Variable

#: Protocol buffers parse messages 100 deep, and a subgraph takes three levels.
DEEPEST_NESTING = 30
#: A loop's body may be read a few times to find its shapes, so the time grows steeply with this depth.
DEEPEST_LOOPS = 8
_NESTING = "control flow depth"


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
def nested(call: Call, levels: int = 1, *, is_reread: bool) -> Iterator[None]:
    """Count the subgraphs that are open, and those among them that are read more than once."""
    memory = call.importer.memory
    depth, reread = before = memory.get(_NESTING, (0, 0))
    if depth + levels > DEEPEST_NESTING or reread + is_reread > DEEPEST_LOOPS:
        raise call.error(
            f"control flow nests too deep. The limits are {DEEPEST_NESTING} levels, and {DEEPEST_LOOPS} of loops "
            "and of branches that fill a list. Move some of it out of the model"
        )
    memory[_NESTING] = depth + levels, reread + is_reread
    try:
        yield
    finally:
        memory[_NESTING] = before
