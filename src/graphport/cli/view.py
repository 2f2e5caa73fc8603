"""`graphport view`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from graphport.cli import flags
from graphport.cli.terminal import say
from graphport.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

LOOPBACK = "127.0.0.1"


@click.command(short_help="Open a model in Netron.")
@click.argument("model", type=flags.FILE)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Serve on this port. Default: a free one.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def view(model: Path, *, port: int, no_browser: bool) -> None:
    """Open a model in Netron, served on this machine only, until Ctrl-C."""
    import logging

    try:
        import netron
    except ImportError:
        raise InputError("`graphport view` needs Netron: pip install netron") from None
    file = model / "saved_model.pb" if model.is_dir() else model
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    logging.getLogger("netron").setLevel(logging.WARNING)  # it would print the address too
    try:
        host, port = netron.start(str(file), address=(LOOPBACK, port), browse=not no_browser)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot serve on port {port} ({error}). Choose another with --port.") from None
    say(f"Serving {file} at http://{host}:{port} until Ctrl-C.")
    netron.wait()
