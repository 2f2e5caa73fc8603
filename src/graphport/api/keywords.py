"""From the keyword arguments of the public functions to `Options`."""

import dataclasses
import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from graphport.errors import InputError
from graphport.options import IoLayout, Options, RequestedShape

#: ONNX holds a size in an int64.
MAX_SIZE = 2**63 - 1


class ReadKeywords(TypedDict, total=False):
    weights: str | PathLike[str] | None
    inputs: Mapping[str, Sequence[int | str] | None] | Iterable[str]
    outputs: Iterable[str]
    consts: Mapping[str, object]
    signature: str | None
    freeze_initializers: bool


class RewriteKeywords(TypedDict, total=False):
    opset: int | None
    io_layout: IoLayout
    state_layout: Literal["keep", "native"]
    exact: bool
    skip: Iterable[str]
    only: Iterable[str]
    allow_lossy_casts: bool
    allow_narrowing: bool
    streamline: bool
    qonnx_channels_last: bool
    expand_qonnx: bool
    float16_weights: bool
    split_transposes: bool
    io_type: Literal["keep", "int8", "uint8", "int32"]
    verify: bool
    require_verified: bool
    data: str | PathLike[str] | None


class ConvertKeywords(ReadKeywords, RewriteKeywords, total=False):
    report: str | PathLike[str] | None


def options_from(keywords: Mapping[str, Any], allowed: type) -> Options:
    if unknown := keywords.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in given.keys() & {"weights", "data", "report"}:
        given[name] = Path(given[name])
    for name in given.keys() & {"outputs", "skip", "only"}:
        given[name] = _words(given[name])
    if "inputs" in given:
        inputs = given["inputs"]
        pairs = inputs.items() if isinstance(inputs, Mapping) else map(_parse_input, _words(inputs))
        given["inputs"] = {name: None if shape is None else _shape(name, shape) for name, shape in pairs}
    options = Options(**given)
    for field in dataclasses.fields(options):
        choices = typing.get_args(field.type) if typing.get_origin(field.type) is Literal else None
        if choices and getattr(options, field.name) not in choices:
            raise InputError(f"{field.name} must be one of {', '.join(choices)}.")
    if options.require_verified and not options.verify:
        raise InputError("--require-verified and --no-verify contradict each other.")
    return options


def _parse_input(text: str) -> tuple[str, RequestedShape | None]:
    """`name`, `name=1,3,h,w`, or `name=` for a scalar."""
    name, equals, sizes = text.rpartition("=")
    if not equals:
        if re.fullmatch(r"[\[(]?-?\d+(, ?-?\d+)+[\])]?", text):
            raise InputError(
                f"--input {text}: put the input's name first, as in image={text}. `graphport inspect` lists the names."
            )
        return text, None
    words = [word.strip() for word in sizes.strip().strip("[]()").split(",")]
    return name, tuple(int(word) if word.lstrip("-").isdecimal() else word for word in words if word)


def _shape(name: str, sizes: Iterable[Any]) -> RequestedShape:
    """-1, `?` and `None` are common ways to say "any size". Each such axis gets a word of its own."""
    shape: list[int | str] = []
    for axis, size in enumerate(sizes):
        if size in (-1, "?", None, "None"):
            shape.append(f"{name}_{axis}")
        elif isinstance(size, str) and size.isidentifier():
            shape.append(size)
        elif not isinstance(size, str) and int(size) == size and 0 <= size <= MAX_SIZE:
            shape.append(int(size))
        else:
            raise InputError(
                f"--input {name}: {size!r} is neither a size nor a word. Write {name}=1,3,height,width."
            )
    return tuple(shape)


def _words(words: Iterable[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)
