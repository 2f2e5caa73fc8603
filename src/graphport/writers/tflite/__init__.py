"""Writes a graph of builtins as a TFLite file."""

from pathlib import Path

from graphport.graph import Model
from graphport.writers.tflite.delegate import delegation
from graphport.writers.tflite.tables import Tables

__all__ = ["delegation", "write"]


def write(model: Model, path: Path) -> None:
    """Write a model that `passes.tflite.convert_for_tflite` has lowered."""
    tables = Tables()
    root = tables.model(model)
    with path.open("wb") as file:
        tables.buffers.write(root, file)
