"""The `graphport` command. A command imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Sequence

import click

from graphport.cli.compare import compare
from graphport.cli.convert import convert
from graphport.cli.inspect import inspect, view
from graphport.cli.rules import rules
from graphport.cli.terminal import say
from graphport.errors import InputError, VerificationError

EXIT_BAD_INPUT, EXIT_MISMATCH, EXIT_INTERRUPTED = 2, 3, 130


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[convert, compare, inspect, rules, view],
)
@click.version_option(package_name="graphport")
def graphport() -> None:
    """Convert neural networks to lean, verified ONNX and TFLite."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and give its exit status. Only a bug of ours ends in a traceback, and status 1."""
    try:
        return graphport.main(arguments, "graphport", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return EXIT_BAD_INPUT
    except click.Abort:
        return EXIT_INTERRUPTED
    except (InputError, VerificationError) as error:
        say(f"Error: {error}", err=True)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_MISMATCH
