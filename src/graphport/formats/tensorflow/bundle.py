"""Checkpoints: a LevelDB table (`.index`) that says where in the `.data` files each tensor lies.

Every block of the table and every tensor carries a checksum, and each is checked when it is read.
"""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from graphport.errors import InputError
from graphport.formats import wire
from graphport.formats.tensorflow.messages import parse
from graphport.formats.tensorflow.tensors import from_bytes, stored_form

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER = 48
_SNAPPY = 1
_CHECKSUM_OFFSET = 0xA282EAD8
_CHECKSUM_CHUNK = 1 << 20
_WHOLE_AXIS = -1


class Bundle:
    """The tensors of the checkpoint whose files begin with `prefix`."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self._shards: dict[int, memoryview] = {}
        index = Path(f"{prefix}.index")
        if prefix.is_file() and not index.exists():
            raise InputError(
                f"{prefix} has no .index beside it. If it is a checkpoint from before TensorFlow 0.12, "
                "restore it in TensorFlow and save it again."
            )
        table = wire.map_file(index)
        try:
            self._entries = dict(_table_entries(table))
            header = parse("BundleHeader", self._entries[b""]).message
        except (InputError, IndexError, KeyError, struct.error) as error:
            cause = error if isinstance(error, InputError) else "it is not a checkpoint's index"
            raise InputError(f"{index} is damaged: {cause}. Copy or save the variables again.") from None
        if header.endianness:
            raise InputError(f"{index} was saved on a big-endian machine. Save it on a little-endian one.")
        self._shard_count: int = header.num_shards

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._entries

    def read(self, key: str) -> NDArray[Any]:
        """The tensor stored under `key`: a view of the file, unless it was saved in slices."""
        try:
            entry = self._entry(key.encode())
            return self._joined(key, entry) if entry.slices else self._stored(entry)
        except InputError as error:
            raise InputError(
                f"Cannot restore {key!r} from the variables at {self.prefix}: {str(error).rstrip('.')}. "
                "Copy or save the model again, with all its files."
            ) from None

    def _entry(self, key: bytes) -> Any:
        if key not in self._entries:
            raise InputError("the index does not list it")
        return parse("BundleEntry", self._entries[key]).message

    def _stored(self, entry: Any) -> NDArray[Any]:
        if entry.shard_id not in self._shards:
            name = f"{self.prefix}.data-{entry.shard_id:05}-of-{self._shard_count:05}"
            self._shards[entry.shard_id] = wire.map_file(Path(name))
        data = self._shards[entry.shard_id][entry.offset : entry.offset + entry.size]
        if len(data) != entry.size:
            raise InputError("the data file is cut short")
        dtype, shape = stored_form(entry.dtype, entry.shape)
        if dtype.hasobject:
            raise InputError("variables that hold strings are not supported")
        if checksum(data) != entry.crc32c:
            raise InputError("its bytes fail their checksum, so the data file is damaged")
        return from_bytes(data, dtype, shape)

    def _joined(self, key: str, entry: Any) -> NDArray[Any]:
        dtype, shape = stored_form(entry.dtype, entry.shape)
        parts = []
        for part in entry.slices:
            extents = [(axis.start, axis.length or _WHOLE_AXIS) for axis in part.extent]
            place = tuple(slice(start, None if size < 0 else start + size) for start, size in extents)
            parts.append((place, self._stored(self._entry(slice_key(key, extents)))))
        if sum(array.size for _, array in parts) != math.prod(shape):
            raise InputError("its slices do not add up to its shape")
        whole = np.zeros(shape, dtype)
        for place, array in parts:
            if len(place) != whole.ndim or whole[place].shape != array.shape:
                raise InputError("one of its slices does not fit its shape")
            whole[place] = array
        return whole


def checksum(data: memoryview) -> int:
    """CRC-32C, rotated and offset as LevelDB stores it."""
    crc = 0
    for start in range(0, len(data), _CHECKSUM_CHUNK):  # the library takes no views, so copy little by little
        crc = google_crc32c.extend(crc, bytes(data[start : start + _CHECKSUM_CHUNK]))
    return ((crc >> 15 | crc << 17) + _CHECKSUM_OFFSET) & 0xFFFFFFFF


def slice_key(name: str, extents: list[tuple[int, int]]) -> bytes:
    """The key of one slice of a partitioned variable, from its start and length on each axis."""
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + name.encode() + b"\0\1\1" + bytes([len(extents) & 0xFF]) + numbers


def _ordered(number: int) -> bytes:
    """A code that sorts like the numbers: n bytes begin with n one-bits, all inverted if negative."""
    if number < 0:
        return bytes(~octet & 0xFF for octet in _ordered(~number))
    length = number.bit_length() // 7 + 1
    return (((1 << length) - 1) << 7 * length | number).to_bytes(length, "big")


def _table_entries(table: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    footer = table[-_FOOTER:]
    if len(footer) < _FOOTER or footer[-len(_MAGIC) :] != _MAGIC:
        raise InputError("it is cut short, or not a checkpoint's index")
    (_, _, offset, size), _ = _varints(footer, 0, 4)
    for _, handle in _block_entries(table, offset, size):
        (offset, size), _ = _varints(handle, 0, 2)
        yield from _block_entries(table, offset, size)


def _block_entries(table: memoryview, offset: int, size: int) -> Iterator[tuple[bytes, memoryview]]:
    if offset + size > len(table):
        raise InputError("a block lies beyond its end")
    compression, stored_checksum = struct.unpack_from("<BI", table, offset + size)
    if checksum(table[offset : offset + size + 1]) != stored_checksum:
        raise InputError("a block fails its checksum")
    block = table[offset : offset + size]
    if compression == _SNAPPY:
        block = _decompressed(block)
    (restarts,) = struct.unpack("<I", block[-4:])
    key, position, end = b"", 0, len(block) - 4 * (restarts + 1)
    while position < end:  # each key is stored as its difference from the one before
        (shared, new, length), start = _varints(block, position, 3)
        key = key[:shared] + block[start : start + new]
        position = start + new + length
        yield key, block[start + new : position]


def _decompressed(block: memoryview) -> memoryview:
    import cramjam

    try:
        return memoryview(bytes(cramjam.snappy.decompress_raw(bytes(block))))
    except cramjam.DecompressionError:
        raise InputError("a compressed block is broken") from None


def _varints(data: memoryview, position: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, position = wire.read_varint(data, position)
        numbers.append(number)
    return numbers, position
