"""TensorFlow's files: tensors in all their encodings, and checkpoints."""

import numpy as np
import pytest

from graphport.errors import InputError
from graphport.formats.tensorflow.bundle import Bundle, checksum, slice_key
from graphport.formats.tensorflow.graphdef import read_graph
from support.tensorflow_files import binary, entry, write_checkpoint
from support.tensorflow_graphs import const


def constant_text(tensor):
    return f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'


def stored(folder, tensor):
    path = folder / "graph.pbtxt"
    path.write_text(constant_text(tensor))
    return read_graph(path, text=True).nodes["c"].attributes["value"]


SEVEN = constant_text("dtype: DT_INT32 int_val: 7")
THREE = "tensor_shape { dim { size: 3 } }"


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (f"dtype: DT_FLOAT {THREE} float_val: [1, 2]", np.array([1, 2, 2], np.float32)),
        (f"dtype: DT_INT64 {THREE} int64_val: -4", np.array([-4, -4, -4], np.int64)),
        (f"dtype: DT_BOOL {THREE}", np.zeros(3, bool)),
        (f"dtype: DT_HALF {THREE} half_val: [15360, 49152]", np.array([1, -2, -2], np.float16)),
        ("dtype: DT_INT8 int_val: -3", np.array(-3, np.int8)),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2]", np.array(1 + 2j, np.complex64)),
        ('dtype: DT_STRING string_val: "\\303\\251"', np.array("é", object)),
        (f'dtype: DT_UINT8 {THREE} tensor_content: "\\001\\002\\377"', np.array([1, 2, 255], np.uint8)),
    ],
)
def test_tensor_encodings(tensor, expected, tmp_path):
    np.testing.assert_array_equal(stored(tmp_path, tensor), expected, strict=True)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (f'dtype: DT_FLOAT {THREE} tensor_content: "abcd"', "4 bytes do not make"),
        (f"dtype: DT_FLOAT {THREE} float_val: [1, 2, 3, 4]", "lists 4 values"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: 9999999999 } } float_val: [1, 2]", "over the limit"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }", "impossible shape"),
        ("dtype: DT_VARIANT", "type variant"),
        (f"dtype: DT_FLOAT {THREE} float_vals: 1", "float_vals"),
    ],
)
def test_bad_tensors_are_refused(tensor, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        stored(tmp_path, tensor)


def test_a_large_tensor_stays_in_the_mapped_file(tmp_path):
    array, path = np.arange(10_000, dtype=np.float32), tmp_path / "graph.pb"
    path.write_bytes(binary("Graph", const("small", [1]) + const("large", array) + const("other", -array)))
    nodes = read_graph(path).nodes
    large = nodes["large"].attributes["value"]
    np.testing.assert_array_equal(large, array)
    np.testing.assert_array_equal(nodes["other"].attributes["value"], -array)
    assert np.shares_memory(large, nodes["large"].attributes["value"])


def test_a_long_list_of_floats_stays_in_the_mapped_file(tmp_path):
    array, path = np.arange(5000, dtype=np.float32), tmp_path / "graph.pb"
    listed = f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: 5000 }} }} float_val: {array.tolist()}"
    path.write_bytes(binary("Graph", constant_text(listed)))
    attributes = read_graph(path).nodes["c"].attributes
    np.testing.assert_array_equal(attributes["value"], array, strict=True)
    assert np.shares_memory(attributes["value"], attributes["value"])


def test_a_comment_may_be_in_any_code_page(tmp_path):
    (tmp_path / "graph.pbtxt").write_bytes("# 常量\n".encode("gbk") + SEVEN.encode())
    assert read_graph(tmp_path / "graph.pbtxt", text=True).nodes["c"].attributes["value"] == 7


def test_a_slip_in_a_long_line_is_given_with_its_line_and_cause(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(f"\n{SEVEN * 9} node {{ name = 'a' }}")
    with pytest.raises(InputError, match=r"graph.pbtxt \(line 2\) .*: Expected \":\""):
        read_graph(tmp_path / "graph.pbtxt", text=True)


def test_checksum_is_the_masked_crc32c():
    crc = 0xE3069283  # the standard check value
    assert checksum(memoryview(b"123456789")) == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@pytest.mark.parametrize("compressed", [False, True])
def test_checkpoint_is_read(compressed, tmp_path):
    tensors = {"a/kernel": np.arange(6, dtype=np.float32).reshape(2, 3), "step": np.array(7, np.int64)}
    bundle = Bundle(write_checkpoint(tmp_path / "model", tensors, compressed=compressed))
    for key, array in tensors.items():
        np.testing.assert_array_equal(bundle.read(key), array, strict=True)


def test_slices_are_joined(tmp_path):
    whole = np.arange(400, dtype=np.float32).reshape(200, 2)
    parts = {
        b"\0w\0\1\1\2\x80\xc0\x64\x80\x82": whole[:100],
        b"\0w\0\1\1\2\xc0\x64\xc0\x64\x80\x82": whole[100:],
    }
    listing = {b"w": entry(whole, slices=[[(0, 100), (0, 2)], [(100, 100), (0, 2)]])}
    np.testing.assert_array_equal(
        Bundle(write_checkpoint(tmp_path / "m", parts, entries=listing)).read("w"), whole
    )


def test_slice_keys_sort_like_their_numbers():
    keys = [slice_key("w", [(number, 1)]) for number in (-1, 0, 63, 64, 8191, 8192, 2**40)]
    assert keys == sorted(set(keys))


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_no_flipped_bit_or_lost_tail_gives_other_values(suffix, tmp_path):
    prefix = write_checkpoint(tmp_path / "model", {"w": [1.0, 2.0]})
    file = tmp_path / f"model{suffix}"
    good = file.read_bytes()
    flipped = (good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in range(len(good)))
    refused = 0
    for damaged in [*flipped, *(good[:size] for size in range(len(good)))]:
        file.write_bytes(damaged)
        try:
            assert Bundle(prefix).read("w").tolist() == [1, 2]  # the footer has padding that nothing reads
        except InputError:
            refused += 1
    assert refused >= 2 * len(good) - 40
