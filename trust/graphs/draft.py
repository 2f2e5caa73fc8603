"""A graph under construction, which is valid because each node is run as it is added.

Every tensor carries its contents in two runs, whose inputs differ in data and in every symbolic size.
So a move need not know an operator's constraints: it proposes, and the runtime rejects.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trust.graphs.disputes import is_disputed
from trust.judging import session_of

MAX_ELEMENTS, MAX_RANK, MAX_MAGNITUDE = 1500, 6, 1e4
REDUCTIONS = [f"Reduce{how}" for how in "Mean Max Min Prod L1 L2 SumSquare LogSumExp Sum".split()]

#: From which opset on these attributes are inputs, in this order.
BECAME_INPUTS = {
    **dict.fromkeys(REDUCTIONS, (18, "axes")),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, "axes")),
    "Clip": (11, "min max"),
    "Pad": (11, "pads value axes"),
    "Slice": (10, "starts ends axes steps"),
    "Split": (13, "split"),
    "TopK": (10, "k"),
}


class Rejected(Exception):
    """The move does not fit here."""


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

    def info(self, *, named=False):
        if self.is_sequence:
            return helper.make_tensor_sequence_value_info(self.name, code_of(self.runs[0][0].dtype), None)
        dims = [n if isinstance(n, int) else f"n{n[0]}_{n[1]}" if named else None for n in self.sizes]
        return helper.make_tensor_value_info(self.name, code_of(self.dtype), dims)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def reads(node):
    """The names that a node needs, those that its subgraphs capture too."""
    names = [name for name in node.input if name]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names += [name for inner in graph.node for name in reads(inner) if name not in own]
    return list(dict.fromkeys(names))


def needed(nodes, names):
    """The nodes that these names depend on, and every name that is read."""
    wanted, kept = set(names), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(reads(node))
    return kept[::-1], wanted


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = 17
        self.nodes, self.inputs, self.weights = [], [], {}
        self.tensors = {}
        #: What a move may read.
        self.pool = []

    def chance(self, probability):
        return self.random() < probability

    def one_of(self, *choices):
        return self.choice(choices)

    def tensor(self, runs, prefix="t"):
        name = f"{prefix}{len(self.tensors)}"
        self.tensors[name] = Tensor(name, tuple(runs))
        return self.tensors[name]

    def noise(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.numbers.standard_normal(shape) * self.one_of(1, 1, 3)).astype(dtype)
        low, high = {"b": (0, 2), "u": (0, 9), "i": (-4, 6)}[dtype.kind]
        return np.asarray(self.numbers.integers(low, high, shape)).astype(dtype)

    def input(self, sizes, dtype, runs=None):
        shapes = ([n if isinstance(n, int) else n[run] for n in sizes] for run in (0, 1))
        self.inputs.append(self.tensor(runs or [self.noise(shape, dtype) for shape in shapes], "x"))
        return self.inputs[-1]

    def constant(self, contents, dtype=None):
        """A stored tensor. Equal ones are usually shared."""
        array = np.asarray(contents, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key in self.weights and self.chance(0.7):
            return self.weights[key]
        tensor = self.tensor((array, array), "w")
        self.weights[tensor.name if key in self.weights else key] = tensor
        return tensor

    def weight(self, shape, dtype, *, positive=False):
        alike = [w for w in self.weights.values() if w.shape == tuple(shape) and w.dtype == dtype]
        if alike and not positive and self.chance(0.25):
            return self.choice(alike)
        if not all(isinstance(size, int) for size in shape):
            raise Rejected
        array = self.noise(shape, dtype)
        return self.constant(np.abs(array) + self.one_of(0.25, 1) if positive else array, dtype)

    def add(self, kind, *inputs, **attributes):
        return self.add_many(kind, 1, *inputs, **attributes)[0]

    def add_many(self, kind, count, *inputs, **attributes):
        """A list is a constant of int64, and a bare number one of the first input's type."""
        since, moved = BECAME_INPUTS.get(kind, (0, ""))
        if moved and self.opset >= since and len(inputs) == 1:
            inputs = [*inputs, *(attributes.pop(name, None) for name in moved.split())]
            while inputs[-1] is None:
                inputs.pop()
        if any(isinstance(value, Tensor) or _is_empty_list(value) for value in attributes.values()):
            raise Rejected
        like = next((value for value in inputs if isinstance(value, Tensor)), None)
        names = ["" if value is None else self._operand(value, like).name for value in inputs]
        if names and is_disputed(kind, [self.tensors.get(name) for name in names], attributes, self.opset):
            raise Rejected
        return self.run(helper.make_node(kind, names, [""] * count, **attributes))

    def _operand(self, value, like):
        if isinstance(value, Tensor):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return self.constant(value)
        return self.constant(np.asarray(value).astype(np.int64 if isinstance(value, list) else like.dtype))

    def run(self, node):
        """Add a node and give its results, which it names."""
        node.output[:] = [f"t{len(self.tensors) + index}" for index in range(len(node.output))]
        given = [self.tensors[name] for name in reads(node)]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        try:
            session = session_of(self.wrap([node], [tensor.info() for tensor in given], outputs, []))
            runs = [session.run(None, {tensor.name: tensor.runs[run] for tensor in given}) for run in (0, 1)]
        except Exception as error:  # the runtime's errors share no narrower base class
            raise Rejected(str(error)) from None
        if not all(_is_tame(*pair) for pair in zip(*runs, strict=True)):
            raise Rejected
        self.nodes.append(node)
        results = [self.tensor(pair) for pair in zip(*runs, strict=True)]
        self.pool += [tensor for tensor in results if not tensor.is_sequence]
        return results

    def wrap(self, nodes, inputs, outputs, weights):
        stored = [numpy_helper.from_array(tensor.runs[0], tensor.name) for tensor in weights]
        graph = helper.make_graph(nodes, "g", inputs, outputs, stored)
        opsets = [helper.make_opsetid("", self.opset)]
        return onnx.ModelProto(
            graph=graph, opset_import=opsets, ir_version=helper.find_min_ir_version_for(opsets)
        )

    @contextmanager
    def scope(self):
        """The nodes that the block adds are taken out of the graph again, into the list that this gives."""
        nodes, pool, inner = len(self.nodes), len(self.pool), []
        try:
            yield inner
        finally:
            inner += self.nodes[nodes:]
            del self.nodes[nodes:], self.pool[pool:]

    def finished(self, nodes, outputs, inputs):
        """The model that computes `outputs`, and its two feeds."""
        nodes, wanted = needed(nodes, (tensor.name for tensor in outputs))
        inputs = [tensor for tensor in inputs if tensor.name in wanted]
        weights = [tensor for tensor in self.weights.values() if tensor.name in wanted]
        model = self.wrap(nodes, [t.info(named=True) for t in inputs], [t.info() for t in outputs], weights)
        return model, [{tensor.name: tensor.runs[run] for tensor in inputs} for run in (0, 1)]


def _is_empty_list(value):
    return isinstance(value, list) and not value


def _is_tame(first, second):
    if isinstance(first, list):
        return bool(first)
    return (
        first.ndim == second.ndim <= MAX_RANK
        and first.dtype.kind in "biuf"
        and all(
            array.size <= MAX_ELEMENTS and np.abs(array.astype(np.float64)).max(initial=0) <= MAX_MAGNITUDE
            for array in (first, second)
        )
    )
