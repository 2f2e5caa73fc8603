"""Protobuf text, read without a schema.

Every fork of Caffe adds fields of its own, so no one schema fits. A value stays a token until someone asks
for it with a type, and a message remembers what was asked for. What is left over is thus exactly what the
reader does not know, and can be reported instead of ignored.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple, TypeVar

from google.protobuf import text_encoding, text_format

from graphport.errors import InputError
from graphport.formats.files import head_of, refuse_lfs_pointer

MAX_NESTING = 64

_T = TypeVar("_T")
_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ("'", '"')
_BARE_VALUE = re.compile(r"[\w.+-]+")
# A comment, a string, a bare value, or any other character. Protobuf's own tokenizer is much slower.
_LEXEME = re.compile(r"""#.*|"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'|[\w.+-]+|\S""")
_END = ""
_INT32 = range(-(2**31), 2**31)


class Token(NamedTuple):
    """A value that is not a message: a number, a word, or the contents of a string."""

    text: str
    line: int = 0
    quoted: bool = False


class Message:
    """Fields by name. A singular accessor without a `default` requires the field."""

    __slots__ = ("_asked", "_fields", "_ignored", "line")

    def __init__(self, line: int = 0) -> None:
        self.line = line  # 0 if it does not come from text
        self._fields: dict[str, list[Token | Message]] = {}
        self._asked: set[str] = set()
        self._ignored: tuple[str, ...] = ()

    def add(self, name: str, value: "Token | Message") -> None:
        self._fields.setdefault(name, []).append(value)

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def integers(self, name: str, least: int = _INT32.start) -> list[int]:
        values = self._tokens(name, _parse_int32, "a 32-bit integer")
        if values and min(values) < least:
            raise self._error(name, f"must be at least {least}, not {min(values)}")
        return values

    def numbers(self, name: str) -> list[float]:
        return self._tokens(name, text_format.ParseFloat, "a number")

    def texts(self, name: str) -> list[str]:
        """Strings, quoted or not."""
        return self._tokens(name, str, "a string", may_be_quoted=True)

    def choices(self, name: str, options: Sequence[str], first: int = 0) -> list[str]:
        """Values of an enum, each given by its name or by its number: `options` count from `first`."""
        if name not in self._fields:
            return []
        spellings = {str(number): option for number, option in enumerate(options, first)}
        spellings |= {option: option for option in options}
        return self._tokens(name, spellings.__getitem__, f"one of {', '.join(options)}")

    def messages(self, name: str) -> list["Message"]:
        values = self._ask(name)
        blocks = [value for value in values if isinstance(value, Message)]
        if len(blocks) < len(values):
            raise self._error(name, "must be a block in braces")
        return blocks

    def integer(self, name: str, default: int | None = None, least: int = _INT32.start) -> int:
        return self._only(name, self.integers(name, least), default)

    def number(self, name: str, default: float | None = None) -> float:
        return self._only(name, self.numbers(name), default)

    def flag(self, name: str, default: bool | None = None) -> bool:
        return self._only(name, self._tokens(name, text_format.ParseBool, "true or false"), default)

    def text(self, name: str, default: str | None = None) -> str:
        return self._only(name, self.texts(name), default)

    def choice(self, name: str, options: Sequence[str], default: str | None = None, first: int = 0) -> str:
        return self._only(name, self.choices(name, options, first), default)

    def message(self, name: str) -> "Message":
        """A nested message; an absent one is empty."""
        return self._only(name, self.messages(name), Message(self.line))

    def ignore(self, *names: str) -> None:
        """Accept these fields, and whatever they hold, without reading them."""
        self._ignored += names

    def unasked(self) -> list[str]:
        """The names of this message's own fields that nobody asked for or ignored."""
        return [name for name in self._fields if name not in self._asked and name not in self._ignored]

    def unread(self, but: Collection[str] = ()) -> Iterator[str]:
        """Path and line of each field that nobody asked for or ignored. Names in `but` pass at any depth."""
        for name, values in self._fields.items():
            if name in self._ignored or name in but:
                continue
            if name not in self._asked:
                yield name + at_line(values[0].line)
                continue
            for value in values:
                if isinstance(value, Message):
                    yield from (f"{name}.{inner}" for inner in value.unread(but))

    def _ask(self, name: str) -> "Sequence[Token | Message]":
        if name not in self._fields:
            return ()
        self._asked.add(name)
        return self._fields[name]

    def _tokens(
        self, name: str, convert: Callable[[str], _T], kind: str, may_be_quoted: bool = False
    ) -> list[_T]:
        converted = []
        for value in self._ask(name):
            if isinstance(value, Message):
                raise _misfit(name, value.line, f"{kind}, not a block")
            if value.quoted and not may_be_quoted:
                raise _misfit(name, value.line, f"{kind}, without quotes")
            try:
                converted.append(convert(value.text))
            except (ValueError, KeyError):
                raise _misfit(name, value.line, f"{kind}, not {value.text!r}") from None
        return converted

    def _only(self, name: str, values: list[_T], default: _T | None) -> _T:
        if len(values) > 1:
            raise self._error(name, f"is given {len(values)} times, but takes one value")
        if values:
            return values[0]
        if default is None:
            raise InputError(f"{name} is missing.")
        return default

    def _error(self, name: str, problem: str) -> InputError:
        return InputError(f"{name}{at_line(self._fields[name][-1].line)} {problem}.")


