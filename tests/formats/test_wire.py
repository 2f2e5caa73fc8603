"""The scanner against protobuf's own encoder, with ONNX's TensorProto as the sample message."""

import numpy as np
import onnx
import pytest

from graphport.errors import InputError
from graphport.formats import wire

FLOAT_DATA, INT64_DATA, NAME, DIMS, DATA_TYPE = 4, 7, 8, 1, 2
INTEGERS = [0, 1, 127, 128, 300, -1, 2**63 - 1, -(2**63)]
TENSOR = onnx.TensorProto(
    name="größe", dims=[2, 300], data_type=-3, float_data=[1.5, -2], int64_data=INTEGERS
)
ENCODED = TENSOR.SerializeToString()


def numbered(data, number):
    return [field for field in wire.fields(memoryview(data)) if field.number == number]


def test_reads_what_protobuf_wrote():
    assert numbered(ENCODED, NAME)[0].text() == "größe"
    assert numbered(ENCODED, DATA_TYPE)[0].integer() == -3
    assert wire.integers(numbered(ENCODED, DIMS)).tolist() == [2, 300]  # not packed
    assert wire.integers(numbered(ENCODED, INT64_DATA)).tolist() == INTEGERS
    assert wire.floats(numbered(ENCODED, FLOAT_DATA), np.float32).tolist() == [1.5, -2]
    assert b"".join(field.whole for field in wire.fields(memoryview(ENCODED))) == ENCODED


def test_an_absent_repeated_field_is_empty():
    assert wire.integers([]).size == wire.floats([], np.float64).size == 0


def test_packed_and_unpacked_floats_may_mix():
    data = ENCODED + bytes([FLOAT_DATA << 3 | wire.FIXED32]) + np.float32(7).tobytes()
    assert wire.floats(numbered(data, FLOAT_DATA), np.float32).tolist() == [1.5, -2, 7]


def test_protobuf_reads_what_we_encode():
    payload = b"".join(map(wire.encode_varint, INTEGERS))
    assert onnx.TensorProto.FromString(wire.header(INT64_DATA, len(payload)) + payload).int64_data == INTEGERS


def test_packed_floats_are_a_view_of_the_file(tmp_path):
    (tmp_path / "tensor").write_bytes(ENCODED)
    mapped = wire.map_file(tmp_path / "tensor")
    values = wire.floats(numbered(mapped, FLOAT_DATA), np.float32)
    assert np.shares_memory(values, np.frombuffer(mapped, np.uint8))
    assert not values.flags.writeable


def test_an_empty_file_is_an_empty_message_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "empty").touch()
    assert list(wire.fields(wire.map_file(tmp_path / "empty"))) == []
    with pytest.raises(InputError, match="absent"):
        wire.map_file(tmp_path / "absent")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x0a\x05abc", "cut short by 2 bytes"),
        (b"\x08\x80", "ends inside a number"),
        (b"\x08" + b"\xff" * 11, "longer than 64 bits"),
        (b"\x0b", "unknown wire type 3"),
        (b"\x00\x00", "number 0"),
    ],
)
def test_malformed_bytes_are_refused(data, cause):
    with pytest.raises(wire.WireError, match=cause):
        list(wire.fields(memoryview(data)))


def test_a_field_of_another_type_is_refused():
    with pytest.raises(wire.WireError, match="wrong wire type"):
        numbered(ENCODED, NAME)[0].integer()
    with pytest.raises(wire.WireError, match="whole number"):
        wire.floats(numbered(ENCODED, NAME), np.float32)
