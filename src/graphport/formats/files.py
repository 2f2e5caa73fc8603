"""What the first bytes of a file tell, whatever its format."""

import re
from pathlib import Path

from graphport.errors import InputError

_HEAD_BYTES = 1 << 14
_LFS_POINTER = b"version https://git-lfs"
#: Protobuf's tags and lengths are among these bytes, and text has none of them.
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def head_of(path: Path) -> bytes:
    """The start of a file. Why a path is no readable file is left for its reader to say."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


def holds_text(path: Path) -> bool:
    """Tells protobuf's text forms from its binary form, for a file whose suffix does not."""
    head = head_of(path)
    return bool(head) and not _CONTROL.search(head)


def refuse_lfs_pointer(path: Path, contents: bytes | memoryview) -> None:
    """A clone without Git LFS has three lines of text in place of each large file."""
    if contents[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`.")
