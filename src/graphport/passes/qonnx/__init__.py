"""Quantized networks in QONNX. docs/qonnx.md describes what each flag does to them."""

from graphport.passes.qonnx import single_steps  # noqa: F401
from graphport.passes.qonnx.expanding import expanded
from graphport.passes.qonnx.flow import convert_qonnx, expand_qonnx

__all__ = ["convert_qonnx", "expand_qonnx", "expanded"]
