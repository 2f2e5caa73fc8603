"""Names that are not UTF-8, as converters on some systems write them. Protobuf hands them out as bytes."""

from functools import cache
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message


def parse_with_valid_text(data: bytes) -> onnx.ModelProto:
    """The model, with each byte of a string that is not UTF-8 written as `\\xNN`."""
    try:
        _strict_model().FromString(data)  # far quicker than looking at every string
    except DecodeError:
        model = onnx.ModelProto.FromString(data)
        _escape(model)
        return model
    return onnx.ModelProto.FromString(data)


@cache
def _strict_model() -> Any:
    """ONNX's own schema as proto3, whose parser checks strings."""
    file = descriptor_pb2.FileDescriptorProto.FromString(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _escape(message: Message) -> None:
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                _escape(inner)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, _text(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [_text(item) for item in value]


def _text(value: str | bytes) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
