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
from graphport.errors import InputError, VerificationError
from graphport.options import Options
from graphport.report.summary import Report


class Attempt(NamedTuple):
    source: Path
    status: Literal["done", "refused", "mismatch", "crashed"]
    report: Report | None = None
    error: str = ""


def output_paths(sources: Sequence[Path], folder: Path, suffix: str) -> list[Path]:
    """Each source's own name. Those that share one, as `a/model.onnx` and `b/model.onnx` do, get their folder's too."""
    whole = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 - a link keeps its own name
    names = [source.name if source.is_dir() else source.stem for source in whole]
    for longer in (
        lambda source, name: f"{source.parent.name}-{name}",
        lambda source, name: name + source.suffix,
    ):
        counts = Counter(name.lower() for name in names)
        names = [
            longer(s, name) if counts[name.lower()] > 1 else name
            for s, name in zip(whole, names, strict=True)
        ]
    outputs = [folder / f"{name}.{suffix}" for name in names]
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{count} sources would be written to {name}.{suffix}. Convert them in separate runs."
        )
    if clash := {output.resolve() for output in outputs} & {source.resolve() for source in sources}:
        raise InputError(
            f"--out-dir {folder} would overwrite the source {min(clash)}. Choose another folder."
        )
    return outputs


def convert_all(
    sources: Sequence[Path], outputs: Sequence[Path], options: Options, jobs: int, prepare: Callable[[], None]
) -> Iterator[Attempt]:
    """The attempts in the order of `sources`. `prepare` runs in each worker, to load plug-ins there."""
    work = list(zip(sources, outputs, strict=True))
    if jobs == 1:
        yield from (_attempt(source, output, options) for source, output in work)
        return
    with ProcessPoolExecutor(min(jobs, len(work)), initializer=prepare) as pool:
        futures = [pool.submit(_attempt, source, output, options) for source, output in work]
        for (source, output), future in zip(work, futures, strict=True):
            try:
                yield future.result()
            except BrokenProcessPool:  # one worker died, and took the work of all with it
                if len(work) == 1:
                    yield Attempt(source, "crashed", error="the process died, perhaps for lack of memory")
                else:
                    yield from convert_all([source], [output], options, jobs, prepare)


def _attempt(source: Path, output: Path, options: Options) -> Attempt:
    try:
        return Attempt(source, "done", convert_with(source, output, options).report)
    except (InputError, VerificationError) as error:
        return Attempt(source, "refused" if isinstance(error, InputError) else "mismatch", error=str(error))
    except Exception:
        return Attempt(source, "crashed", error=traceback.format_exc())
