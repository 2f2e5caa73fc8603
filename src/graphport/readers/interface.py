"""Choosing a model's inputs and outputs: what `--input`, `--const` and `--output` do, for any format."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphport.errors import InputError, suggest
from graphport.graph import Array, DType, Facts, Graph, Model, Shape, Size, Value, sizes
from graphport.graph.traversal import upstream
from graphport.ops import constant
from graphport.ops.control import retraced
from graphport.options import ReadOptions, RequestedShape

DEFAULT_SIGNATURE = "serving_default"


def check_signature(key: str | None, keys: Collection[str]) -> None:
    if key is not None and key not in keys:
        advice = suggest(key, keys) or " It has none, so leave the flag out."
        raise InputError(f"--signature {key}: the model has no such signature.{advice}")


def no_such_tensor(flag: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"{flag} {name}: the model has no tensor of this name.{suggest(name, known)}")


def next_name(state: str) -> str:
    """The name of the output that gives the new value of an input."""
    return f"{state}/next"


def state_warning(state: Mapping[str, str]) -> str:
    """`state` has the output that holds the next value of an input, by the input's name."""
    pairs = ", ".join(f"{new!r} as {old!r}" for old, new in state.items())
    return (
        "The model keeps state between calls, which became further inputs and outputs. "
        f"To carry it on, feed back {pairs}."
    )


def open_shape(name: str, declared: Iterable[int | None]) -> Shape:
    """The shape of an input, with a name of its own for each size that the file leaves open."""
    return tuple(sizes.named(f"{name}_{axis}") if n is None else n for axis, n in enumerate(declared))


class WhereOpen(tuple[int | str, ...]):
    """A requested shape that leaves the sizes which the file fixes as they are."""

    __slots__ = ()


def requested_shape(
    name: str, requested: RequestedShape, declared: Sequence[Size | None] | None = None
) -> Shape:
    """The shape that `--input` gives to a tensor, which must be of the `declared` rank if that is known."""
    if declared is not None and len(declared) != len(requested):
        raise InputError(
            f"--input {name}: the tensor has {len(declared)} axes, but {len(requested)} sizes were given."
        )
    if declared is not None and isinstance(requested, WhereOpen):
        pairs = zip(declared, requested, strict=True)
        requested = tuple(old if isinstance(old, int) else new for old, new in pairs)
    return tuple(sizes.named(size) if isinstance(size, str) else size for size in requested)


def pinned(name: str, contents: object, facts: Facts) -> Value:
    """The constant that `--const name=contents` stands for. One number fills a tensor of known shape."""
    given = np.asarray(contents)
    try:
        array = _converted(given, given.dtype if facts.dtype is None else facts.dtype)
    except (ValueError, OverflowError):
        raise InputError(f"--const {name}: {contents!r} is not a value of type {facts.dtype}.") from None
    shape = given.shape if facts.shape is None else facts.shape
    try:
        return constant(_fitted(array, [size if isinstance(size, int) else -1 for size in shape]), name=name)
    except ValueError:
        raise InputError(
            f"--const {name}: {array.size} value(s) do not fill its shape {list(shape)}. Set that with --input."
        ) from None


def _converted(given: Array, dtype: DType) -> Array:
    array = given.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(array, given):
        raise ValueError("the type cannot hold the value")
    return array


def _fitted(array: Array, target: list[int]) -> Array:
    if array.ndim == len(target) and all(n in (-1, m) for n, m in zip(target, array.shape, strict=True)):
        return array
    if array.size == 1 and -1 not in target:
        return np.broadcast_to(array.reshape(()), target)
    return array.reshape(target)


def choose_interface(model: Model, named: Mapping[str, Value], options: ReadOptions) -> Model:
    """The part of the model that `options` ask for. `named` has the main graph's values by their names.

    It takes `model` apart, so use only the result.
    """
    if not (options.inputs or options.outputs or options.consts):
        return model
    named = {**named, **dict(zip(model.output_names, model.graph.outputs, strict=True))}

    def find(flag: str, name: str) -> Value:
        if name not in named:
            raise no_such_tensor(flag, name, (known for known, value in named.items() if not value.is_stored))
        return named[name]

    fed = {name: _new_input(name, find("--input", name), shape) for name, shape in options.inputs.items()}
    for name, contents in options.consts.items():
        fed[name] = pinned(name, contents, fed.get(name, find("--const", name)).facts)
    substitutes = {named[name]: value for name, value in fed.items()}
    reshaped = [name for name, shape in options.inputs.items() if shape is not None]
    names = tuple(dict.fromkeys(options.outputs)) or model.output_names
    cuts = [value for value in substitutes if value not in model.graph.inputs]

    wanted = [find("--output", name) for name in names]
    whole = Graph([*model.graph.inputs, *cuts], wanted)
    whole.name = model.graph.name
    for node in upstream(wanted):
        if node.graph is model.graph:
            node.graph = whole
    result = retraced(replace(model, graph=whole, output_names=names), substitutes, same_shapes=not reshaped)
    if cuts or options.outputs:
        read = {*result.graph.outputs, *(value for node in result.nodes() for value in node.operands())}
        result.graph.inputs = tuple(v for v in result.graph.inputs if v in read or v.name in options.inputs)
    stale = {*reshaped, *options.consts, *(names if reshaped else ())}
    result.declared = {name: info for name, info in result.declared.items() if name not in stale}
    kept = {value.name for value in result.graph.inputs}
    result.defaults = {
        name: array for name, array in result.defaults.items() if name in kept and name not in stale
    }
    return result


def build_model(inputs: Sequence[Value], outputs: Mapping[str, Value], options: ReadOptions) -> Model:
    """The model that computes these outputs, cut and pinned as `options` ask. Any named value can be a cut."""
    values = [*inputs, *(value for node in upstream(list(outputs.values())) for value in node.outputs)]
    model = Model(Graph(inputs, list(outputs.values())), tuple(outputs))
    return choose_interface(model, {value.name: value for value in values if value.name}, options)


def _new_input(name: str, old: Value, requested: RequestedShape | None) -> Value:
    if old.facts.dtype is None and old.facts.container is None:
        raise InputError(
            f"--input {name}: the type of this tensor is not known, so the graph cannot be cut there."
        )
    facts = old.facts.without_contents()
    if requested is not None:
        facts = facts._replace(shape=requested_shape(name, requested, facts.shape))
    elif facts.shape is None and old.node is not None and facts.container is None:
        raise InputError(
            f"--input {name}: the shape of this tensor is not known. Give it, as in {name}=1,3,224,224."
        )
    value = Value(facts, name)
    value.notes = old.notes
    return value