def at_line(line: int) -> str:
    """What to put after the name of a thing to say where it stands, if that is known."""
    return f" (line {line})" if line else ""


def text_of(path: Path) -> str:
    """Protobuf takes a file as bytes, so comments in any code page are legal."""
    refuse_lfs_pointer(path, head_of(path))
    try:
        return path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read(path: Path) -> Message:
    """Parse a file. A syntax error names the file and the line."""
    text = text_of(path)
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None


def parse(text: str) -> Message:
    """Parse the text of one message."""
    return _Parser(text).block(Message(1), closer=_END, depth=0)


def _misfit(name: str, line: int, wanted: str) -> InputError:
    return InputError(f"{name}{at_line(line)} must be {wanted}.")


def _parse_int32(text: str) -> int:
    value: int = text_format.ParseInteger(text, is_signed=True, is_long=True)
    if value not in _INT32:
        raise ValueError(text)
    return value


def _lexemes(text: str) -> Iterator[tuple[int, str]]:
    """Each with its line. After the last, `_END` repeats."""
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        for match in _LEXEME.finditer(line):
            if not match[0].startswith("#"):
                yield number, match[0]
    yield from repeat((len(lines), _END))


class _Parser:
    """Recursive descent, looking one lexeme ahead."""

    def __init__(self, text: str) -> None:
        self._rest = _lexemes(text)
        self._line, self._next = next(self._rest)

    def block(self, message: Message, closer: str, depth: int) -> Message:
        if depth > MAX_NESTING:
            raise InputError(f"line {self._line}: blocks are nested more than {MAX_NESTING} deep.")
        while not self._skip(closer):
            if self._next == _END:
                raise InputError(f"line {message.line}: the block that opens here has no closing {closer!r}.")
            self._field(message, depth)
        return message

    def _field(self, message: Message, depth: int) -> None:
        if not self._next.isidentifier():
            raise self._expected("the name of a field")
        name = sys.intern(self._take())  # a long net repeats a few names
        if not self._skip(":") and self._next not in _CLOSERS and self._next != "[":
            raise self._expected(f"':' or '{{' after {name!r}")
        if not self._skip("["):
            message.add(name, self._value(name, depth))
        elif not self._skip("]"):
            message.add(name, self._value(name, depth))
            while not self._skip("]"):
                if not self._skip(","):
                    raise self._expected("',' or ']'")
                message.add(name, self._value(name, depth))
        if self._next in (",", ";"):
            self._take()

    def _value(self, name: str, depth: int) -> Token | Message:
        line = self._line
        if self._next.startswith(_QUOTES):
            return Token(self._string(), line, quoted=True)
        if self._next in _CLOSERS:
            return self.block(Message(line), _CLOSERS[self._take()], depth + 1)
        if not _BARE_VALUE.fullmatch(self._next):
            raise self._expected(f"a value for {name!r}")
        text = self._take()
        return Token(text + self._take() if text == "-" else text, line)  # a space may follow a sign

    def _string(self) -> str:
        """Strings that follow each other are one."""
        parts = []
        while self._next.startswith(_QUOTES):
            if self._next in _QUOTES:
                raise InputError(f"line {self._line}: a string lacks its closing quote.")
            body = self._next[1:-1]
            try:
                parts.append(text_encoding.CUnescape(body) if "\\" in body else body.encode())
            except ValueError:
                raise InputError(f"line {self._line}: a string has a bad escape.") from None
            self._take()
        return b"".join(parts).decode("utf-8", "backslashreplace")

    def _take(self) -> str:
        taken = self._next
        self._line, self._next = next(self._rest)
        return taken

    def _skip(self, lexeme: str) -> bool:
        """Pass the next lexeme if it is this one."""
        if is_next := self._next == lexeme:
            self._take()
        return is_next

    def _expected(self, what: str) -> InputError:
        found = "the end of the file" if self._next == _END else repr(self._next[:40])
        return InputError(f"line {self._line}: expected {what}, found {found}.")
