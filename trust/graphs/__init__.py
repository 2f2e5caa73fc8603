"""Random ONNX graphs, converted with verification off and compared with their source in ONNX Runtime."""
