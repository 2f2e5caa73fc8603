"""A scanner for protobuf's wire format that never copies a payload.

Protobuf's own parser copies every weight at least once. Here a message is a `memoryview`, usually of a
mapped file, a nested message is a slice of it, and packed floats are a NumPy view of that slice.
"""

import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphport.errors import InputError
from graphport.formats.files import refuse_lfs_pointer

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_FIXED_SIZES = {FIXED32: 4, FIXED64: 8}
_LONGEST_VARINT = 10
_UINT64_MASK = (1 << 64) - 1


class WireError(InputError):
    """The bytes are not the expected message. A reader catches this to add the name of the file."""


class Field(NamedTuple):
    """One occurrence of a field in a message."""

    number: int
    kind: int
    payload: memoryview  # the encoded value, without tag or length
    whole: memoryview  # with both, to pass the field on unchanged

    def integer(self) -> int:
        """The value of an int32, int64, bool or enum field."""
        self._expect(VARINT)
        value, _ = read_varint(self.payload, 0)
        return value - (1 << 64) if value >> 63 else value

    def text(self) -> str:
        """The value of a string field. Bytes that are not UTF-8 become `\\xNN` escapes."""
        self._expect(DELIMITED)
        return str(self.payload, "utf-8", "backslashreplace")

    def fields(self) -> Iterator["Field"]:
        """The fields of a nested message."""
        self._expect(DELIMITED)
        return fields(self.payload)

    def _expect(self, *kinds: int) -> None:
        if self.kind not in kinds:
            raise WireError(f"field {self.number} has the wrong wire type ({self.kind})")


def map_file(path: Path) -> memoryview:
    """A read-only view of a whole file. The mapping lives as long as any view of it does."""
    view = _mapped(path)
    refuse_lfs_pointer(path, view)
    return view


def _mapped(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            if path.stat().st_size == 0:  # an empty file or a pipe cannot be mapped
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def fields(message: memoryview) -> Iterator[Field]:
    """The fields of a message in the order of the file. Raises `WireError` where it is malformed."""
    position, size = 0, len(message)
    while position < size:
        first = position
        tag, start = read_varint(message, position)
        number, kind = tag >> 3, tag & 7
        if kind == DELIMITED:
            length, start = read_varint(message, start)
            position = start + length
        elif kind == VARINT:
            _, position = read_varint(message, start)
        elif kind in _FIXED_SIZES:
            position = start + _FIXED_SIZES[kind]
        else:
            raise WireError(f"field {number} has the unknown wire type {kind}")
        if number == 0:
            raise WireError("a field has the number 0")
        if position > size:
            raise WireError(f"field {number} is cut short by {position - size:,} bytes")
        yield Field(number, kind, message[start:position], message[first:position])


def floats(occurrences: Sequence[Field], dtype: DTypeLike) -> NDArray[Any]:
    """A repeated field of 4- or 8-byte numbers, packed or not.

    The usual single packed run comes back as a read-only view, which need not be aligned.
    """
    item = np.dtype(dtype).newbyteorder("<")
    for field in occurrences:
        field._expect(DELIMITED, FIXED32 if item.itemsize == 4 else FIXED64)
        if len(field.payload) % item.itemsize:
            raise WireError(f"field {field.number} does not hold a whole number of values")
    if len(occurrences) == 1:
        return np.frombuffer(occurrences[0].payload, item)
    return np.frombuffer(b"".join(field.payload for field in occurrences), item)


def integers(occurrences: Sequence[Field]) -> NDArray[np.int64]:
    """A repeated field of varints, packed or not."""
    for field in occurrences:
        field._expect(DELIMITED, VARINT)
        if field.payload and field.payload[-1] & 0x80:
            raise WireError(f"field {field.number} ends inside a number")
    octets = np.frombuffer(b"".join(field.payload for field in occurrences), np.uint8)
    ends = np.flatnonzero(octets < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    longest = int(lengths.max(initial=0))
    if longest > _LONGEST_VARINT:
        raise WireError("a number is longer than 64 bits")
    starts, values = ends - lengths, np.zeros(len(ends), np.uint64)
    for place in range(longest):
        longer = lengths > place
        values[longer] |= (octets[starts[longer] + place] & 0x7F).astype(np.uint64) << np.uint64(7 * place)
    return values.view(np.int64)


def encode_varint(value: int) -> bytes:
    """An integer as a varint; a negative one in two's complement, as int32 and int64 fields store it."""
    value &= _UINT64_MASK
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def header(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a message, string or packed field."""
    return encode_varint(number << 3 | DELIMITED) + encode_varint(length)


def read_varint(data: memoryview, position: int) -> tuple[int, int]:
    """The unsigned varint at `position`, and the position after it."""
    try:
        value = data[position]
        if value < 0x80:
            return value, position + 1
        value &= 0x7F
        for place in range(1, _LONGEST_VARINT):
            octet = data[position + place]
            value |= (octet & 0x7F) << 7 * place
            if octet < 0x80:
                return value & _UINT64_MASK, position + place + 1
    except IndexError:
        raise WireError("the data ends inside a number") from None
    raise WireError("a number is longer than 64 bits")
