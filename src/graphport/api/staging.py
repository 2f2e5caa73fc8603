"""Writing so that an existing output stays whole, whenever the process stops."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphport.errors import InputError


@contextmanager
def staged(output: Path) -> Iterator[Path]:
    """A path of the same name in a hidden folder. If the block succeeds, what it wrote there moves into place."""
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder.")
    destination = output.resolve() if output.is_symlink() else output
    try:
        with tempfile.TemporaryDirectory(prefix=".graphport-", dir=destination.parent) as folder:
            draft = Path(folder, output.name)
            yield draft
            _publish(draft, destination)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror or error}.") from error


def _publish(draft: Path, destination: Path) -> None:
    """External data has its checksum in its name, so it can move first without harming the old model."""
    companions = [file for file in draft.parent.iterdir() if file != draft]
    for file in (*companions, draft):
        with file.open("rb+") as written:
            os.fsync(written.fileno())
        file.replace(destination if file == draft else destination.with_name(file.name))
    if companions:
        ours = re.compile(re.escape(draft.name) + r"\.[0-9a-f]{8}\.data")
        for file in destination.parent.iterdir():
            if ours.fullmatch(file.name) and all(file.name != companion.name for companion in companions):
                file.unlink()
