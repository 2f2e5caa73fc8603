"""Datatypes from ranges, and layouts from the operators, for the tools that read annotations and not values."""

from collections.abc import Iterator

import numpy as np

from graphport.graph import Node, NotKnown, Permutation, Value
from graphport.ops import constant
from graphport.ops.parameters import permutation
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import DATATYPE, LAYOUT, datatype_for, promised
from graphport.ops.qonnx.layouts import AXIS_KEEPERS, data_input, letters, own_channel_axis
from graphport.ops.qonnx.ranges import range_of, reconsider
from graphport.ops.qonnx.thresholds import layout_name
from graphport.ops.ranges import Range
from graphport.rewrite import Editor, graph_pass
from graphport.targets.qonnx.layers import LAYERS
from graphport.targets.qonnx.settings import QonnxSettings

_TAKE_WEIGHTS = (*LAYERS, "Gemm", "Gather", kinds.LAST_CONV, kinds.XNOR_MATMUL, kinds.MULTI_THRESHOLD)


@graph_pass(exact=True, required=True)
def annotate_datatypes(editor: Editor) -> None:
    """Integers get the narrowest datatype that holds their range; without --streamline, only if they have none"""
    reconsider()
    annotated: dict[Value, Value] = {}
    for node in editor.nodes():
        for value in (*node.outputs, *_integer_operands(node)):
            datatype = _datatype(editor, value) if value.facts.dtype == np.float32 else None
            if datatype is None or value in annotated:
                continue
            if value.is_stored:  # the source holds the same constant, and stays as it is
                annotated[value] = constant(value.array, name=value.name)
            annotated.get(value, value).notes = {**value.notes, DATATYPE: datatype}
    editor.replace(annotated)


def _integer_operands(node: Node) -> Iterator[Value]:
    is_arithmetic = node.kind in ("Add", "Mul") and range_of(node.output).integer
    if is_arithmetic or node.kind in _TAKE_WEIGHTS:
        yield from (value for value in node.given if value.is_stored)


def _datatype(editor: Editor, value: Value) -> str | None:
    """`None` to leave the annotation as it is."""
    stated, found = value.notes.get(DATATYPE), range_of(value)
    if stated not in (None, "FLOAT32") and not editor.settings(QonnxSettings).streamline:
        return None
    for reader in editor.readers(value):
        if reader.kind == kinds.MULTI_THRESHOLD and value is reader.input(1):
            found = found._replace(bipolar=False)
        elif reader.kind == kinds.IM2COL:  # it insists on a datatype, and on one that allows its padding
            found = found.union(range_of(reader.output))
            if datatype_for(found) is None and stated is None:
                return "FLOAT32"
    promise = promised(value)
    is_as_narrow = promise is not None and _is_as_narrow(promise, found)
    return None if is_as_narrow else datatype_for(found)


def _is_as_narrow(promise: Range, found: Range) -> bool:
    is_true = promise.holds(found) or (promise.bipolar and found.low == found.high == 1)
    return is_true and promise.bits == found.bits


def annotate_layouts(editor: Editor) -> None:
    """Gives a layout to each computed tensor that has none, where its operator tells."""
    for value in editor.model.graph.inputs:  # FINN takes an image without a layout to be channels first
        order = editor.model.permuted_io.get(value.name or "")
        if order is not None and order == Permutation.channels_last(len(order)):
            value.notes = {**value.notes, LAYOUT: str(list(layout_name(value.rank, value.rank - 1)))}
    for node in editor.nodes():
        for value in (value for value in node.outputs if LAYOUT not in value.notes):
            try:
                found = _layout(node, value)
            except NotKnown:
                continue
            if found:
                value.notes = {**value.notes, LAYOUT: str(found)}


def _layout(node: Node, value: Value) -> list[str] | None:
    data = data_input(node) if value.rank == node.output.rank else None
    given = data and letters(data)
    if node.kind == "Transpose":
        return list(permutation(node).apply(given)) if given else None
    if node.kind in (*AXIS_KEEPERS, "MatMul"):
        return given or (["N", "C"] if data and value.rank == 2 else None)
    axis = 1 if value.rank == 2 else own_channel_axis(node)
    return list(layout_name(value.rank, axis)) if axis and value.rank > 1 else None
