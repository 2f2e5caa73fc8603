"""Whether two models, from any tools and in any formats, compute the same."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from graphport import readers
from graphport.api.checking import Judge
from graphport.api.model import Source, model_of
from graphport.api.staging import scratch_folder
from graphport.api.subjects import References, Scratch
from graphport.errors import InputError
from graphport.options import ReadOptions
from graphport.verify import Subject, Verification, fits, is_loadable, paired


def compare_models(
    first: Source, second: Source, data: str | PathLike[str] | None, options: ReadOptions
) -> Verification:
    """Run both on the same inputs. Inputs and outputs may differ in name, order, layout and quantization."""
    with scratch_folder() as folder:
        scratch = Scratch(folder)
        references = _subjects(first, options, scratch, "the first model")
        try:
            results = _subjects(second, ReadOptions(), scratch, "the second model")
        except InputError as error:
            if "--from" not in str(error):
                raise
            raise InputError(
                f"{error} That flag applies to the first model, so name this one first."
            ) from None
        result = next((s for s in results if s.shows_tensors and fits(s)), None)
        if result is None:
            return Verification("unverified", "the second model has no form that a runtime takes")
        pairings = []

        def adapted(reference: Subject) -> Subject:
            pairings.append(paired(replace(reference, thorough=True), replace(result, thorough=True)))
            return pairings[-1].reference

        candidates = map(adapted, filter(fits, references))
        with contextlib.closing(Judge(candidates, None if data is None else Path(data))) as judge:
            judge.settle()
            outcome = judge.judge(pairings[-1].result if pairings else result)
    return replace(outcome, notes=(*(pairings[-1].notes if pairings else ()), *outcome.notes))


def _subjects(source: Source, options: ReadOptions, scratch: Scratch, name: str) -> Iterable[Subject]:
    try:
        model = model_of(source, options)
    except InputError:
        if isinstance(source, str | PathLike) and (subject := _unread(Path(source), options, scratch)):
            return [subject]
        raise
    return References(model._core, model._origin, scratch, str(model._origin.path) if model._origin else name)


def _unread(path: Path, options: ReadOptions, scratch: Scratch) -> Subject | None:
    """A file's own runtime may run operators that we cannot read, but only in the model as it stands."""
    changes = (options.inputs, options.outputs, options.consts, options.input_datatypes)
    if any(changes) or options.signature or options.weights:
        return None
    try:
        reference = readers.for_path(path, options.from_format).reference(path, options, scratch.new_folder)
    except InputError:
        return None
    if isinstance(reference, str) or not reference.stands_alone:
        return None
    subject = Subject(reference.path, reference.runtime, f"{path} in {reference.title}")
    return subject if is_loadable(subject) else None
