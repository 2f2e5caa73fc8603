"""Reads ONNX, with QONNX's operators and annotations."""

from graphport.readers.onnx.model import from_proto, read

__all__ = ["from_proto", "read"]
