"""Whether a file has fields that the installed schema lacks. Writing its tables again would lose them."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from graphport.formats import tflite
from graphport.formats.wire import map_file

#: A table's list of fields starts with two sizes, and has an offset of this many bytes for each field.
_HEADER, _SLOT = 4, 2


def unknown_table(path: Path) -> str | None:
    """The name of a table that has such a field."""
    for name, table in _tables(tflite.schema().Model.GetRootAs(map_file(path), 0)):
        if (start := getattr(tflite.schema(), f"{name}Start", None)) is None:
            return name
        counts: list[int] = []
        start(
            SimpleNamespace(StartObject=counts.append)
        )  # the generated code tells the count in no other way
        if _has_field_past(table, counts[0]):
            return name
    return None


def _has_field_past(table: Any, count: int) -> bool:
    from flatbuffers.number_types import SOffsetTFlags, VOffsetTFlags

    size = table.Get(VOffsetTFlags, table.Pos - table.Get(SOffsetTFlags, table.Pos))
    return any(map(table.Offset, range(_HEADER + _SLOT * count, size, _SLOT)))


def _tables(root: Any) -> Iterator[tuple[str, Any]]:
    yield "Model", root._tab
    for graph in map(root.Subgraphs, range(root.SubgraphsLength())):
        yield "SubGraph", graph._tab
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            yield "Tensor", tensor._tab
            if (scales := tensor.Quantization()) is not None:
                yield "QuantizationParameters", scales._tab
                yield from _member("QuantizationDetails", scales.DetailsType(), scales.Details())
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            yield "Operator", operator._tab
            yield from _member("BuiltinOptions", operator.BuiltinOptionsType(), operator.BuiltinOptions())
            yield from _member("BuiltinOptions2", operator.BuiltinOptions2Type(), operator.BuiltinOptions2())


def _member(union: str, number: int, table: Any) -> Iterator[tuple[str, Any]]:
    if number and table is not None:
        yield tflite.enum_names(union).get(number, f"{union} {number}"), table
