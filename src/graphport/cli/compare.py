"""`graphport compare`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from graphport.cli import flags
from graphport.cli.terminal import Exit, say, say_json

if TYPE_CHECKING:
    from pathlib import Path


@click.command(
    cls=flags.Command, short_help="Tell whether two models compute the same, and where they first differ."
)
@click.argument("first", type=flags.FILE)
@click.argument("second", type=flags.FILE)
@flags.declared("reading", "data")
@flags.plugin
@flags.as_json
def compare(first: Path, second: Path, *, data: Path | None, as_json: bool, **keywords: Any) -> int:
    """Tell whether two models compute the same, and if not, where they first differ.

    They may be in any two formats, from any tool. The flags for reading apply to FIRST, so give those with which
    SECOND was converted. Exit status: 0 they agree, 2 bad input or flags, 3 they differ or could not be compared.
    """
    import dataclasses

    from graphport.api.comparing import compare_models
    from graphport.api.options import options_from
    from graphport.options import ReadOptions

    outcome = compare_models(first, second, data, options_from(keywords, ReadOptions))
    if as_json:
        say_json(dataclasses.asdict(outcome))
    else:
        say(outcome.summary())
        for error in outcome.errors:
            say(
                f"  {error.name}, over all inputs: off by {error.absolute:.3g}, {error.relative:.2g} of its range"
            )
    return Exit.DONE if outcome.status == "verified" else Exit.MISMATCH
