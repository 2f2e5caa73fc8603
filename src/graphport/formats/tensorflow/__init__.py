"""TensorFlow's files, decoded to plain Python without TensorFlow."""
