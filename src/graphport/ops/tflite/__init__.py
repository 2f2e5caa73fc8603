"""TFLite's builtin operators, as a domain of the graph."""

from graphport.ops.tflite import counterparts, shapes  # noqa: F401
from graphport.ops.tflite.build import builtin, builtins, kinds, respelled
from graphport.ops.tflite.table import BUILTINS, DOMAIN, READS, WRITES, Scales

__all__ = ["BUILTINS", "DOMAIN", "READS", "WRITES", "Scales", "builtin", "builtins", "kinds", "respelled"]
