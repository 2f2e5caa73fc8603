"""Other names for a model's inputs and outputs, as `--rename` asks."""

import copy
from collections.abc import Mapping
from typing import TypeVar

from graphport.errors import InputError, suggest
from graphport.graph.model import Model

T = TypeVar("T")


def check_new_names(model: Model, new_names: Mapping[str, str]) -> None:
    """All change at once, so two names may be swapped."""
    names = dict.fromkeys([*(value.name or "" for value in model.graph.inputs), *model.output_names])
    for old in new_names:
        if old not in names:
            raise InputError(f"--rename {old}: the model has no such input or output.{suggest(old, names)}")
    owners: dict[str, str] = {}
    for old in names:
        new = new_names.get(old, old)
        if owners.setdefault(new, old) != old:
            raise InputError(f"--rename: {owners[new]!r} and {old!r} would both be called {new!r}.")


def rename_inputs_and_outputs(model: Model, new_names: Mapping[str, str]) -> None:
    """Changes `model`. The writers keep every other tensor away from these names."""

    def new(name: str) -> str:
        return new_names.get(name, name)

    def by_new_names(entries: Mapping[str, T]) -> dict[str, T]:
        return {new(name): entry for name, entry in entries.items()}

    for value in model.graph.inputs:
        value.name = value.name and new(value.name)
    model.output_names = tuple(map(new, model.output_names))
    model.defaults = by_new_names(model.defaults)
    model.permuted_io = by_new_names(model.permuted_io)
    model.state = {new(name): new(following) for name, following in model.state.items()}
    model.declared = by_new_names(copy.deepcopy(model.declared))
    for name, info in model.declared.items():
        info.name = name
