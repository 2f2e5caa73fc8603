"""TensorFlow's graphs, read literally. `model` leads; `importer` runs the handlers in `operators` and `control`."""

from graphport.readers.tensorflow import control, operators
from graphport.readers.tensorflow.model import read

__all__ = ["control", "operators", "read"]
