"""Writes ONNX."""

from graphport.writers.onnx.file import to_proto, write

__all__ = ["to_proto", "write"]
