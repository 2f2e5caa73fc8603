"""The `graphport` command. A command imports what it needs when it runs, so that `--help` is quick."""

import gc
import os
import signal
import sys
from collections.abc import Sequence

import click

from graphport.cli.compare import compare
from graphport.cli.convert import convert
from graphport.cli.inspect import inspect, view
from graphport.cli.rules import rules
from graphport.cli.terminal import say
from graphport.errors import InputError, VerificationError

EXIT_BAD_INPUT, EXIT_MISMATCH, EXIT_INTERRUPTED = 2, 3, 130
#: A graph is millions of small objects that all stay alive. At Python's default of 700 the collector would
#: walk them again and again, for a third of the time.
OBJECTS_PER_COLLECTION = 200_000


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 116},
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
    except MemoryError:
        say("Error: the model needs more memory than this machine has.", err=True)
        return EXIT_BAD_INPUT
    except click.Abort:
        return EXIT_INTERRUPTED
    except (InputError, VerificationError) as error:
        say(f"Error: {error}", err=True)
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_MISMATCH


def program() -> None:
    """The whole process is ours here, so this also sets what a library must leave alone."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` clears drafts away too
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    status = main()
    gc.freeze()  # spares the exit one last walk
    sys.exit(status)
