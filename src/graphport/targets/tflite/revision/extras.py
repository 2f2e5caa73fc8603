"""What a file holds besides its graph: metadata, and the files that are packed behind it."""

import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from graphport.errors import InputError
from graphport.graph import Array
from graphport.targets.tflite.revision.linked import File, save

DESCRIPTION = b"TFLITE_METADATA"
#: TFLite Micro finds tensors through these, by their index, and cannot do without them.
BINDING = (b"OfflineMemoryAllocation", b"COMPRESSION_METADATA")
#: It lists operators by their index. Without it, LiteRT keeps all operators with side effects in their order.
_ORDER = b"model_control_dependencies"
_RUNTIME = b"min_runtime_version"
#: Builtins are numbered as they were added. All up to ADD_N were in release 1.14.
_LAST_OF_RELEASE_1 = 106


def true_metadata(source: File, result: File, warnings: list[str]) -> list[tuple[bytes, Array | None]]:
    """The source's entries that still hold for a result with another graph."""
    stale = [name for name, _ in source.metadata if name in (*BINDING, _ORDER)]
    warnings += [
        f"The metadata {name.decode()} is left out, since it lists the source's tensors or operators by number."
        for name in stale
    ]
    if _RUNTIME in dict(source.metadata) and (newer := _newer_kernels(source, result)):
        stale.append(_RUNTIME)
        warnings.append(f"{_RUNTIME.decode()} is left out, since the result also needs {', '.join(newer)}.")
    return [(name, data) for name, data in source.metadata if name not in stale]


def _newer_kernels(source: File, result: File) -> Sequence[str]:
    """Those that a runtime may lack although it runs the source."""
    had: dict[str, int] = {}
    for operator in source.operators:
        had[operator.kind] = max(operator.code.version, had.get(operator.kind, 0))
    needed = {(each.kind, each.code.version): each.code.builtinCode for each in result.operators}
    return [
        f"{kind} version {version}"
        for (kind, version), number in sorted(needed.items())
        if version > had.get(kind, 1 if number <= _LAST_OF_RELEASE_1 else 0)
    ]


def save_with_packed_files(file: File, source: Path, result: Path) -> None:
    """Labels and vocabularies form a ZIP archive behind the flatbuffer, whose offsets count from the file's start."""
    save(file, result)
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile:
        return
    try:
        with archive, zipfile.ZipFile(result, "a") as copy:
            copy.comment = archive.comment
            for entry in archive.infolist():
                with archive.open(entry) as old, copy.open(entry, "w") as new:
                    shutil.copyfileobj(old, new)
    except (zipfile.BadZipFile, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"Cannot copy the files packed into {source}: {error}. Pack them again.") from error
