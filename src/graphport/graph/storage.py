"""Keeping large weights out of memory.

Weights that were read are views of a mapped file. Those that rules compute go to a temporary file once there are
many, and are mapped back, so memory does not grow with the model even if every weight changes.
"""

import mmap
import os
import tempfile

import numpy as np

from graphport.graph.facts import Array

#: Smaller arrays are not worth a system call.
LARGE_BYTES = 1 << 18
#: Computed weights stay in memory up to this total.
RESIDENT_BYTES = 1 << 26
#: Each mapping holds a file descriptor, so one serves many arrays.
ARENA_BYTES = 1 << 28
ALIGNMENT = 64


def _mapping_of(array: Array) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None


def release(array: Array) -> None:
    """Give back the pages of the file that a large array is mapped from. They are read again if needed."""
    if array.nbytes >= LARGE_BYTES and hasattr(mmap, "MADV_DONTNEED") and (mapping := _mapping_of(array)):
        mapping.madvise(mmap.MADV_DONTNEED)


class Overflow:
    """Takes the computed weights of one conversion. Its files have no name, and go with their last array."""

    def __init__(self) -> None:
        self._resident = 0
        self._arena: mmap.mmap | None = None

    def kept(self, array: Array) -> Array:
        """An array with the same contents: this one, or a mapped copy."""
        is_computed = array.nbytes >= LARGE_BYTES and 0 not in array.strides and not _mapping_of(array)
        if not is_computed or array.dtype.kind == "O":
            return array
        self._resident += array.nbytes
        if self._resident <= RESIDENT_BYTES:
            return array
        try:
            return self._copy(array)
        except OSError:  # no room on the disk, so memory has to do
            return array

    def _copy(self, array: Array) -> Array:
        size = array.nbytes + -array.nbytes % ALIGNMENT
        if self._arena is None or self._arena.tell() + size > len(self._arena):
            self._arena = _new_arena(max(size, ARENA_BYTES))
        start = self._arena.tell()
        self._arena.seek(start + size)
        copy = np.frombuffer(self._arena, array.dtype, array.size, start).reshape(array.shape)
        copy[...] = array
        release(copy)
        return copy


def _new_arena(size: int) -> mmap.mmap:
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk must fail here, and not as a signal at a later write
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)
