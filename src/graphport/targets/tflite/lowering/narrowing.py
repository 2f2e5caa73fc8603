"""Arithmetic in int64 runs in int32, which delegates take, wherever that is proven to give the same.

There are two proofs. Either the result's range fits in 32 bits; or nothing reads more than its low 32 bits, as
with a size or an index, and the operator is one whose low bits depend only on the low bits of its operands.
"""

import numpy as np

from graphport.graph import Facts, Node, Value
from graphport.ops import cast, constant, kernels, rebuild, traits
from graphport.ops.ranges import Ranges
from graphport.rewrite import Editor, graph_pass
from graphport.targets.tflite.lowering.extents import INT32, narrow_source
from graphport.targets.tflite.lowering.limits import INT32_RANGE, ranges_in_litert

_MODULAR = kernels.MOVING.keys() | traits.kinds("Add CumSum Mul Neg Pad ReduceProd ReduceSum Sub Where")
_NARROWED = (
    _MODULAR | traits.PREDICATES | traits.kinds("Abs Clip Div Max Min Mod Range ReduceMax ReduceMin Sign")
)
#: All their inputs but the first are parameters.
_WITH_PARAMETERS = {*kernels.MOVING, *traits.REDUCTIONS, "CumSum"} - {"Concat"}
#: The input that each takes as sizes or indices, of which only those that fit in 32 bits are valid.
_TAKEN_IN_32_BITS = {
    "ConstantOfShape": 0,
    **dict.fromkeys(("Expand", "Gather", "Reshape", "Split", "Tile"), 1),
}


@graph_pass(exact=True, required=True)
def index_in_32_bits(editor: Editor) -> None:
    """Arithmetic on sizes, positions and whatever else is proven to fit runs in int32"""
    nodes = [n for n in editor.nodes() if any(v.facts.dtype == np.int64 for v in (*_data_of(n), n.output))]
    ranges = ranges_in_litert(editor.model, editor.nodes())
    truncated = _truncated(editor, nodes)
    chosen = [
        node for node in nodes if _may_narrow(node, ranges, truncated)
    ]  # before any range is edited away
    for node in chosen:
        if node.kind == "Cast":
            editor.replace({node.output: cast(cast(node.input(0), INT32), np.int64)})
        elif inputs := _narrow_inputs(node):
            results = rebuild(node, *inputs)
            for old, new in zip(node.outputs, results, strict=True):
                dtype = INT32 if old.dtype == np.int64 else old.dtype
                new.facts = Facts(dtype, old.facts.shape, sizes=old.facts.sizes)
            editor.replace(
                {old: cast(new, old.dtype) for old, new in zip(node.outputs, results, strict=True)}
            )


def _data_of(node: Node) -> list[Value]:
    """The inputs without the parameters, which the selection narrows."""
    return [value for index, value in enumerate(node.inputs) if value and index not in _parameters(node)]


def _truncated(editor: Editor, nodes: list[Node]) -> set[Node]:
    """The nodes of whose results only the low 32 bits are ever read."""
    found: set[Node] = set()

    def reads_low_bits(reader: object, index: int) -> bool:
        if not isinstance(reader, Node):
            return False
        if reader.kind == "Cast":
            return reader.output.dtype == INT32
        is_data = reader in found and index not in _parameters(reader)
        return is_data or _TAKEN_IN_32_BITS.get(reader.kind) == index

    for node in reversed(nodes):
        if node.kind in _MODULAR and all(
            reads_low_bits(*use) for v in node.outputs for use in editor.uses(v)
        ):
            found.add(node)
    return found


def _parameters(node: Node) -> range:
    if node.kind == "Pad":
        return range(1, 2)
    return range(1, len(node.inputs)) if node.kind in _WITH_PARAMETERS else range(0)


def _may_narrow(node: Node, ranges: Ranges, truncated: set[Node]) -> bool:
    if node.kind == "Cast":
        source = node.input(0).facts.dtype
        return source is not None and source.kind in "biu" and source.itemsize < 4
    return node in truncated or (node.kind in _NARROWED and INT32_RANGE.holds(ranges.of(node.output)))


def _narrow_inputs(node: Node) -> list[Value | None] | None:
    """The node's inputs, if each operand of int64 is a copy of one of int32."""
    inputs, parameters = list(node.inputs), _parameters(node)
    for index, value in enumerate(node.inputs):
        if value is not None and value.dtype == np.int64 and index not in parameters:
            if value.constant is None:
                inputs[index] = narrow_source(value)
            else:
                short = value.array.astype(INT32)
                inputs[index] = constant(short) if np.array_equal(short, value.array) else None
            if inputs[index] is None:
                return None
    return inputs
