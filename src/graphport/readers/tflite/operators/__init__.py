"""The handlers, one module per family. Importing a module registers its operators."""

from graphport.readers.tensorflow.registry import OPERATORS
from graphport.readers.tflite.operator import BUILTINS, Entry
from graphport.readers.tflite.operators import (  # noqa: F401
    arithmetic,
    arrays,
    control,
    custom,
    detection,
    layers,
    recurrent,
    state,
)


def entry_for(kind: str) -> Entry | None:
    if kind.startswith(custom.FLEX) and kind.removeprefix(custom.FLEX) in OPERATORS:
        return Entry(custom.flex, "Custom", copies=False)
    return BUILTINS.get(kind)
