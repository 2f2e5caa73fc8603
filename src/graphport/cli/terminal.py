"""What the terminal gets: text, the progress bar and the exit status."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from graphport.report import to_json

#: Control characters, those that turn the direction of writing, and halves of surrogate pairs.
_UNPRINTABLE = "[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


class Exit:
    """The exit statuses."""

    DONE, BUG, BAD_INPUT, MISMATCH, INTERRUPTED = 0, 1, 2, 3, 130


def printable(text: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def say(text: str, *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)


def say_json(contents: object) -> None:
    click.echo(to_json(contents, indent=1))


@contextmanager
def progress_bar(*, shown: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """A function to call with a stage, how much of it is done and its total; or `None` off a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:28}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)

        def update(stage: str, done: int, total: int) -> None:
            bar.tasks[0].total = total or None  # `update` cannot make a bar indefinite again
            bar.update(task, description=printable(stage), completed=done)

        yield update
