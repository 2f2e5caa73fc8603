"""ONNX's text forms: its own syntax, protobuf's text format, and JSON. The `onnx` package parses each."""

import re
from pathlib import Path

import onnx

from graphport.errors import InputError
from graphport.formats.files import holds_text

#: `<ir_version: 8>`, or at once `name (float[2] x) =>`, after any comments.
_OWN_SYNTAX = re.compile(r"(?:\s|#[^\n]*\n)*(?:<|[\w\"]+\s*\()")
_LONGEST_CAUSE = 300


def is_text(path: Path) -> bool:
    return path.suffix.lower() != ".onnx" and holds_text(path)


def parse_text(path: Path) -> onnx.ModelProto:
    """The contents tell the form, since suffixes such as `.txt` serve for all three."""
    from google.protobuf import json_format, text_format
    from onnx import parser

    from graphport.formats.prototxt import text_of

    text, form = text_of(path), "protobuf's text format"
    try:
        if text.lstrip().startswith("{") or path.suffix.lower() in (".json", ".onnxjson"):
            form = "JSON"
            return json_format.Parse(text, onnx.ModelProto())
        if _OWN_SYNTAX.match(text):
            form = "ONNX's text syntax"
            return parser.parse_model(text)
        return text_format.Parse(text, onnx.ModelProto())
    except (json_format.Error, text_format.Error, parser.ParseError) as error:
        said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    except (
        IndexError,
        RuntimeError,
        ValueError,
    ) as error:  # a number out of range, or blocks nested too deep
        said = str(error)
    cause = " ".join(said.partition("Available Fields")[0].split())
    if len(cause) > _LONGEST_CAUSE:  # the parsers quote the whole line, which may hold a weight
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    raise InputError(f"{path} is not an ONNX model in {form}: {cause.rstrip('.')}.")
