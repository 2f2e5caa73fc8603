"""What the layout solver has to know about the runtime that will read the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphport.graph import Model, Node, Size
from graphport.graph.model import DEFAULT_OPSET
from graphport.ops.traits import SOFTMAXES


@dataclass(frozen=True)
class Target:
    #: Operators that could follow a layout, but that this target only runs as they are written.
    pinned: frozenset[str] = frozenset()
    #: Operators that work along an axis, which here has to be the last.
    last_axis_only: frozenset[str] = frozenset()
    #: Whether an operator may become another: a MatMul a 1x1 Conv, a flat 2-D Conv a 1-D one.
    second_spellings: bool = True
    #: Up to this rank, operators take on axes of size 1 for the sake of neighbours that need them.
    highest_rank: int = 4
    #: Set from the model and the flags.
    opset: int = DEFAULT_OPSET
    exact: bool = False
    #: Whether the source ran on this runtime too, so that there is a speed to keep.
    source_is_native: bool = False
    #: Unknown sizes that are never 0, since a Conv slides along them and would fail.
    nonempty: frozenset[Size] = frozenset()


ONNX = Target()
#: FINN and hls4ml match operators by name and rank.
QONNX = Target(last_axis_only=SOFTMAXES | {"TopK"}, second_spellings=False, highest_rank=0)
#: Its convolutions, pools and resizes are builtins of their own, which are pinned by not being registered.
TFLITE = Target(
    pinned=frozenset({"Compress", "GatherElements", "Resize", "ScatterElements"}),
    last_axis_only=SOFTMAXES | {"LpNormalization", "TopK"},
    second_spellings=False,
)


def target_of(model: Model, nodes: Sequence[Node], name: str = "onnx", *, exact: bool = False) -> Target:
    """The description for a model with these nodes that is written in the format `name`."""
    families = {name, *(node.domain.partition(".")[0] for node in nodes)}
    target = TFLITE if "tflite" in families else QONNX if "qonnx" in families else ONNX
    convolved = (node for node in nodes if node.kind == "Conv" and node.graph is model.graph)
    images = (value for node in convolved for value in (node.input(0), node.output))
    nonempty = frozenset(size for value in images for size in (value.facts.shape or ())[2:])
    native = model.header is not None
    return replace(target, opset=model.opset, exact=exact, source_is_native=native, nonempty=nonempty)
