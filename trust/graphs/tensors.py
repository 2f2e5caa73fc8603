"""A tensor with its contents in two runs, and which nodes need which."""

from dataclasses import dataclass

import numpy as np
from onnx import helper


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    runs: tuple

    @property
    def shape(self):
        return self.runs[0].shape

    @property
    def sizes(self):
        """A number for each fixed axis, and a pair for each symbolic one."""
        return [a if a == b else (a, b) for a, b in zip(self.shape, self.runs[1].shape, strict=True)]

    @property
    def rank(self):
        return len(self.shape)

    @property
    def dtype(self):
        return self.runs[0].dtype

    @property
    def is_sequence(self):
        return isinstance(self.runs[0], list)

    @property
    def is_filled(self):
        """Whether it has elements in both runs."""
        return all(run.size for run in self.runs)

    def info(self, *, named=False):
        if self.is_sequence:
            return helper.make_tensor_sequence_value_info(self.name, code_of(self.runs[0][0].dtype), None)
        dims = [n if isinstance(n, int) else f"n{n[0]}_{n[1]}" if named else None for n in self.sizes]
        return helper.make_tensor_value_info(self.name, code_of(self.dtype), dims)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def subgraphs(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node):
    """The names that a node needs, those that its subgraphs capture too."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names += [name for inner in graph.node for name in reads(inner) if name not in own]
    return list(dict.fromkeys(names))


def needed(nodes, tensors):
    """The nodes that these tensors depend on, and every name that is read."""
    wanted, kept = {tensor.name for tensor in tensors}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(reads(node))
    return kept[::-1], wanted
