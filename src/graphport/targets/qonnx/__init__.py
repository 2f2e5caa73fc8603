"""Quantized networks in QONNX. docs/qonnx.md describes what each flag does to them."""
