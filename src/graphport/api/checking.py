"""Verifying a conversion: what serves as the reference, and which rewrite is to blame for a mismatch."""

from collections.abc import Callable
from pathlib import Path

from graphport import graph
from graphport.api.model import Origin
from graphport.options import Options
from graphport.report.summary import Verdict
from graphport.rewrite import Journal


class Check:
    """Entered right after reading, so that the reference can run while the graph is rewritten."""

    def __init__(self, source: graph.Model, origin: Origin | None, options: Options, scratch: Path) -> None:
        """`origin` is `None` for a model that no file stands for. `scratch` is a folder that goes afterwards."""

    def __enter__(self) -> "Check":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def judge(
        self, result: graph.Model, path: Path, journal: Journal, redo: Callable[[int], graph.Model]
    ) -> Verdict | None:
        """`path` holds `result`. `redo(n)` converts again with only the first `n` of `journal.rewrites`."""
        return None


def compare_models(
    first: tuple[graph.Model, Origin | None], second: tuple[graph.Model, Origin | None], data: Path | None
) -> Verdict:
    raise NotImplementedError
