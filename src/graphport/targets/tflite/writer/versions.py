"""The lowest version of a builtin that can run a node, so that an old runtime refuses only what it lacks."""

from collections.abc import Iterator

from graphport.graph import Node
from graphport.targets.tflite.builtins import BUILTINS, READS, WRITES
from graphport.targets.tflite.builtins.table import INT16_VERSIONS


def version(node: Node) -> int:
    builtin = BUILTINS[node.op_type]
    versions = {"int16": INT16_VERSIONS.get(node.op_type, 1), **builtin.versions}
    return max(builtin.min_version, *(versions.get(feature, 1) for feature in _features(node)))


def _features(node: Node) -> Iterator[str]:
    """The type, each rank up to the result's, the number of operands, each option that is set, and a few more."""
    data, options = node.input(BUILTINS[node.op_type].data), node.attributes
    yield data.dtype.name
    yield f"operands {len(node.inputs)}"
    yield from (f"rank {rank + 1}" for rank in range(len(node.output.facts.shape or ())))
    yield from (name for name, value in options.items() if value)
    if node.op_type == "CAST":
        yield node.output.dtype.name
    if node.op_type == "CONV_2D" and data.shape[-1] != node.input(1).shape[-1]:
        yield "grouped"
    if any(value != 1 for name, value in options.items() if name.startswith("dilation")):
        yield "dilated"
    scales = [scale for scale in (*options.get(READS, ()), options.get(WRITES)) if scale]
    if any(len(scale.steps) > 1 for scale in scales):
        yield "per channel"
    if len(reads := options.get(READS, ())) > 1 and (weights := reads[1]):
        yield f"weights {weights.dtype.name}"
        if data.dtype.kind == "f":
            yield from ("hybrid", "hybrid" if weights.is_per_tensor else "hybrid per channel")
        if weights.block:
            yield "blocks"
    if node.op_type == "MUL" and scales and scales[0].step * scales[1].step >= scales[2].step:
        yield "gain"
