"""The refusal of arithmetic that needs more digits than TFLite has."""

from collections.abc import Mapping

from graphport.errors import UnsupportedError
from graphport.graph import Node
from graphport.options import Options

MAX_LISTED = 40


def refuse_losses(losses: Mapping[Node, str], options: Options) -> None:
    """Name each node with the reason why it could go wrong, unless the user has accepted that."""
    if not losses or options.allow_narrowing:
        return
    lines = [f"  {node.label}: {reason}" for node, reason in losses.items()]
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED:] = [f"  and {len(lines) - MAX_LISTED} more"]
    count = "1 node needs" if len(losses) == 1 else f"{len(losses)} nodes need"
    way_out = (
        "If your values are small enough, --allow-narrowing computes them in 32 bits. Or do this step in "
        "your app and cut the graph behind it with --input, or write .onnx."
    )
    raise UnsupportedError("\n".join([f"{count} more digits than TFLite computes with:", *lines, way_out]))
