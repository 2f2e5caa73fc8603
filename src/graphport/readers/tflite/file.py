"""Unpack a TFLite flatbuffer, and refuse one that is foreign, cut short or inconsistent.

After `unpack`, every index in the model points at something that exists and every list is a list,
so the rest of the reader needs no checks of that kind. Weights stay views of the mapped file.
"""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from graphport.errors import InputError
from graphport.formats.tflite import FILE_IDENTIFIER, SCHEMA_VERSION, enum_names, schema
from graphport.formats.wire import map_file

#: An optional input that is left out has this index.
OMITTED = -1
_OFFSET_BYTES = 4
#: A buffer with a smaller offset has its bytes inside the flatbuffer, or none.
_FIRST_REAL_OFFSET = 2


def unpack(path: Path) -> Any:
    """The file's `ModelT`, with names as text and each operator's `kind` and `options` filled in."""
    content = map_file(path)
    if content[_OFFSET_BYTES : 2 * _OFFSET_BYTES] != FILE_IDENTIFIER:
        raise InputError(
            f"{path} is not a TFLite model: it lacks the mark {FILE_IDENTIFIER.decode()}. "
            "Check that it is the model itself, not an archive or a pointer to it."
        )
    try:
        root = schema().Model.GetRootAs(content, 0)
        _check_lengths(root, len(content))
        model = schema().ModelT.InitFromObj(root)
        _normalize(model, content)
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        cause = error if isinstance(error, _Damaged) else "an offset points outside the file"
        raise InputError(
            f"{path} is truncated or damaged: {cause}. Copy or export the model again."
        ) from error
    if model.version != SCHEMA_VERSION:
        raise InputError(
            f"{path} has TFLite schema version {model.version}, but only {SCHEMA_VERSION} can be read. "
            "Export the model again with a current converter."
        )
    return model


class _Damaged(ValueError):
    """The flatbuffer contradicts itself."""


def _check_lengths(root: Any, size: int) -> None:
    """Tables may overlap, so a small file could claim enough of them to keep the unpacking busy for hours."""
    room = size // _OFFSET_BYTES - root.BuffersLength() - root.SubgraphsLength()
    for index in range(root.SubgraphsLength()):
        if room < 0:
            break
        graph = root.Subgraphs(index)
        room -= graph.TensorsLength() + graph.OperatorsLength()
    if room < 0:
        raise _Damaged("it lists more tensors and operators than it has room for")


def _normalize(model: Any, content: memoryview) -> None:
    model.buffers = [_bytes_of(buffer, content) for buffer in model.buffers or ()] or [None]
    kinds = [_kind(code) for code in model.operatorCodes or ()]
    if not model.subgraphs:
        raise _Damaged("it holds no graph")
    for graph in model.subgraphs:
        graph.tensors, graph.operators = graph.tensors or [], graph.operators or []
        for index, tensor in enumerate(graph.tensors):
            tensor.stored_name = tensor.name
            tensor.name = _text(tensor.name) or f"tensor_{index}"
            _indices([tensor.buffer], len(model.buffers), "buffer")
        count = len(graph.tensors)
        graph.inputs, graph.outputs = (
            _indices(indices, count, "tensor") for indices in (graph.inputs, graph.outputs)
        )
        for operator in graph.operators:
            operator.kind = kinds[_indices([operator.opcodeIndex], len(kinds), "operator code")[0]]
            operator.options = operator.builtinOptions or operator.builtinOptions2
            operator.inputs = _indices(operator.inputs, count, "tensor", lowest=OMITTED)
            operator.outputs = _indices(operator.outputs, count, "tensor")
            operator.intermediates = _indices(operator.intermediates, count, "tensor", lowest=OMITTED)
            if operator.largeCustomOptionsOffset >= _FIRST_REAL_OFFSET:
                size, offset = operator.largeCustomOptionsSize, operator.largeCustomOptionsOffset
                operator.customOptions = np.frombuffer(content, np.uint8, size, offset)
                operator.largeCustomOptionsSize = operator.largeCustomOptionsOffset = 0
    model.metadata = model.metadata or []
    _indices([entry.buffer for entry in model.metadata], len(model.buffers), "buffer")
    model.metadataBuffer = _indices(model.metadataBuffer, len(model.buffers), "buffer")
    model.signatureDefs = model.signatureDefs or []
    for signature in model.signatureDefs:
        signature.signatureKey = _text(signature.signatureKey)
        graph = model.subgraphs[_indices([signature.subgraphIndex], len(model.subgraphs), "subgraph")[0]]
        signature.inputs, signature.outputs = signature.inputs or [], signature.outputs or []
        for entry in signature.inputs + signature.outputs:
            entry.name = _text(entry.name)
            _indices([entry.tensorIndex], len(graph.tensors), "tensor")


def _bytes_of(buffer: Any, content: memoryview) -> Any:
    """A model over 2 GB keeps its weights behind the flatbuffer."""
    if buffer.offset >= _FIRST_REAL_OFFSET:
        return np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    return buffer.data if buffer.data is not None and len(buffer.data) else None


def _kind(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)  # the older field has only one byte
    name = enum_names("BuiltinOperator").get(number, f"builtin {number}")
    return _text(code.customCode) or name if name == "CUSTOM" else name


def _indices(indices: Iterable[int] | None, count: int, what: str, lowest: int = 0) -> list[int]:
    numbers = [] if indices is None else list(map(int, indices))
    for number in numbers:
        if not lowest <= number < count:
            raise _Damaged(f"it refers to {what} {number}, but has only {count}")
    return numbers


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
