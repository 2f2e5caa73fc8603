"""The few protobuf messages of TensorFlow's files that we read, in a private descriptor pool.

Protobuf's parser would copy every weight. So large tensors are first cut out of the bytes, each leaving
a number behind under which its place in the mapped file is kept, and the parser gets the small rest.
"""

import functools
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from graphport.errors import InputError
from graphport.formats import prototxt, wire

_TYPES_BY_CODE = (
    "invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 "
    "qint16 quint16 uint16 complex128 half resource variant uint32 uint64 float8_e5m2 float8_e4m3fn "
    "float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4"
)
TYPE_NAMES = _TYPES_BY_CODE.split()
REFERENCE_TYPES = 100
"""Added to a type's code where a TF1 variable is passed by reference."""

_WORTH_MAPPING = 1 << 14
_DEEPEST_TENSOR = 10
#: The fields that hold raw elements, and the number of the field that takes the place of each.
_MAPPED_FIELDS = {"tensor_content": 9999, "float_val": 9998}
# In the order of their numbers, from 2 on.
_ATTRIBUTE_KINDS = {
    "s": "bytes",
    "i": "int64",
    "f": "float",
    "b": "bool",
    "type": "Type",
    "shape": "Shape",
    "tensor": "Tensor",
}

# message -> field -> (number, type); a star marks a repeated field. Maps are read as lists of entries.
_SCHEMA: dict[str, dict[str, tuple[int, str]]] = {
    "SavedModel": {"meta_graphs": (2, "*MetaGraph")},
    "MetaGraph": {
        "meta_info_def": (1, "MetaInfo"),
        "graph_def": (2, "Graph"),
        "saver_def": (3, "Saver"),
        "signature_def": (5, "*SignatureEntry"),
        "asset_file_def": (6, "*Asset"),
    },
    "Asset": {"tensor_info": (1, "TensorInfo"), "filename": (2, "string")},
    "MetaInfo": {"tags": (4, "*string")},
    "Saver": {"filename_tensor_name": (1, "string"), "restore_op_name": (3, "string")},
    "SignatureEntry": {"key": (1, "string"), "value": (2, "Signature")},
    "Signature": {"inputs": (1, "*TensorInfoEntry"), "outputs": (2, "*TensorInfoEntry")},
    "TensorInfoEntry": {"key": (1, "string"), "value": (2, "TensorInfo")},
    "TensorInfo": {"name": (1, "string"), "dtype": (2, "Type"), "tensor_shape": (3, "Shape")},
    "Graph": {
        "node": (1, "*Node"),
        "library": (2, "Library"),
        "version": (3, "int32"),
        "versions": (4, "Versions"),
    },
    "Versions": {"producer": (1, "int32"), "min_consumer": (2, "int32"), "bad_consumers": (3, "*int32")},
    "Library": {"function": (1, "*Function")},
    "Function": {
        "signature": (1, "OpDef"),
        "node_def": (3, "*Node"),
        "ret": (4, "*TextEntry"),
        "control_ret": (6, "*TextEntry"),
    },
    "OpDef": {"name": (1, "string"), "input_arg": (2, "*Named"), "output_arg": (3, "*Named")},
    "Named": {"name": (1, "string")},
    "TextEntry": {"key": (1, "string"), "value": (2, "string")},
    "Node": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, "*string"),
        "device": (4, "string"),
        "attr": (5, "*AttributeEntry"),
    },
    "AttributeEntry": {"key": (1, "string"), "value": (2, "Attribute")},
    "Attribute": {name: (number, kind) for number, (name, kind) in enumerate(_ATTRIBUTE_KINDS.items(), 2)}
    | {"list": (1, "List"), "placeholder": (9, "string"), "func": (10, "FunctionName")},
    "List": {name: (number, "*" + kind) for number, (name, kind) in enumerate(_ATTRIBUTE_KINDS.items(), 2)}
    | {"func": (9, "*FunctionName")},
    "FunctionName": {"name": (1, "string"), "attr": (2, "*AttributeEntry")},
    "Shape": {"dim": (2, "*Size"), "unknown_rank": (3, "bool")},
    "Size": {"size": (1, "int64"), "name": (2, "string")},
    "Tensor": {
        "dtype": (1, "Type"),
        "tensor_shape": (2, "Shape"),
        "version_number": (3, "int32"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "*float"),
        "double_val": (6, "*double"),
        "int_val": (7, "*int32"),
        "string_val": (8, "*bytes"),
        "scomplex_val": (9, "*float"),
        "int64_val": (10, "*int64"),
        "bool_val": (11, "*bool"),
        "dcomplex_val": (12, "*double"),
        "half_val": (13, "*int32"),
        "uint32_val": (16, "*uint32"),
        "uint64_val": (17, "*uint64"),
        "mapped": (
            _MAPPED_FIELDS["tensor_content"],
            "uint32",
        ),  # ours: 1 + the place of the content in `Parsed.contents`
        "mapped_floats": (_MAPPED_FIELDS["float_val"], "uint32"),  # likewise
    },
    "BundleHeader": {"num_shards": (1, "int32"), "endianness": (2, "int32")},
    "BundleEntry": {
        "dtype": (1, "Type"),
        "shape": (2, "Shape"),
        "shard_id": (3, "int32"),
        "offset": (4, "int64"),
        "size": (5, "int64"),
        "crc32c": (6, "fixed32"),
        "slices": (7, "*Slice"),
    },
    "Slice": {"extent": (1, "*Extent")},
    "Extent": {"start": (1, "int64"), "length": (2, "int64")},
}
# Fields of a text GraphDef that we skip. Any other unknown field is a slip of the hand, and is refused.
_SKIPPED_IN_TEXT = re.compile(r"\b(experimental_\w+|debug_info|signature|gradient|\w+_val)[\s:]*[{<]")
# Protobuf puts the whole line before the cause of an error, and a line may hold a whole tensor.
_PLACE_AND_QUOTE = re.compile(r"^\d+(:\d+)? : ('.*': )?", re.DOTALL)
_LONGEST_CAUSE = 200


