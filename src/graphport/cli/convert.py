"""`graphport convert`"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from graphport.cli import flags
from graphport.cli.terminal import progress_bar, say


def _choice(name: str, *choices: str, help: str) -> Callable[[flags.F], flags.F]:
    return click.option(name, type=click.Choice(["keep", *choices]), default="keep", help=help)


@click.command()
@click.argument("source", type=flags.FILE)
@click.option(
    "-o", "--out", type=flags.FILE, required=True, metavar="FILE", help="The .onnx or .tflite to write."
)
@flags.reading
@_choice(
    "--io-layout", "channels-first", "channels-last", help="The layout in which you feed and read images."
)
@click.option("--opset", type=int, metavar="N", help="Convert to this ONNX opset, up or down.")
@click.option("--exact", is_flag=True, help="Use only rules that keep every bit.")
@click.option("--skip", multiple=True, metavar="RULE", help="Do not use this rule.")
@click.option("--only", multiple=True, metavar="RULE", help="Use only these rules.")
@click.option("--allow-lossy-casts", is_flag=True, help="Also drop round trips of Casts that round.")
@_choice("--state-layout", "native", help="TensorFlow training steps: the layout of variables.")
@click.option("--streamline", is_flag=True, help="QONNX: leave integer layers and thresholds, for FINN.")
@click.option("--qonnx-channels-last", is_flag=True, help="QONNX: write its channels-last operators.")
@click.option("--expand-qonnx", is_flag=True, help="QONNX: write standard operators only.")
@click.option("--float16-weights", is_flag=True, help="TFLite: store float weights at half the size.")
@_choice("--io-type", "int8", "uint8", "int32", help="TFLite: drop quantizers at the ends, or narrow int64.")
@flags.data
@click.option(
    "--no-verify", "verify", is_flag=True, flag_value=False, default=True, help="Do not run the result."
)
@click.option("--require-verified", is_flag=True, help="Fail if the result could not be verified.")
@flags.as_json
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
@click.option("-v", "--verbose", is_flag=True, help="Also list the rewrites that were made and declined.")
def convert(source: Path, out: Path, *, as_json: bool, quiet: bool, verbose: bool, **keywords: Any) -> None:
    """Convert SOURCE to a lean, verified model.

    SOURCE is an .onnx, .tflite, Caffe .prototxt or .caffemodel, TensorFlow .pb, .pbtxt or .meta, or a SavedModel
    folder. Exit status: 0 done, 2 bad input or flags, 3 verification failed.
    """
    if keywords["verify"]:  # the runtime starts up on another core while this process imports
        from graphport.runtimes.process import warm_up

        warm_up("onnx", *["tflite"] * (out.suffix.lower() == ".tflite"))
    from graphport.api.conversion import convert_with
    from graphport.api.keywords import ConvertKeywords, options_from
    from graphport.report.text import conversion_lines

    with progress_bar(shown=not quiet) as progress:
        report = convert_with(source, out, options_from(keywords, ConvertKeywords), progress).report
    if as_json:
        click.echo(json.dumps(report.as_dict(), indent=1))
    elif not quiet:
        say("\n".join(conversion_lines(report, verbose=verbose)))
    for warning in report.warnings:
        say(f"Warning: {warning}", err=True)
    if report.verification and report.verification.status != "verified":
        say(f"Warning: {report.verification.summary()}", err=True)
