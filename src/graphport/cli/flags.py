"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from graphport.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

F = TypeVar("F", bound=Callable[..., Any])
#: The key under which a command finds the files that `--plugin` named.
PLUGINS = "graphport.plugins"


class _File(click.Path):
    """Gives a `Path`. Importing pathlib only now saves `--help` a tenth of its time."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        from pathlib import Path

        return Path(value)


FILE = _File()


def _together(*flags: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _parse_consts(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, object]:
    consts: dict[str, object] = {}
    for text in texts:
        name, equals, contents = text.rpartition("=")
        if not (equals and name):
            raise InputError(
                f"--const {text}: write NAME=VALUE, as in is_training=false or scales=0.5,1,0.8."
            )
        numbers = [_number(name, word.strip()) for word in contents.strip().strip("[]()").split(",")]
        consts[name] = numbers if len(numbers) > 1 else numbers[0]
    return consts


def _number(name: str, word: str) -> float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    try:
        return int(word) if word.lstrip("+-").isdecimal() else float(word)
    except ValueError:
        raise InputError(f"--const {name}: {word!r} is not a number, true or false.") from None


def _on_plugins(context: click.Context, _: click.Parameter, files: Sequence[Path]) -> None:
    context.meta[PLUGINS] = files
    if not context.resilient_parsing:  # pressing Tab must run nobody's code
        load_plugins(files)


def load_plugins(files: Sequence[Path]) -> None:
    import runpy
    import traceback

    for file in files:
        try:
            runpy.run_path(str(file), run_name=f"plugin_{file.stem}")
        except Exception as error:  # the user's own code, so any failure is the call's fault
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
            raise InputError(
                f"--plugin {file}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
            ) from error


plugin = click.option(
    "--plugin",
    type=FILE,
    multiple=True,
    expose_value=False,
    callback=_on_plugins,
    metavar="FILE.py",
    help="Run this file first, to register your own layers, operators or rules.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for scripts.")
data = click.option(
    "--data",
    type=FILE,
    metavar="FILE.npz",
    help="Verify on these inputs and expected outputs. May be a folder.",
)
reading = _together(
    click.option("--weights", type=FILE, metavar="FILE", help="Caffe weights, or a TensorFlow checkpoint."),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME[=1,3,h,w]",
        help="Cut the graph here and/or set a shape. A word is a symbolic size; NAME= is a scalar.",
    ),
    click.option(
        "--const", "consts", multiple=True, callback=_parse_consts, metavar="NAME=VALUE", help="Pin an input."
    ),
    click.option("--output", "outputs", multiple=True, metavar="NAME", help="Keep only what these need."),
    click.option("--signature", metavar="KEY", help="Which signature of a SavedModel or TFLite file."),
    click.option(
        "--freeze-initializers", is_flag=True, help="Treat ONNX inputs that have a stored value as constants."
    ),
    plugin,
)