class Parsed(NamedTuple):
    """A message, and the large tensor contents that were left in the file."""

    message: Any
    contents: list[memoryview]


def parse(kind: str, data: memoryview) -> Parsed:
    """Decode a binary message. Raises `WireError` if it is malformed."""
    contents: list[memoryview] = []
    try:
        return Parsed(_message_class(kind).FromString(_hollow(kind, data, contents, 0)), contents)
    except DecodeError:
        raise wire.WireError("its protobuf encoding is broken") from None


def parse_file(kind: str, path: Path, *, text: bool) -> Parsed:
    """Decode a file that holds one message."""
    if text:
        return Parsed(_parse_text(kind, path), [])
    try:
        return parse(kind, wire.map_file(path))
    except wire.WireError as error:
        raise InputError(
            f"{path} is not a TensorFlow {kind} in binary form (.pb), or it is damaged or cut short: {error}. "
            "Copy or export it again."
        ) from None


def _parse_text(kind: str, path: Path) -> Any:
    source = prototxt.text_of(path)
    lenient = kind != "Graph" or bool(_SKIPPED_IN_TEXT.search(source))
    try:
        return text_format.Parse(source, _message_class(kind)(), allow_unknown_field=lenient)
    except text_format.ParseError as error:
        place = prototxt.at_line(error.GetLine() or 0)
        cause = _PLACE_AND_QUOTE.sub("", str(error))[:_LONGEST_CAUSE].rstrip(".")
    except RecursionError:
        place, cause = "", "its blocks are nested too deep"
    raise InputError(
        f"{path}{place} is not a TensorFlow {kind} in text form (.pbtxt): {cause}. Correct it, or export it again."
    )


def _hollow(kind: str, data: memoryview, contents: list[memoryview], depth: int) -> bytes:
    """The message without its large tensor contents, which are appended to `contents`."""
    if len(data) < _WORTH_MAPPING or depth > _DEEPEST_TENSOR:
        return bytes(data)
    known = {number: (name, inner.lstrip("*")) for name, (number, inner) in _SCHEMA[kind].items()}
    pieces: list[bytes | memoryview] = []
    counts = Counter(field.number for field in wire.fields(data)) if kind == "Tensor" else {}
    for field in wire.fields(data):
        name, inner = known.get(field.number, ("", ""))
        large = len(field.payload) >= _WORTH_MAPPING
        if large and name in _MAPPED_FIELDS and counts[field.number] == 1:  # a list may come in several runs
            contents.append(field.payload)
            pieces += wire.encode_varint(_MAPPED_FIELDS[name] << 3), wire.encode_varint(len(contents))
        elif large and inner in _SCHEMA:
            rest = _hollow(inner, field.payload, contents, depth + 1)
            pieces += wire.header(field.number, len(rest)), rest
        elif name:
            pieces.append(field.whole)
    return b"".join(pieces)


@functools.cache
def _message_class(kind: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(kind))


@functools.cache
def _pool() -> Any:
    file: Any = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto3")
    types = file.enum_type.add(name="Type")
    for code, name in enumerate(TYPE_NAMES):
        types.value.add(name=f"DT_{name.upper()}", number=code)
        types.value.add(name=f"DT_{name.upper()}_REF", number=code + REFERENCE_TYPES)
    for kind, fields in _SCHEMA.items():
        message = file.message_type.add(name=kind)
        for name, (number, declared) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if declared.startswith("*") else field.LABEL_OPTIONAL
            inner = declared.lstrip("*")
            if inner.islower():
                field.type = getattr(field, f"TYPE_{inner.upper()}")
            else:
                field.type = field.TYPE_ENUM if inner == "Type" else field.TYPE_MESSAGE
                field.type_name = f".{inner}"
            if kind == "Attribute":
                field.oneof_index = 0
        if kind == "Attribute":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
