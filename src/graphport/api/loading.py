"""A result that no verification has run must at least load."""

from pathlib import Path

from graphport import targets
from graphport.api import pipeline
from graphport.api.model import Model
from graphport.api.staging import scratch_folder
from graphport.errors import InputError
from graphport.targets.revising import Revision

#: What a runtime says when it is too old for a file, or the machine too small.
_RUNTIME_LIMITS = (
    "Unsupported model IR version",
    "official released",
    "bad_alloc",
    "allocate memory",
    "Killed",
)
#: What ONNX Runtime says of a graph that no runtime can take.
_INVALID = ("ShapeInferenceError", "TypeInferenceError", "Type Error")
_NEWER_KERNEL = "Didn't find op"
_UNKNOWN_OPERATOR = "is not a registered function/op"


def why_withheld(model: Model, draft: Path, *, replaces_source: bool) -> str | None:
    """Why the result of converting `model` may not be written, if it does not load and its source is no excuse."""
    if (failure := _failure(draft)) is None:
        return None
    if any(phrase in failure for phrase in _RUNTIME_LIMITS) and not replaces_source:
        return None
    if not targets.for_path(draft).lowers:
        if model._core.header is None:  # a plug-in may write operators of its own
            return None if _UNKNOWN_OPERATOR in failure else f"the result does not load: {failure}"
        if (before := _failure_of_source(model)) is not None:
            if all(any(phrase in message for phrase in _INVALID) for message in (before, failure)):
                raise InputError(f"The model is invalid: {failure}. Export the model again.")
            return None
    return f"the result does not load: {failure}"


def why_withheld_after_editing(revision: Revision, draft: Path) -> str | None:
    """The same for a result that still holds the source's own operators, which the runtime may lack."""
    if (failure := _failure(draft)) is None:
        return None
    if _failure(revision.reference) is None:
        return f"the result does not load: {failure}"
    if revision.customs or any(phrase in failure for phrase in (*_RUNTIME_LIMITS, _NEWER_KERNEL)):
        return None
    raise InputError(
        f"The model does not load in its own runtime: {failure}. Export it again, or try --rebuild."
    )


def _failure_of_source(model: Model) -> str | None:
    with scratch_folder() as folder:
        if origin := model._origin:
            reference = origin.reader.reference(origin.path, origin.options, lambda: folder)
            if not isinstance(reference, str):
                return _failure(reference.path)
        targets.write(pipeline.literal(model._core), folder / "source.onnx")
        return _failure(folder / "source.onnx")


def _failure(path: Path) -> str | None:
    from graphport.runtimes.process import Program, RunFailure, Session

    try:
        with Session(Program("loading", {"path": str(path.absolute())})):
            return None
    except RunFailure as failure:
        return str(failure)
