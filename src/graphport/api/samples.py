"""Checking that a batch gives each sample the answer that the source gives it alone.

The batched model is wrapped so that it has the source's inputs and outputs: the wrapper puts the given samples
among others, runs the batch, and picks their rows from the results. The verifier can then hold it against the
source's own file like any other result.
"""

from dataclasses import replace

import numpy as np

from graphport import graph
from graphport.graph import Graph, Value
from graphport.graph.model import Samples
from graphport.ops import inline, op
from graphport.ops.lengths import BEYOND, joined

#: How many more samples than the source's a batch of symbolic size is given.
COMPANIONS = 2


def among_others(batched: graph.Model, samples: Samples) -> graph.Model:
    """A model that should equal `samples.source`, and computes it through `batched`."""
    source, count = samples.source, samples.count
    inputs = [Value(value.facts, value.name) for value in source.graph.inputs]
    first = next(value for value in batched.graph.inputs if value.name in samples.inputs)
    size = first.shape[samples.inputs[first.name or ""]]
    size = size if isinstance(size, int) else count + COMPANIONS
    # The given samples go in the middle, and in several runs if one batch has no room for them all.
    room = min(size, count)
    ahead, picks = (size - room + 1) // 2, []
    for start in range(0, count, room):
        chosen = list(range(start, min(start + room, count)))
        rows = [count + row % count for row in range(size)]
        rows[ahead : ahead + len(chosen)] = chosen
        arguments = [
            _rows(_with_companions(x, axis), axis, 2 * count, rows)
            if (axis := samples.inputs.get(x.name or "")) is not None
            else x
            for x in inputs
        ]
        results = dict(zip(batched.output_names, inline(batched.graph, arguments), strict=True))
        for name, axis in samples.outputs.items():
            if axis is None:
                results[name] = op("Gather", results[name], np.int64(ahead), axis=0)
            else:
                results[name] = _rows(results[name], axis, size, list(range(ahead, ahead + len(chosen))))
        picks.append(results)
    outputs = [
        op("Concat", *(pick[name] for pick in picks), axis=samples.outputs[name])
        if len(picks) > 1 and name in samples.outputs
        else picks[0][name]
        for name in source.output_names
    ]
    model = replace(source, graph=Graph(inputs, outputs), declared={})
    for node in model.nodes():  # they hold a batch, so they are not the source's tensors of these names
        for value in node.outputs:
            value.name = None
    return model


def _with_companions(x: Value, axis: int) -> Value:
    """The samples, followed by as many others: their elements backward, which keeps ids and masks in range."""
    flat = op("Reshape", x, [-1])
    if x.is_static:
        backward = op("Gather", flat, np.arange(flat.size(0))[::-1].copy())
    else:
        backward = op("Slice", flat, [-1], [-BEYOND], [0], [-1])
    return op("Concat", x, op("Reshape", backward, op("Shape", x)), axis=axis)


def _rows(x: Value, axis: int, count: int, rows: list[int]) -> Value:
    """Some of the `count` equal parts of an axis."""
    shape = op("Shape", x)
    ahead = op("Gather", shape, np.arange(axis))
    taken = op("Gather", op("Reshape", x, joined(ahead, count, -1)), rows, axis=axis)
    behind = op("Gather", shape, np.arange(axis + 1, x.rank))
    return op("Reshape", taken, joined(ahead, -1, behind))
