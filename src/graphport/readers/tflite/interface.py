"""Which subgraph is converted, and between which tensors: `--signature`, `--input`, `--const` and `--output`.

Inputs and outputs are chosen before anything is built, since paddings depend on the sizes, and since an
operator that is cut off need not be supported.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import placeholder
from graphport.options import ReadOptions, RequestedShape
from graphport.readers.interface import (
    DEFAULT_SIGNATURE,
    check_signature,
    next_name,
    no_such_tensor,
    pinned,
    requested_shape,
)
from graphport.readers.tflite.tensors import declared_shape, dtype_of


@dataclass
class SubgraphInterface:
    """Tensors are told by their index in `graph`."""

    graph: Any
    #: Inputs and pinned constants.
    given: dict[int, Value]
    #: The inputs that stay although nothing reads them.
    kept: set[int]
    outputs: dict[str, int]
    warnings: list[str]
    #: That of the signature, if the file has any.
    key: str | None


def choose_interface(file: Any, options: ReadOptions) -> SubgraphInterface:
    warnings: list[str] = []
    signature = _signature(file, options.signature, warnings)
    graph = file.subgraphs[signature.subgraphIndex if signature else 0]
    inputs = _named(graph, graph.inputs, signature.inputs if signature else [], ())
    outputs = _named(graph, graph.outputs, signature.outputs if signature else [], inputs)
    known = {tensor.name: index for index, tensor in enumerate(graph.tensors)} | outputs | inputs

    def find(flag: str, name: str) -> int:
        if name not in known:
            raise no_such_tensor(flag, name, known)
        return known[name]

    names = {index: name for name, index in inputs.items()}
    names |= {find("--input", name): name for name in options.inputs}
    shapes = {known[name]: shape for name, shape in options.inputs.items()}
    given = {index: _input(graph.tensors[index], name, shapes.get(index)) for index, name in names.items()}
    for name, contents in options.consts.items():
        index = find("--const", name)
        facts = (given.get(index) or _input(graph.tensors[index], name, None)).facts
        given[index] = pinned(name, contents, facts)
    if options.outputs:
        outputs = {}
        for name in options.outputs:
            index = find("--output", name)
            is_fed_state = graph.tensors[index].isVariable and name in options.inputs
            outputs[next_name(name) if is_fed_state else name] = index
    if not outputs:
        raise InputError("The model has no outputs. Name some tensors with --output.")
    is_cut = options.outputs or not set(given) <= set(graph.inputs)
    key = signature.signatureKey if signature else None
    return SubgraphInterface(graph, given, set(shapes if is_cut else given), outputs, warnings, key)


def _signature(file: Any, key: str | None, warnings: list[str]) -> Any:
    signatures = {signature.signatureKey: signature for signature in file.signatureDefs}
    check_signature(key, signatures)
    if key is None and signatures:
        key = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in signatures else next(iter(signatures))
        if others := ", ".join(repr(other) for other in signatures if other != key):
            warnings.append(f"Converted the signature {key!r}. --signature picks another: {others}.")
    return signatures.get(key)


def _named(graph: Any, indices: list[int], entries: list[Any], taken: Container[str]) -> dict[str, int]:
    """Inputs or outputs in the subgraph's order, by the signature's names if any. A repeated name is numbered."""
    aliases: dict[int, list[str]] = {}
    for entry in entries:
        aliases.setdefault(entry.tensorIndex, []).append(entry.name)
    named: dict[str, int] = {}
    for index in indices:
        stem = name = (aliases.get(index) or [""]).pop(0) or graph.tensors[index].name
        number = 0
        while name in named or name in taken:
            number += 1
            name = f"{stem}_{number}"
        named[name] = index
    return named


def _input(tensor: Any, name: str, requested: RequestedShape | None) -> Value:
    shape = declared_shape(tensor, name)
    if requested is not None:  # the file has an empty shape for a scalar and for an unknown rank alike
        shape = requested_shape(name, requested, shape or None)
    return placeholder(name, dtype_of(tensor), shape)
