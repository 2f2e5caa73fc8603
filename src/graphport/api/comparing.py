"""Whether two models, from any tools and in any formats, compute the same."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from graphport.api import formats
from graphport.api.checking import Judge
from graphport.api.conversion import load
from graphport.api.model import Model, Source
from graphport.api.staging import scratch_folder
from graphport.api.subjects import RUNTIMES, References, Scratch
from graphport.errors import InputError
from graphport.verify import Subject, Verification, fits, is_loadable, paired


def compare_models(first: Source, second: Source, data: str | PathLike[str] | None) -> Verification:
    """Run both on the same inputs. Inputs and outputs may differ in name, order, layout and quantization."""
    with scratch_folder() as folder:
        scratch = Scratch(folder)
        references, results = (
            _subjects(first, scratch, "the first model"),
            _subjects(second, scratch, "the second model"),
        )
        # Tensors cannot be looked at inside TensorFlow, so it can only be the reference.
        result = next((s for s in results if s.format != "tensorflow" and fits(s)), None)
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


def _subjects(source: Source, scratch: Scratch, name: str) -> Iterable[Subject]:
    try:
        model: Model = load(source)
    except InputError:
        # LiteRT may run a file with operators that we cannot read.
        if not isinstance(source, str | PathLike) or formats.format_of(Path(source)) != "tflite":
            raise
        if not is_loadable(subject := Subject(Path(source), "tflite", f"{source} in {RUNTIMES['tflite']}")):
            raise
        return [subject]
    return References(model._core, model._origin, scratch, str(model._origin.path) if model._origin else name)
