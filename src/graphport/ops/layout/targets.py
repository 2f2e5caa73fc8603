"""What the layout solver has to know about the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphport.graph import Model, Node, Size
from graphport.graph.model import DEFAULT_OPSET


@dataclass(frozen=True)
class Target:
    #: Operators that could follow a layout, but that this device only runs as they are written.
    pinned: frozenset[str] = frozenset()
    #: Operators that work along an axis, which here has to be the last.
    last_axis_only: frozenset[str] = frozenset()
    #: Whether an operator may become another: a MatMul a 1x1 Conv, a flat 2-D Conv a 1-D one.
    may_replace_operators: bool = True
    #: Whether DepthToSpace and SpaceToDepth stay whole, because the Transposes around them will go.
    keeps_block_operators: bool = False
    #: Up to this rank, operators take on axes of size 1 for the sake of neighbours that need them.
    highest_rank: int = 4
    #: Set from the model and the flags.
    opset: int = DEFAULT_OPSET
    exact: bool = False
    #: Whether the source ran on this runtime too, so that there is a speed to keep.
    source_is_native: bool = False
    #: Unknown sizes that are never 0, since a Conv slides along them and would fail.
    nonempty: frozenset[Size] = frozenset()

    def for_model(self, model: Model, nodes: Sequence[Node], *, exact: bool = False) -> "Target":
        convolved = (node for node in nodes if node.kind == "Conv" and node.graph is model.graph)
        images = (value for node in convolved for value in (node.input(0), node.output))
        nonempty = frozenset(size for value in images for size in (value.facts.shape or ())[2:])
        native = model.header is not None
        return replace(self, opset=model.opset, exact=exact, source_is_native=native, nonempty=nonempty)
