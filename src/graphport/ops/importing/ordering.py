"""Putting a graph's nodes in an order in which they can run. Some exporters write them unsorted."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from onnx import AttributeProto

from graphport.errors import InputError
from graphport.ops.importing.checks import label

_MOST_SHOWN = 6


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def in_order(nodes: Sequence[onnx.NodeProto], scope: ChainMap[str, Any]) -> Iterator[onnx.NodeProto]:
    """The nodes, each once `scope` holds what it reads. The caller adds each node's outputs to it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    own = scope.maps[0]
    finished: dict[int, bool] = {}

    def is_missing(name: str) -> bool:  # a name that this graph makes hides one from around it
        return name not in own and (name in makers or name not in scope)

    for first in range(len(nodes)):
        path = [] if first in finished else [(first, _reads(nodes[first]))]
        while path:
            index, names = path[-1]
            finished[index] = False
            name = next(filter(is_missing, names), None)
            if name is None:
                path.pop()
                finished[index] = True
                yield nodes[index]
            elif name not in makers or finished.get(makers[name]):
                raise InputError(f"{label(nodes[index])} reads {name!r}, which nothing defines")
            elif makers[name] in finished:
                steps = [step for step, _ in path]
                ring = [label(nodes[step]) for step in steps[steps.index(makers[name]) :][:_MOST_SHOWN]]
                raise InputError(f"the graph has a cycle through {name!r}: {', '.join(ring)}")
            else:
                path.append((makers[name], _reads(nodes[makers[name]])))


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        defined = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        defined.update(sparse.values.name for sparse in graph.sparse_initializer)
        defined.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _reads(inner)] + [info.name for info in graph.output]
        yield from (name for name in read if name not in defined)
