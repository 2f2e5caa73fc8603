"""LiteRT, for a sequence of calls to one interpreter, which carries its state from each to the next."""

from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphport.runtimes import Run


def load(path: str) -> Run:
    """A run takes `calls`, each a signature's key and its inputs, and gives `answers`, each a call's outputs.

    Without a signature, the key is `None`, inputs are taken in their order, and outputs go by their place.
    """
    content = None if path.isascii() else Path(path).read_bytes()  # LiteRT cannot open every name

    def run(request: dict[str, Any]) -> dict[str, Any]:
        lite = Interpreter(
            model_path=None if content else path,
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        calls = request["calls"]
        runners = {key: lite.get_signature_runner(key) for key, _ in calls if key is not None}
        return {
            "answers": [_invoke(lite, feed) if key is None else runners[key](**feed) for key, feed in calls]
        }

    return run


def _invoke(lite: Any, feed: dict[str, Any]) -> dict[str, Any]:
    pairs = list(zip(lite.get_input_details(), feed.values(), strict=True))
    for details, array in pairs:
        if tuple(details["shape"]) != array.shape:  # resizing would reset the state
            lite.resize_tensor_input(details["index"], array.shape, strict=True)
    lite.allocate_tensors()
    for details, array in pairs:
        lite.set_tensor(details["index"], array)
    lite.invoke()
    return {
        str(place): lite.get_tensor(each["index"]) for place, each in enumerate(lite.get_output_details())
    }
