"""`graphport convert A B C --out-dir DIR`"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from graphport.api.batch import Attempt, convert_all, output_paths
from graphport.api.options import Options
from graphport.cli.flags import PLUGINS, load_plugins
from graphport.cli.terminal import Exit, progress_bar, say, say_json
from graphport.errors import InputError
from graphport.report.text import table

#: The status of the run is that of the first of these that any model had.
EXIT_STATUSES = {"crashed": Exit.BUG, "mismatch": Exit.MISMATCH, "refused": Exit.BAD_INPUT, "done": Exit.DONE}


def convert_batch(
    sources: Sequence[Path],
    folder: Path,
    suffix: str,
    jobs: int,
    options: Options,
    *,
    as_json: bool,
    quiet: bool,
) -> int:
    outputs = output_paths(sources, folder, suffix)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out-dir {folder}: {error.strerror}.") from None
    prepare = partial(load_plugins, click.get_current_context().meta.get(PLUGINS, ()))
    attempts: list[Attempt] = []
    with progress_bar(shown=not quiet) as progress:
        if progress:
            progress("Converting", 0, len(sources))
        for attempt in convert_all(sources, outputs, options, jobs, prepare):
            attempts.append(attempt)
            if progress:
                progress("Converting", len(attempts), len(sources))
    if as_json:
        say_json({"models": [_as_dict(attempt) for attempt in attempts]})
    elif not quiet:
        say("\n".join(table([("Model", "Nodes", "Transposes", "Outcome", "Output"), *map(_row, attempts)])))
    for attempt in attempts:
        for line in attempt.report.cautions() if attempt.report else ():
            say(f"Warning: {attempt.source}: {line}", err=True)
        if attempt.error:
            is_named = attempt.error.startswith(str(attempt.source))
            say(f"Error: {attempt.error if is_named else f'{attempt.source}: {attempt.error}'}", err=True)
    return next(code for status, code in EXIT_STATUSES.items() if any(a.status == status for a in attempts))


def _as_dict(attempt: Attempt) -> dict[str, object]:
    details = attempt.report.as_dict() if attempt.report else {"error": attempt.error}
    return {"source": str(attempt.source), "status": attempt.status, **details}


def _row(attempt: Attempt) -> Sequence[str]:
    if (report := attempt.report) is None:
        return str(attempt.source), "", "", attempt.status, ""
    before, after = report.before, report.after
    outcome = report.verification.status if report.verification else "not verified"
    return (
        report.source,
        f"{before.nodes} -> {after.nodes}",
        f"{before.transposes} -> {after.transposes}",
        outcome,
        report.output,
    )
