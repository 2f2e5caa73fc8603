"""Writes ONNX."""

from graphport.targets.onnx.writer.file import to_proto, write

__all__ = ["to_proto", "write"]
