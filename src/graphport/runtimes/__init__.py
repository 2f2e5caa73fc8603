"""Run models in ONNX Runtime, LiteRT or TensorFlow, in a child process.

A model can crash its runtime or never end, and this way it takes only the child with it. `process` is the
parent's side and `server` the child's. Each runtime has a module whose `load` gives a function from inputs to
outputs. Importing `process` is cheap, so that the child can start up while the parent does.
"""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

Run: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


def threads() -> int:
    """How many threads a runtime may use, or 0 for its own choice."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else 0
