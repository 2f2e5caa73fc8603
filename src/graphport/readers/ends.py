"""Choosing a model's inputs and outputs: what `--input`, `--const` and `--output` do, for any format."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphport.errors import InputError, suggest
from graphport.graph import Array, Facts, Graph, Model, Shape, Value, sizes
from graphport.graph.traversal import upstream
from graphport.ops import constant
from graphport.ops.control import retraced
from graphport.options import Options, RequestedShape


def shape_of(requested: RequestedShape) -> Shape:
    return tuple(sizes.named(size) if isinstance(size, str) else size for size in requested)


def pinned_array(name: str, contents: object, facts: Facts) -> Array:
    """The tensor that `--const name=contents` stands for. One number fills a tensor of known shape."""
    given = np.asarray(contents)
    shape = facts.shape if facts.shape is not None else given.shape
    try:
        array = given.astype(given.dtype if facts.dtype is None else facts.dtype)
        if array.dtype.kind in "biu" and not np.array_equal(array, given):
            raise ValueError
    except (ValueError, OverflowError):
        raise InputError(f"--const {name}: {contents!r} is not a value of type {facts.dtype}.") from None
    target = [size if isinstance(size, int) else -1 for size in shape]
    try:
        if array.ndim == len(target) and all(n in (-1, m) for n, m in zip(target, array.shape, strict=True)):
            return array
        return (
            np.broadcast_to(array.reshape(()), target)
            if array.size == 1 and -1 not in target
            else array.reshape(target)
        )
    except ValueError:
        message = f"--const {name}: {array.size} value(s) do not fill its shape {list(shape)}. Set that with --input."
        raise InputError(message) from None


def choose_ends(model: Model, named: Mapping[str, Value], options: Options) -> Model:
    """The part of the model that `options` ask for. `named` has the main graph's values by their names.

    It takes `model` apart, so use only the result.
    """
    if not (options.inputs or options.outputs or options.consts):
        return model
    named = {**named, **dict(zip(model.output_names, model.graph.outputs, strict=True))}

    def find(flag: str, name: str) -> Value:
        if name not in named:
            raise InputError(f"{flag} {name}: the model has no tensor of this name.{suggest(name, named)}")
        return named[name]

    fed = {name: _new_input(name, find("--input", name), shape) for name, shape in options.inputs.items()}
    for name, contents in options.consts.items():
        fed[name] = constant(
            pinned_array(name, contents, fed.get(name, find("--const", name)).facts), name=name
        )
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


def _new_input(name: str, old: Value, requested: RequestedShape | None) -> Value:
    if old.facts.dtype is None and old.facts.container is None:
        raise InputError(
            f"--input {name}: the type of this tensor is not known, so the graph cannot be cut there."
        )
    facts = old.facts.without_contents()
    if requested is not None:
        if facts.shape is not None and len(facts.shape) != len(requested):
            raise InputError(
                f"--input {name}: the tensor has {old.rank} axes, but {len(requested)} sizes were given."
            )
        facts = facts._replace(shape=shape_of(requested))
    elif facts.shape is None and old.node is not None and facts.container is None:
        raise InputError(
            f"--input {name}: the shape of this tensor is not known. Give it, as in {name}=1,3,224,224."
        )
    value = Value(facts, name)
    value.notes = old.notes
    return value
