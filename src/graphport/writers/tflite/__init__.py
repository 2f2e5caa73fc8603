"""Writes a graph of builtins as a TFLite file."""

from typing import BinaryIO

from graphport.graph import Model
from graphport.writers.tflite.delegate import delegation
from graphport.writers.tflite.tables import Tables

__all__ = ["delegation", "write"]


def write(model: Model, file: BinaryIO) -> None:
    """Write a model that `passes.tflite.convert_for_tflite` has lowered."""
    tables = Tables()
    tables.buffers.write(tables.model(model), file)
