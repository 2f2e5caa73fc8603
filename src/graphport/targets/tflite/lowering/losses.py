"""The refusal of arithmetic that needs more digits than TFLite has."""

from collections.abc import Mapping

from graphport.errors import UnsupportedError, listed
from graphport.graph import Node
from graphport.targets.tflite.settings import LiteSettings


def refuse_losses(losses: Mapping[Node, str], settings: LiteSettings) -> None:
    """Name each node with the reason why it could go wrong, unless the user has accepted that."""
    if not losses or settings.allow_narrowing:
        return
    lines = [f"{node.label}: {reason}" for node, reason in losses.items()]
    count = "1 node needs" if len(losses) == 1 else f"{len(losses)} nodes need"
    way_out = (
        "If your values are small enough, --allow-narrowing computes them in 32 bits. Or do this step in "
        "your app and cut the graph behind it with --input, or write .onnx."
    )
    raise UnsupportedError(listed(f"{count} more digits than TFLite computes with:", lines, way_out))
