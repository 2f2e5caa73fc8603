"""Weights stored as float16, behind a DEQUANTIZE that runs once when the model is loaded."""

from collections.abc import Sequence

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.graph.traversal import stored
from graphport.ops import constant, traits
from graphport.ops.tflite import builtin, respelled
from graphport.passes.tflite.phases import SINGLE
from graphport.rewrite import Editor, graph_pass

#: A smaller constant would save less than its DEQUANTIZE costs, and may be an epsilon or a bound.
MIN_ELEMENTS = 64
#: Fewer weights than this may fit float16 by chance.
MIN_BYTES = 64 * 1024
_HALF = np.finfo(np.float16)


def has_half_weights(nodes: Sequence[Node]) -> bool:
    """Whether most weights were float16 in the source, as a sample of each tensor shows."""
    weights = [value.array for value in stored(nodes) if _is_weight(value)]
    samples = (array.flat[:: array.size // MIN_ELEMENTS] for array in weights)
    exact = sum(
        array.nbytes
        for array, sample in zip(weights, samples, strict=True)
        if _as_half(sample, None, rounding=False)
    )
    return exact >= max(MIN_BYTES, sum(array.nbytes for array in weights) / 2)


def _is_weight(x: Value) -> bool:
    return x.is_stored and x.dtype == np.float32 and x.array.size >= MIN_ELEMENTS


@graph_pass(exact=False, phase=SINGLE)
def halve_weights(editor: Editor) -> None:
    """With `--float16-weights` every tensor that float16 can hold, and else those that it holds exactly"""
    halves: dict[Value, Value | None] = {}

    def halved(x: Value | None) -> Value | None:
        if x is None or not _is_weight(x):
            return x
        if x not in halves:
            halves[x] = _as_half(x.array, x.name, rounding=editor.options.float16_weights)
        half = halves[x]
        return builtin("DEQUANTIZE", half, facts=x.facts.without_contents()) if half else x

    for node in editor.nodes():
        inputs = (
            [] if node.subgraphs or traits.has_effects(node) else [halved(value) for value in node.inputs]
        )
        if any(new is not old for new, old in zip(inputs, node.inputs, strict=False)):
            editor.replace(dict(zip(node.outputs, respelled(node, inputs), strict=True)))


def _as_half(array: Array, name: str | None, *, rounding: bool) -> Value | None:
    largest = np.abs(array).max()
    if not (largest <= _HALF.max and (largest >= _HALF.smallest_normal or largest == 0)):
        return None
    half = array.astype(np.float16)
    return constant(half, name=name) if rounding or np.array_equal(half, array) else None
