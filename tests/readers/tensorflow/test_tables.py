"""Lookup tables, against a Python dictionary."""

import numpy as np
import pytest

import graphport
from graphport.errors import InputError, UnsupportedError
from support import run
from support.tensorflow_files import meta_graph, write_saved_model
from support.tensorflow_graphs import computed, const, converted, function, node, placeholder

INT64 = np.iinfo(np.int64)
TYPES = {"key_dtype": np.int64, "value_dtype": np.int64}
FIND = placeholder("x", None, dtype=np.int64) + const("default", np.int64(-7))
FIND += node("y", "LookupTableFindV2", "table", "x", "default")
STATIC = node("table", "HashTableV2", **TYPES)
SIGNATURE = "serving_default", {"x": "x:0"}, {"y": "y:0"}


def filling(keys, values, name="fill", op="LookupTableImportV2"):
    text = const(f"{name}/keys", np.int64(keys)) + const(f"{name}/values", np.int64(values))
    return text + node(name, op, "table", f"{name}/keys", f"{name}/values")


def looked_up(folder, *numbers):
    return run(graphport.load(folder).to_proto(), {"x": np.int64(numbers)})["y"].tolist()


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize(
    "keys",
    [
        [5],
        [7, -3, 4, 20],
        [INT64.min, INT64.min + 2],
        [INT64.max - 2, INT64.max],
        [INT64.max, 3, INT64.min, 2**32 + 4],
        *(np.random.default_rng(n).choice(10**9, n, replace=False).tolist() for n in (64, 65, 4097)),
    ],
    ids=lambda keys: f"{len(keys)} keys from {min(keys)}",
)
def test_every_key_is_found_and_no_other_number(keys, suffix, tmp_path):
    table = {key: 2**33 + place for place, key in enumerate(keys)}
    near = {key + step for key in keys for step in (-1, 0, 1, 2**32)} | {0, INT64.min, INT64.max}
    asked = [number for number in sorted(near) if INT64.min <= number <= INT64.max]
    np.savez(
        tmp_path / "data.npz", x=np.int64(asked), y=np.int64([table.get(number, -7) for number in asked])
    )
    (source := tmp_path / "model.pbtxt").write_text(STATIC + filling(keys, [*table.values()]) + FIND)
    graphport.convert(source, tmp_path / f"out{suffix}", data=tmp_path / "data.npz", require_verified=True)


def test_a_table_is_filled_through_a_call_and_by_its_shared_name(tmp_path):
    body = node("table", "HashTableV2", shared_name="ids", **TYPES) + const("k", np.int64([4, 9]))
    body += node("fill", "InitializeTableV2", "table:table_handle:0", "k:output:0", "k:output:0")
    text = node("table", "HashTableV2", shared_name="ids", **TYPES) + FIND
    text += node("count", "LookupTableSizeV2", "table") + node(
        "init", "StatefulPartitionedCall", f={"name": "f"}
    )
    text += f"library {{ {function('f', [], body, [])} }}"
    got = computed(tmp_path, text, {"x": np.int64([9, 5])}, outputs=["y", "count"])
    assert (got["y"].tolist(), got["count"]) == ([9, -7], 2)


@pytest.mark.parametrize("keys", [[], [1, 2], [1, 10**9]])
def test_the_default_may_be_fed(keys, tmp_path):
    text = (
        STATIC
        + filling(keys, keys)
        + FIND.replace(const("default", np.int64(-7)), placeholder("default", dtype=np.int64))
    )
    got = computed(tmp_path, text, {"x": np.int64([1, 3]), "default": np.int64(8)})
    assert got["y"].tolist() == [1 if keys else 8, 8]


@pytest.mark.parametrize(
    ("table", "keys", "values", "expected"),
    [
        (node("table", "MutableHashTableV2", **TYPES), [9, -1], [3, 4], [3, 4, -7]),
        (
            node("table", "MutableHashTableOfTensorsV2", value_shape=(2,), **TYPES),
            [10**9, 9],
            [[1, 2], [3, 4]],
            [[3, 4], [-7, -7], [-7, -7]],
        ),
        (
            const("empty", np.int64(-1))
            + const("deleted", np.int64(-2))
            + node("table", "MutableDenseHashTableV2", "empty", "deleted", **TYPES),
            [[-1], [9], [-2], [-1]],
            [[0], [3], [5], [0]],
            [3, -7, -7],
        ),
    ],
)
def test_a_mutable_table_comes_from_the_checkpoint(table, keys, values, expected, tmp_path):
    text = table + FIND + const("file", "model") + const("names", ["k", "v"]) + const("parts", ["", ""])
    text += node("restore", "RestoreV2", "file", "names", "parts")
    text += node("save/restore_all", "LookupTableImportV2", "table", "restore", "restore:1")
    write_saved_model(tmp_path, [meta_graph(text, [SIGNATURE])], {"k": np.int64(keys), "v": np.int64(values)})
    assert looked_up(tmp_path, 9, -1, -2) == expected


@pytest.mark.parametrize(
    ("lines", "columns", "expected"),
    [
        ("30\r\n10\r\n", {"key_index": -2, "value_index": -1, "offset": 1}, [2, 1, -7]),
        (
            "5,10\n6,30\n7,0\n",
            {"key_index": 1, "value_index": 0, "delimiter": ",", "vocab_size": 2},
            [5, 6, -7],
        ),
    ],
)
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_vocabulary_file_is_read_from_the_assets(lines, columns, expected, is_fed, tmp_path):
    text = STATIC + FIND + node("fill", "InitializeTableFromTextFileV2", "table", "name", **columns)
    if is_fed:
        text += placeholder("path", dtype=object) + node("kept", "VarHandleOp", dtype=object, shape=())
        text += node("keep", "AssignVariableOp", "kept", "path") + node("name", "ReadVariableOp", "kept")
    else:
        text += const("name", "C:\\elsewhere\\ids.txt")
    asset = ' asset_file_def { tensor_info { name: "path:0" } filename: "ids.txt" }'
    write_saved_model(tmp_path, [meta_graph(text, [SIGNATURE]) + asset], {})
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "ids.txt").write_bytes(lines.encode())
    assert looked_up(tmp_path, 10, 30, 0) == expected


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        (STATIC + FIND, InputError, "nothing in the graph fills this table"),
        (STATIC + FIND + filling([1], [2]) + filling([1], [3], "again"), InputError, "in different ways"),
        (
            STATIC + FIND + node("fill", "LookupTableImportV2", "table", "x", "x"),
            InputError,
            "'x', which is not known",
        ),
        (
            node("table", "HashTableV2", key_dtype=object) + FIND,
            UnsupportedError,
            "HashTableV2: node 'table'",
        ),
        (
            STATIC
            + filling([1], [2])
            + filling([1], [3], "put", "LookupTableInsertV2")
            + FIND.replace('input: "default"', 'input: "default" input: "^put"'),
            UnsupportedError,
            "LookupTableInsertV2: node 'put'",
        ),
    ],
)
def test_a_table_whose_contents_are_not_fixed_numbers_is_refused(text, error, cause, tmp_path):
    with pytest.raises(error, match=cause):
        converted(tmp_path, text)
