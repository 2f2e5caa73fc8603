"""The ordinary conversion of one part of a source that its target edits."""

from dataclasses import dataclass
from pathlib import Path

from graphport import graph, targets
from graphport.api import pipeline
from graphport.api.model import Model, model_of
from graphport.api.options import Options
from graphport.ops.refusal import require_runnable
from graphport.ops.validity import blaming_invalid_nodes
from graphport.rewrite import Journal


@dataclass(frozen=True)
class Converted:
    source: Model
    result: graph.Model
    path: Path
    journal: Journal


def convert_part(part: Path, path: Path, options: Options, journal: Journal) -> Converted:
    model = model_of(part, options)
    with blaming_invalid_nodes(model._core):
        require_runnable(model._core)
        result = pipeline.transform(model._core, options, targets.name_for(path), journal)
        targets.write(result, path)
    return Converted(model, result, path, journal)
