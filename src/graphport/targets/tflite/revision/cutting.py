"""`--signature`, `--input`, `--const`, `--output` and `--rename`, applied to the file's own tables."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphport.formats import tflite
from graphport.options import ReadOptions
from graphport.readers.tflite.importer import needed
from graphport.readers.tflite.interface import SubgraphInterface, choose_interface
from graphport.readers.tflite.tensors import numbers
from graphport.targets.tflite.revision.linked import File


def cut(model: Any, options: ReadOptions) -> bool:
    """Leave only what the flags ask for in what `unpack` gave. False if that takes more than a cut."""
    chosen = choose_interface(model, options)
    graph = chosen.graph
    if not all(_fits(graph.tensors[index], value.facts.shape) for index, value in chosen.given.items()):
        return False
    if any(graph.tensors[index].isVariable for index in chosen.outputs.values()):
        return False
    _set_ends(model, chosen)
    if chosen.key is not None:
        schema = tflite.schema()
        inputs = [schema.TensorMapT(chosen.given[index].name, index) for index in graph.inputs]
        outputs = [schema.TensorMapT(*entry) for entry in chosen.outputs.items()]
        model.signatureDefs = [schema.SignatureDefT(inputs, outputs, chosen.key, 0)]
    _keep_subgraphs(model, model.subgraphs.index(graph))
    return True


def _fits(tensor: Any, shape: Any) -> bool:
    """Whether the shapes that the file declares further on still hold."""
    declared = numbers(tensor.shapeSignature) or numbers(tensor.shape)
    is_same = len(shape) == len(declared) and all(
        old in (-1, new) for old, new in zip(declared, shape, strict=True)
    )
    return is_same and not tensor.isVariable


def _set_ends(model: Any, chosen: SubgraphInterface) -> None:
    graph = chosen.graph
    graph.outputs = list(chosen.outputs.values())
    graph.operators = needed(graph, graph.outputs, chosen.given)
    used = {*graph.outputs, *chosen.kept, *(index for each in graph.operators for index in each.inputs)}
    graph.inputs = [index for index, value in chosen.given.items() if index in used and not value.is_stored]
    for operator in graph.operators:  # one that is needed for another result must not overwrite what is fed
        for place, index in enumerate(operator.outputs):
            if index in chosen.given:
                operator.outputs[place] = len(graph.tensors)
                graph.tensors.append(copy.copy(graph.tensors[index]))
    for index, value in chosen.given.items():
        tensor = graph.tensors[index]
        signature = [size if isinstance(size, int) else -1 for size in value.shape]
        sizes = zip(signature, numbers(tensor.shape), strict=True)
        tensor.shape = [old if new < 0 else new for new, old in sizes]
        tensor.shapeSignature = signature if -1 in signature else None
        tensor.buffer = len(model.buffers)
        model.buffers.append(np.frombuffer(value.array.tobytes(), np.uint8) if value.is_stored else None)


def _keep_subgraphs(model: Any, first: int) -> None:
    """Only this one, and those that it runs."""
    order = [first]
    for number in order:
        for operator in model.subgraphs[number].operators:
            for name in _references(operator.options):
                old = np.asarray(getattr(operator.options, name))
                order += [index for index in dict.fromkeys(old.ravel().tolist()) if index not in order]
                setattr(operator.options, name, np.vectorize(order.index, otypes=[int])(old).tolist())
    model.subgraphs = [model.subgraphs[number] for number in order]


def _references(options: Any) -> Iterator[str]:
    """The fields that name subgraphs."""
    for name, value in (vars(options) if options else {}).items():
        if value is not None and ("ubgraph" in name or name == "calledComputations"):
            yield name


def rename(file: File, names: Mapping[str, str]) -> bool:
    """Rename inputs and outputs in every signature that has them. False if a name is missing or taken."""
    main = file.subgraphs[0]
    plain = [[(tensor.name, tensor) for tensor in ends] for ends in (main.inputs, main.outputs)]
    interfaces = [(each.inputs, each.outputs) for each in file.signatures] or [(plain[0], plain[1])]
    found = set()
    for inputs, outputs in interfaces:
        old = {name for name, _ in inputs + outputs}
        if len({names.get(name, name) for name in old}) < len(old):
            return False
        found |= old
        for entries in (inputs, outputs):
            for place, (name, tensor) in enumerate(entries):
                if name in names:
                    entries[place], tensor.name = (names[name], tensor), names[name]
                    tensor.stored_name = names[name].encode()
    return found >= names.keys()
