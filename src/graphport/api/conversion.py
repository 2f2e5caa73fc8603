"""The public functions: read, rewrite, write and verify."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from graphport import graph
from graphport.api import formats
from graphport.api.keywords import ConvertKeywords, ReadKeywords, RewriteKeywords, options_from
from graphport.api.model import Model, Origin, Source
from graphport.api.staging import staged
from graphport.errors import VerificationError
from graphport.options import Options
from graphport.passes import pipeline
from graphport.report.summary import Report, Verdict, figures_of
from graphport.rewrite import Journal

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Model", "Result", "compare", "convert", "load", "optimize", "save"]

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Result:
    """What `convert` wrote, and its account of it."""

    path: Path
    report: Report


def load(source: Source, **keywords: "Unpack[ReadKeywords]") -> Model:
    """Read a model literally, from a path or an `onnx.ModelProto`."""
    return _load(source, options_from(keywords, ReadKeywords))


def optimize(model: Source, **keywords: "Unpack[RewriteKeywords]") -> Model:
    """A leaner model that computes the same, verified unless `verify=False`. `model` is left as it is."""
    options = options_from(keywords, RewriteKeywords)
    with tempfile.TemporaryDirectory(prefix="graphport-") as folder:
        draft = Path(folder, "result.onnx") if options.verify else None
        core, report = _convert(_load(model, options), draft, options, Journal())
    return Model(core, report=report)


def save(model: Source, path: str | PathLike[str]) -> None:
    """Write `.onnx` as the model stands, or `.tflite`, for which it is lowered, optimized and verified."""
    if formats.target_of(Path(path)) == "tflite":
        convert(model, path)
        return
    with staged(Path(path)) as draft:
        formats.write(pipeline.literal(_load(model, Options())._core), draft)


def convert(source: Source, output: str | PathLike[str], **keywords: "Unpack[ConvertKeywords]") -> Result:
    """What `graphport convert` does. Each flag is a keyword."""
    return convert_with(source, Path(output), options_from(keywords, ConvertKeywords))


def compare(first: Source, second: Source, *, data: str | PathLike[str] | None = None) -> Verdict:
    """Whether two models, in any formats, compute the same."""
    from graphport.api.comparing import compare_models

    return compare_models(first, second, data)


def convert_with(source: Source, output: Path, options: Options, progress: Progress | None = None) -> Result:
    journal = Journal(progress=progress) if progress else Journal()
    pipeline.check_options(options, formats.target_of(output))
    journal.progress("Reading", 0, 0)
    model = _load(source, options)
    with staged(output) as draft:
        _, report = _convert(model, draft, options, journal)
    return Result(output, replace(report, output=str(output)))


def _load(source: Source, options: Options) -> Model:
    if isinstance(source, Model):
        if options.inputs or options.outputs or options.consts:
            return _load(source.to_proto(), options)
        return source
    if isinstance(source, onnx.ModelProto):
        from graphport.readers.onnx import from_proto

        return Model(from_proto(source, options))
    path = Path(source)
    return Model(formats.read(path, options), Origin(path, formats.format_of(path), options))


def _convert(
    model: Model, draft: Path | None, options: Options, journal: Journal
) -> tuple[graph.Model, Report]:
    source, origin = model._core, model._origin
    target = formats.target_of(draft) if draft else "onnx"
    pipeline.check_options(options, target)
    verdict = None
    with ExitStack() as stack:
        check = None
        if options.verify:
            from graphport.api.checking import Check

            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphport-")))
            check = stack.enter_context(Check(source, origin, options, scratch, target))
        result = pipeline.transform(source, options, target, journal)
        if draft:
            journal.progress("Writing", 0, 0)
            formats.write(result, draft)
        if draft and check:
            journal.progress("Verifying", 0, 0)
            verdict = check.judge(
                result,
                draft,
                journal,
                lambda count: pipeline.transform(source, options, target, Journal(limit=count)),
            )
    if verdict and (
        verdict.status == "mismatch" or (options.require_verified and verdict.status != "verified")
    ):
        raise VerificationError(verdict.summary())
    report = Report(
        source=str(origin.path) if origin else "",
        output="",
        before=figures_of(source),
        after=figures_of(result),
        verification=verdict,
        **pipeline.account(result, journal),
    )
    return result, report
