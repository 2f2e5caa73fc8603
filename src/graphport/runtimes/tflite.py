"""LiteRT: with its builtin kernels alone, or with XNNPACK as by default."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphport.runtimes import Run, threads


def load(
    path: str, content: bytes | None, inputs: dict[str, int], outputs: dict[str, int], defaults: bool = False
) -> Run:
    """Load the file, or `content`. Inputs and outputs are tensor indices."""
    if content is None and not path.isascii():  # LiteRT cannot open every name that Python can
        content = Path(path).read_bytes()
    kernels = OpResolverType.AUTO if defaults else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES

    def interpreter() -> Any:
        return Interpreter(
            model_path=None if content else path,
            model_content=content,
            num_threads=threads() or os.cpu_count(),
            experimental_op_resolver_type=kernels,
        )

    def read(lite: Any, index: int) -> Any:
        try:
            return lite.get_tensor(index)
        except ValueError:  # the interpreter cannot return a tensor without elements
            details = next(d for d in lite.get_output_details() if d["index"] == index)
            if all(details["shape"]):
                raise
            return np.zeros(details["shape"], details["dtype"])

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        lite = interpreter()  # anew, since an LSTM or a variable keeps its state between calls
        for name, array in feed.items():
            lite.resize_tensor_input(inputs[name], array.shape, strict=True)
        lite.allocate_tensors()
        for name, array in feed.items():
            if array.size:
                lite.set_tensor(inputs[name], array)
        lite.invoke()
        return {name: read(lite, index) for name, index in outputs.items()}

    interpreter()
    return run
