"""Access to the TFLite file format through the flatbuffer classes that LiteRT ships.

LiteRT is optional, so nothing here imports it before it is needed.
"""

import functools
import importlib
from typing import Any

import ml_dtypes
import numpy as np

from graphport.errors import InputError

FILE_IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3

# The members of the schema's TensorType that NumPy can hold.
DTYPES: dict[str, np.dtype[Any]] = {
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    **{
        name.upper(): np.dtype(name)
        for name in (
            *("bool", "float16", "float32", "float64", "complex64", "complex128"),
            *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        )
    },
}


def litert(module: str) -> Any:
    """One module of the LiteRT package, such as "interpreter"."""
    try:
        return importlib.import_module(f"ai_edge_litert.{module}")
    except ImportError as error:
        raise InputError("TFLite files need LiteRT: pip install ai-edge-litert") from error


def schema() -> Any:
    """The classes generated from TFLite's schema: `ModelT`, `BuiltinOperator` and so on."""
    return litert("schema_py_generated")


@functools.cache
def enum_names(enum: str) -> dict[int, str]:
    """The members of one of the schema's enumerations or unions, by their number."""
    members = vars(getattr(schema(), enum))
    return {number: name for name, number in members.items() if not name.startswith("_")}
