"""Convert neural networks to lean, verified ONNX and TFLite."""
