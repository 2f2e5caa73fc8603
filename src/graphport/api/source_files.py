"""The files that a conversion reads, which what it writes must leave whole."""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path

from graphport import readers
from graphport.api.model import Model, Source
from graphport.errors import InputError
from graphport.options import ReadOptions


def path_of(source: Source) -> Path | None:
    if isinstance(source, Model):
        return source._origin.path if source._origin else None
    return Path(source) if isinstance(source, str | PathLike) else None


def is_among(path: Path, files: Iterable[Path | None]) -> bool:
    """Links and the case of letters may give one file several names."""
    for file in filter(None, files):
        with suppress(OSError):
            if path.samefile(file):
                return True
    return False


def data_of(source: Path | None, options: ReadOptions) -> list[Path]:
    """The data files that a model names. Whatever is wrong with the model is left for its reader to say."""
    with suppress(InputError):
        return readers.for_path(source, options.from_format).data_files(source) if source else []
    return []


def require_apart(flag: str, written: Path, read: Iterable[Path | None]) -> None:
    if is_among(written, read):
        raise InputError(
            f"{flag} {written} would overwrite a file that the conversion needs. Choose another name."
        )
