"""The buffers of a TFLite file: shared when equal, aligned, and never copied into the flatbuffer builder.

A flatbuffer's offsets point forward, so a vector may lie anywhere behind its table. The tables are
built first with blank offsets; the data is then streamed behind them and the offsets filled in.
"""

import hashlib
import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from graphport.formats import tflite

ALIGNMENT = 16  # what the schema asks for, and the widest load of a NEON kernel
MAX_FLATBUFFER_BYTES = 2**31 - 1
_LENGTH = struct.Struct("<I")
_FAR = struct.Struct("<Q")


class _Buffer:
    """Stands in for the schema's BufferT, and remembers where the builder put its blank fields."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        self.far = False
        self.from_end = 0

    def Pack(self, builder: Any) -> Any:
        schema = tflite.schema()
        schema.BufferStart(builder)
        if self.far:
            schema.BufferAddSize(builder, self.array.nbytes)
            schema.BufferAddOffset(builder, 1)
        else:
            builder.PrependUint32Slot(0, 1, 0)
        self.from_end = builder.Offset()
        return schema.BufferEnd(builder)


def _raw(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Buffers:
    """Collects the constants of a file, then writes the file around them."""

    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []
        self._by_digest: dict[bytes, int] = {}

    def add(self, array: NDArray[Any]) -> int:
        """The index of the buffer with these bytes. Buffer 0 is the empty one."""
        if array.size == 0:
            return 0
        digest = hashlib.sha256(_raw(array)).digest()
        if digest not in self._by_digest:
            self._buffers.append(_Buffer(array))
            self._by_digest[digest] = len(self._buffers)
        return self._by_digest[digest]

    def write(self, model: Any, file: BinaryIO) -> None:
        """Write the schema's ModelT `model`, with these buffers as its own."""
        model.buffers = [tflite.schema().BufferT(), *self._buffers]
        tables = _packed(model)
        if len(tables) + sum(b.array.nbytes + 2 * ALIGNMENT for b in self._buffers) > MAX_FLATBUFFER_BYTES:
            # Past the reach of 32-bit offsets, buffers name their place in the file instead.
            for buffer in self._buffers:
                buffer.far = True
            tables = _packed(model)

        gaps, end = [], len(tables)
        for buffer in self._buffers:
            gaps.append(-(end + _LENGTH.size) % ALIGNMENT)
            start, field = end + gaps[-1], len(tables) - buffer.from_end
            if buffer.far:
                _FAR.pack_into(tables, field, start + _LENGTH.size)
            else:
                _LENGTH.pack_into(tables, field, start - field)
            end = start + _LENGTH.size + buffer.array.nbytes

        file.write(tables)
        for buffer, gap in zip(self._buffers, gaps, strict=True):
            file.write(bytes(gap) + _LENGTH.pack(0 if buffer.far else buffer.array.nbytes))
            file.write(_raw(buffer.array))
        file.write(bytes(ALIGNMENT))  # XNNPACK's kernels read a little past the end of their operands


def _packed(model: Any) -> bytearray:
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=tflite.FILE_IDENTIFIER)
    return bytearray(builder.Output())
