"""The contents of lookup tables.

A table's node is empty. Elsewhere in the graph, an initializer fills it from constants or from a text file, or the
restore op fills it from the checkpoint. Neither is upstream of any output, so they are looked for in the whole graph.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np

from graphport.errors import InputError
from graphport.formats.prototxt import text_of
from graphport.formats.tensorflow.graph import FunctionDef, NodeDef, Ref
from graphport.formats.tensorflow.sources import Source
from graphport.graph import Array
from graphport.readers.tensorflow.library import Library
from graphport.readers.tensorflow.planning import Unfolding, origin

_KINDS = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
TABLE_OPS = tuple(kind + version for kind in _KINDS for version in ("", "V2"))
_FILLS = ("InitializeTable", "LookupTableImport")
#: In place of a column of a text file.
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(frozen=True, eq=False)
class Table:
    """`keys` are distinct and sorted. `values` has a row for each."""

    keys: Array
    values: Array


class Tables:
    """`computed` gives the contents of a tensor that needs no input, and `restored` those of a checkpoint's key."""

    def __init__(
        self,
        source: Source,
        library: Library,
        computed: Callable[[Mapping[str, NodeDef], Ref], Array | None],
        restored: Callable[[str], Array],
    ) -> None:
        self._source, self._library, self._computed, self._restored = source, library, computed, restored
        self._tables: dict[str, Table] = {}

    def of(self, table: NodeDef) -> Table:
        if (name := _shared_name(table)) not in self._tables:
            self._tables[name] = self._filled(table)
        return self._tables[name]

    @cached_property
    def _nodes(self) -> Mapping[str, NodeDef]:
        """The whole graph, with every call inlined."""
        unfolding = Unfolding(FunctionDef("the graph", self._source.graph.nodes, (), ()), self._library)
        seen: set[str] = set()
        while names := [name for name in unfolding.nodes if name not in seen]:
            seen.update(names)
            for name in names:
                unfolding.get(name)
        return dict(unfolding.nodes)

    @cached_property
    def _fills(self) -> Mapping[str, list[NodeDef]]:
        fills = defaultdict(list)
        for node in self._nodes.values():
            if node.op.startswith(_FILLS):
                fills[_shared_name(self._maker(node.inputs[0]))].append(node)
        return fills

    def _maker(self, ref: Ref) -> NodeDef:
        return self._nodes[origin(self._nodes, ref).node]

    def _filled(self, table: NodeDef) -> Table:
        found = [self._contents(table, fill) for fill in self._fills.get(_shared_name(table), ())]
        if not found:
            raise InputError(
                "nothing in the graph fills this table. Freeze the graph with its initializer (init_all_tables) "
                "among the outputs, or cut it behind the lookup with --input"
            )
        for other in found[1:]:
            if not (
                np.array_equal(other.keys, found[0].keys) and np.array_equal(other.values, found[0].values)
            ):
                raise InputError(
                    "the graph fills this table in different ways. Cut it behind the lookup with --input"
                )
        return found[0]

    def _contents(self, table: NodeDef, fill: NodeDef) -> Table:
        if "TextFile" in fill.op:
            keys, values = _columns(self._asset(fill.inputs[1]), table, fill)
        elif "Dataset" in fill.op:
            raise InputError(
                "a dataset fills this table. Build it from tensors, with KeyValueTensorInitializer"
            )
        else:
            keys, values = (self._tensor(ref) for ref in fill.inputs[1:3])
        if keys.dtype.kind != "i" or ("Dense" in table.op and keys.size != len(keys)):
            raise InputError("only a table whose keys are single integers is supported")
        keys = keys.ravel()
        values = values.reshape(len(keys), *(table.attributes.get("value_shape") or ()))
        # A dense table saves all its buckets, and its inputs are the keys that mark the unused ones.
        is_used = ~np.isin(keys, [self._tensor(ref).item() for ref in table.inputs])
        # Where a key repeats, the last one holds.
        distinct, places = np.unique(keys[is_used][::-1], return_index=True)
        return Table(distinct, values[is_used][::-1][places])

    def _tensor(self, ref: Ref) -> Array:
        ref = origin(self._nodes, ref)
        if (maker := self._nodes[ref.node]).op == "RestoreV2":
            return self._restored(str(self._maker(maker.inputs[1]).attributes["value"].ravel()[ref.port]))
        if (array := self._computed(self._nodes, ref)) is None:
            raise InputError(f"it is filled from {maker.name!r}, which is not known before the model runs")
        return array

    def _asset(self, ref: Ref) -> Path:
        """The file that a tensor names. TensorFlow 2 passes the name from a placeholder through a variable."""
        maker = self._maker(ref)
        if maker.op == "ReadVariableOp":
            variable = self._maker(maker.inputs[0])
            writes = (node for node in self._nodes.values() if node.op == "AssignVariableOp")
            maker = next(
                (self._maker(w.inputs[1]) for w in writes if self._maker(w.inputs[0]) is variable), maker
            )
        name = self._source.asset_names.get(maker.name)
        if name is None and maker.op != "Const":
            raise InputError(f"it is filled from a file whose name, {maker.name!r}, is not known")
        # A model names files only in its own folder, whatever path they had when it was saved.
        return self._source.asset_folder / PureWindowsPath(name or str(maker.attributes["value"].item())).name


def _shared_name(table: NodeDef) -> str:
    """Nodes with one shared name are one table."""
    return str(table.attributes.get("shared_name") or table.name)


def _columns(file: Path, table: NodeDef, fill: NodeDef) -> tuple[Array, Array]:
    settings = fill.attributes
    lines = text_of(file).splitlines()
    if (count := settings.get("vocab_size", -1)) > len(lines):
        raise InputError(f"{file} has {len(lines)} lines, but the table needs {count}")
    lines = lines if count < 0 else lines[:count]

    def column(index: int, dtype: np.dtype[np.generic]) -> Array:
        if index == _LINE_NUMBER:
            return np.asarray(np.arange(len(lines)) + settings.get("offset", 0), dtype)
        delimiter = settings.get("delimiter", "\t")
        try:
            words = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
            return np.array([int(word) if dtype.kind == "i" else float(word) for word in words], dtype)
        except (IndexError, OverflowError, ValueError):
            raise InputError(f"{file} does not have a number of type {dtype} on every line") from None

    return (
        column(settings["key_index"], table.attributes["key_dtype"]),
        column(settings["value_index"], table.attributes["value_dtype"]),
    )
