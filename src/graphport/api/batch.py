"""Converting many models in one run, where a bad one does not stop the rest."""

import os
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Literal, NamedTuple

from graphport.api.conversion import convert_with
from graphport.api.options import Options
from graphport.api.source_files import data_of
from graphport.errors import OUT_OF_MEMORY, InputError, VerificationError
from graphport.report.summary import Report

#: Windows allows a pool no more.
MAX_WORKERS = 61


class Attempt(NamedTuple):
    source: Path
    status: Literal["done", "refused", "mismatch", "crashed"]
    report: Report | None = None
    error: str = ""


def output_paths(sources: Sequence[Path], folder: Path, suffix: str) -> list[Path]:
    """Each source's own name. Those that share one get their folder's in front, and then their extension too."""
    whole = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 - a link keeps its own name
    names = [source.name if source.is_dir() else source.stem for source in whole]
    for index in _ambiguous(names):
        names[index] = f"{whole[index].parent.name}-{names[index]}"
    for index in _ambiguous(names):
        names[index] += whole[index].suffix
    if left := _ambiguous(names):
        raise InputError(
            f"{len(left)} sources would share a name, such as {names[left[0]]}.{suffix}. Convert them in separate runs."
        )
    outputs = [folder / f"{name}.{suffix}" for name in names]
    if clash := {output.resolve() for output in outputs} & {source.resolve() for source in sources}:
        raise InputError(
            f"--out-dir {folder} would overwrite the source {min(clash)}. Choose another folder."
        )
    return outputs


def _ambiguous(names: Sequence[str]) -> list[int]:
    """Names that differ only in case are one file on Windows and macOS."""
    counts = Counter(name.lower() for name in names)
    return [index for index, name in enumerate(names) if counts[name.lower()] > 1]


def convert_all(
    sources: Sequence[Path],
    outputs: Sequence[Path],
    options: Options,
    jobs: int,
    prepare: Callable[[], None],
    needed: Sequence[Path] | None = None,
) -> Iterator[Attempt]:
    """The attempts in the order of `sources`. `prepare` runs in each worker, to load plug-ins there.

    No output harms the files in `needed`, which are by default the external data of all the sources.
    """
    work = list(zip(sources, outputs, strict=True))
    if needed is None:
        overwrites = any(map(os.path.lexists, outputs))
        needed = [file for source in sources for file in data_of(source, options)] if overwrites else []
    if jobs == 1:
        yield from (_attempt(source, output, options, needed) for source, output in work)
        return
    pool = ProcessPoolExecutor(min(jobs, len(work), MAX_WORKERS), initializer=prepare)
    try:
        futures = [pool.submit(_attempt, source, output, options, needed) for source, output in work]
        for (source, output), future in zip(work, futures, strict=True):
            try:
                yield future.result()
            except BrokenProcessPool:  # one worker died, and took the work of all with it
                if len(work) == 1:
                    yield Attempt(source, "crashed", error="the process died, perhaps for lack of memory")
                else:
                    yield from convert_all([source], [output], options, jobs, prepare, needed)
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every model in the queue


def _attempt(source: Path, output: Path, options: Options, needed: Sequence[Path]) -> Attempt:
    try:
        return Attempt(source, "done", convert_with(source, output, options, needed=needed).report)
    except (InputError, VerificationError) as error:
        return Attempt(source, "refused" if isinstance(error, InputError) else "mismatch", error=str(error))
    except MemoryError:
        return Attempt(source, "refused", error=OUT_OF_MEMORY)
    except Exception:
        return Attempt(source, "crashed", error=traceback.format_exc())
