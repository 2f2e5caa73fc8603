"""Writes a graph of builtins as a TFLite file."""

from pathlib import Path

from graphport.graph import Model
from graphport.targets.tflite.writer.delegate import delegation
from graphport.targets.tflite.writer.tables import Tables

__all__ = ["delegation", "write"]


def write(model: Model, path: Path) -> None:
    """Write a model that `targets.tflite.stages` have lowered."""
    tables = Tables()
    root = tables.model(model)
    with path.open("wb") as file:
        tables.buffers.write(root, file)
