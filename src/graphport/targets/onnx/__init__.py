"""Standard ONNX, fitted to ONNX Runtime. `stages` has the order of work."""
