"""`graphport inspect` and `graphport view`"""

import dataclasses
from pathlib import Path
from typing import Any

import click

from graphport.cli import flags
from graphport.cli.terminal import say, say_json
from graphport.errors import InputError


@click.command()
@click.argument("model", type=flags.FILE)
@flags.reading
@flags.as_json
def inspect(model: Path, *, as_json: bool, **keywords: Any) -> None:
    """Show a model's inputs, outputs, operators and size, and what would block each target."""
    from graphport.api import inspecting
    from graphport.api.keywords import ReadKeywords, options_from
    from graphport.report.inspection import inspection_lines

    found = inspecting.inspect(model, options_from(keywords, ReadKeywords))
    if as_json:
        say_json(dataclasses.asdict(found))
    else:
        say("\n".join(inspection_lines(found)))


@click.command()
@click.argument("model", type=flags.FILE)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Serve on this port. Default: a free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def view(model: Path, *, port: int, no_browser: bool) -> None:
    """Open a model in Netron, served on this machine only, until Ctrl-C."""
    try:
        import netron
    except ImportError:
        raise InputError(
            '`graphport view` needs Netron. In graphport\'s folder: pip install ".[view]"'
        ) from None
    file = model / "saved_model.pb" if model.is_dir() else model
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    try:
        host, port = netron.start(str(file), address=("127.0.0.1", port), browse=not no_browser)
    except (OSError, ValueError) as error:
        raise InputError(f"--port {port}: {error}") from None
    say(f"Serving {file} at http://{host}:{port}. Ctrl-C stops it.")
    netron.wait()
