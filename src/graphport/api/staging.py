"""Writing so that an existing output stays whole, whenever the process stops."""

import gc
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphport.errors import InputError
from graphport.formats import wire


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder for the length of a block. Where Windows will not delete a mapped file, that is no failure."""
    with tempfile.TemporaryDirectory(prefix=".graphport-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def check_writable(output: Path) -> None:
    """Refuse before the work what would fail after it."""
    with _writing(output):
        if output.exists() and not output.is_file():
            raise InputError(
                f"Cannot write {output}: it is {'a folder' if output.is_dir() else 'not a file'}."
            )
        if not output.parent.is_dir():
            raise InputError(f"Cannot write {output}: there is no folder {output.parent}. Create it first.")


@contextmanager
def staged(output: Path, spared: Collection[Path] = ()) -> Iterator[Path]:
    """A path of the same name in a hidden folder. If the block succeeds, what it wrote there moves into place.

    The data files of the model that it replaces are removed, but for those in `spared`.
    """
    check_writable(output)
    with _writing(output):
        destination = Path(os.path.realpath(output)) if output.is_symlink() else output
        with scratch_folder(destination.parent) as folder:
            yield folder / output.name
            _publish(folder / output.name, destination, spared)


@contextmanager
def _writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror or error}.") from error


def _publish(draft: Path, destination: Path, spared: Collection[Path]) -> None:
    """External data has its checksum in its name, so it can move first without harming the old model."""
    companions = [file for file in draft.parent.iterdir() if file != draft]
    replaced = _data_of(destination, draft.name) - {file.name for file in companions}
    for file in (*companions, draft):
        with file.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # there may be no old file, and some file systems have no modes
            shutil.copymode(destination, file)
        _move(file, destination if file == draft else destination.with_name(file.name))
    for name in replaced:
        with suppress(OSError):  # the new model is in place, and does not need it gone
            if not any(map(destination.with_name(name).samefile, spared)):
                destination.with_name(name).unlink()


def _move(file: Path, destination: Path) -> None:
    try:
        file.replace(destination)
    except PermissionError:  # on Windows, while a graph that awaits collection still maps either file
        gc.collect()
        file.replace(destination)


def _data_of(model: Path, written_as: str) -> set[str]:
    """The data files that we wrote for this model. One that it does not name may be a renamed model's."""
    ours = re.compile(re.escape(written_as) + r"\.[0-9a-f]{8}\.data")
    names = [file.name for file in model.parent.iterdir() if ours.fullmatch(file.name)]
    with suppress(InputError):  # a model that is missing, or only a Git LFS pointer, names none
        return {name for name in names if re.search(re.escape(os.fsencode(name)), wire.map_file(model))}
    return set()
