"""QONNX's operators: their shapes, their values, and their meaning in standard operators."""

from graphport.ops.qonnx import following, lstm, shapes  # noqa: F401
