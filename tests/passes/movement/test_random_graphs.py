"""Seeded random graphs of movement and of operators that may follow it, judged by ONNX Runtime."""

import math
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphport.passes.movement.trees import Tree
from support import assert_same, op_counts, optimized, run

GRAPHS = int(os.environ.get("GRAPHPORT_RANDOM_GRAPHS", "150"))
BATCH = 7  # shares no factor with the other sizes, so it can be told from them


class RandomGraph:
    """Tracks shapes as numbers. If `symbolic`, the axis whose size `BATCH` divides holds the unknown size."""

    def __init__(self, seed, symbolic):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        shape = [self.pick([1, 2, 3, 4, 6]) for _ in range(self.pick([2, 3, 3, 4]))]
        if symbolic:
            shape[self.pick(range(len(shape)))] = BATCH
        self.shapes = {"x": tuple(shape)}
        self.undoings = []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, contents, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.array(contents, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, shape):
        return self.constant(self.random.standard_normal(shape), np.float32)

    def add(self, kind, inputs, shape, count=1, **attributes):
        names = [f"v{len(self.shapes) + index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        self.shapes.update(dict.fromkeys(names, tuple(shape)))
        return names[0] if count == 1 else names

    def fixed_axis(self, x):
        axes = [axis for axis, size in enumerate(self.shapes[x]) if size % BATCH]
        return self.pick(axes) if axes else None

    def reshaped(self, x, shape):
        alike = [name for name, other in self.shapes.items() if other == tuple(shape)]
        if alike and self.random.random() < 0.3:
            self.nodes.append(
                helper.make_node("Shape", [self.pick(alike)], [target := f"s{len(self.nodes)}"])
            )
            return self.add("Reshape", [x, target], shape, allowzero=1)
        return self.add(
            "Reshape", [x, self.constant([size if size % BATCH else -1 for size in shape])], shape
        )

    def transposed(self, x, order):
        return self.add(
            "Transpose", [x], [self.shapes[x][axis] for axis in order], perm=list(map(int, order))
        )

    def reshape(self, x):
        old = self.shapes[x]
        factors = []
        for size in old:
            for prime in self.random.permutation([2, 3, 5, BATCH]).tolist():
                while size % prime == 0:
                    factors.append(prime)
                    size //= prime
        if self.random.random() < 0.15:
            self.random.shuffle(factors)
        cuts = [
            0,
            *sorted(self.random.integers(0, len(factors) + 1, self.pick([0, 1, 2, 2, 3]))),
            len(factors),
        ]
        shape = [math.prod(factors[start:end]) for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        self.undoings.append((tuple(shape), lambda y: self.reshaped(y, old)))
        return self.reshaped(x, shape)

    def transpose(self, x):
        order = self.random.permutation(len(self.shapes[x]))
        y = self.transposed(x, order)
        self.undoings.append((self.shapes[y], lambda y: self.transposed(y, np.argsort(order))))
        return y

    def undo(self, x):
        fitting = [undo for shape, undo in self.undoings if shape == self.shapes[x]]
        return self.pick(fitting)(x) if fitting else x

    def unsqueeze(self, x, axis=None):
        shape = self.shapes[x]
        axis = self.pick(range(len(shape) + 1)) if axis is None else axis
        return self.add("Unsqueeze", [x, self.constant([axis])], (*shape[:axis], 1, *shape[axis:]))

    def flatten(self, x):
        shape = self.shapes[x]
        axis = self.pick(range(len(shape) + 1))
        return self.add("Flatten", [x], (math.prod(shape[:axis]), math.prod(shape[axis:])), axis=axis)

    def unary(self, x):
        return self.add(self.pick(["Tanh", "Sin", "Abs"]), [x], self.shapes[x])

    def binary(self, x):
        other = self.pick([name for name, shape in self.shapes.items() if shape == self.shapes[x]])
        return self.add(self.pick(["Sub", "Max"]), [x, other], self.shapes[x])

    def broadcast(self, x):
        shape = [size if size % BATCH and self.random.random() < 0.4 else 1 for size in self.shapes[x]]
        return self.add("Max", [self.weights(shape[self.pick(range(len(shape) + 1)) :]), x], self.shapes[x])

    def matmul(self, x):
        *rows, inner = self.shapes[x]
        if not rows or inner % BATCH == 0:
            return x
        width = self.pick([inner, 2, 4])
        return self.add("MatMul", [x, self.weights((inner, width))], (*rows, width))

    def product(self, x):
        """A Gemm, or a MatMul whose right operand is computed."""
        *rows, inner = shape = self.shapes[x]
        if not rows or inner % BATCH == 0:
            return x
        if len(rows) == 1 and self.random.random() < 0.5:  # small weights, as a Sin magnifies rounding
            matrix = self.constant(self.random.standard_normal((inner, inner)) / inner, np.float32)
            return self.add("Gemm", [x, matrix, self.weights((inner,))], shape, transB=1)
        right = (*self.pick([[], rows[:-1]]), inner, inner)
        if any(size % BATCH == 0 for size in right):
            return x
        peak = self.add("ReduceMax", [self.reshaped("x", (math.prod(self.shapes["x"]),))], (1,))
        return self.add("MatMul", [x, self.add("Min", [peak, self.weights(right)], right)], shape)

    def with_parameters(self, x):
        shape, axis = self.shapes[x], self.fixed_axis(x)
        if axis is None:
            return x
        if self.random.random() < 0.5 or math.prod(shape[axis:]) % BATCH == 0:
            return self.add(
                "Gather", [x, self.constant(self.random.permutation(shape[axis]))], shape, axis=axis
            )
        x = self.add("Tanh", [x], shape)  # large means would cancel in the variance
        return self.add("LayerNormalization", [x, self.weights(shape[axis:])], shape, axis=axis, epsilon=0.1)

    def along_axis(self, x):
        shape, axis = self.shapes[x], self.fixed_axis(x)
        if axis is None:
            return x
        size, kind = (
            shape[axis],
            self.pick(["Softmax", "ReduceMax", "Concat", "Slice", "Pad", "Split", "stack"]),
        )

        def sized(new):
            return (*shape[:axis], new, *shape[axis + 1 :])

        if kind == "Softmax":
            return self.add(kind, [x], shape, axis=axis)
        if kind == "ReduceMax":
            if axis == 0 and len(shape) > 1:
                return self.add("Sub", [x, self.add(kind, [x], shape[1:], axes=[0], keepdims=0)], shape)
            return self.add("Sub", [x, self.add(kind, [x], sized(1), axes=[axis])], shape)
        if kind == "Concat" and size < 9:
            return self.add(kind, [self.unary(x), x], sized(2 * size), axis=axis)
        if kind == "Slice" and size % 2 == 0:
            return self.add(kind, [x, *map(self.constant, ([1], [size], [axis], [2]))], sized(size // 2))
        if kind == "Pad" and size < 9:
            pads = [size * (place == len(shape) + axis) for place in range(2 * len(shape))]
            padded = self.unary(self.add(kind, [x, self.constant(pads)], sized(2 * size)))
            start = self.pick([0, 0, 1])
            return self.add("Slice", [padded, *map(self.constant, ([start], [start + size], [axis]))], shape)
        if kind == "Split" and size in (2, 3) and len(shape) > 1:
            parts = self.add(kind, [x], sized(1), count=size, axis=axis)
            rest = (*shape[:axis], *shape[axis + 1 :])
            parts = [self.unary(self.add("Squeeze", [part, self.constant([axis])], rest)) for part in parts]
            return self.add("Max", parts, rest)
        if kind == "stack" and len(shape) < 4:
            parts = [self.unsqueeze(part, axis) for part in (x, self.unary(x))]
            return self.add("Concat", parts, (*shape[:axis], 2, *shape[axis:]), axis=axis)
        return x

    def model(self, outputs):
        def info(name):
            shape = [size if size % BATCH else ("n" if name == "x" else None) for size in self.shapes[name]]
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            self.nodes, "g", [info("x")], map(info, dict.fromkeys(outputs)), self.constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def feeds(self, batch):
        shape = [batch if size == BATCH else size for size in self.shapes["x"]]
        return {"x": self.random.standard_normal(shape).astype(np.float32)}


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graph_keeps_its_results_and_never_grows(seed):
    graph = RandomGraph(seed, symbolic=seed % 2)
    moves = [graph.reshape, graph.transpose, graph.undo] * 3 + [graph.unsqueeze, graph.flatten]
    moves += [graph.unary, graph.binary, graph.broadcast, graph.matmul, graph.along_axis, graph.along_axis]
    moves += [graph.product, graph.with_parameters]
    value = "x"
    for _ in range(16):
        value = graph.pick(moves)(value if graph.random.random() < 0.9 else graph.pick(list(graph.shapes)))
    before = graph.model([graph.unary(value), graph.pick(list(graph.shapes))])
    after = optimized(before, feeds=graph.feeds(5))
    assert (
        len(after.graph.node) <= len(before.graph.node) + 1
    )  # an output that is the input needs an Identity
    assert op_counts(after).get("Transpose", 0) <= op_counts(before).get("Transpose", 0)
    for feeds in map(graph.feeds, (1, 0)):
        try:
            run(before, feeds)
        except Exception:  # the runtime cannot reduce or multiply every empty tensor
            continue
        assert_same(before, after, feeds=feeds)
    assert op_counts(optimized(after, feeds=graph.feeds(2))) == op_counts(after)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_long_run_and_its_reverse_vanish(seed, interrupted):
    graph = RandomGraph(seed, symbolic=seed % 2)
    value = "x"
    for _ in range(100):
        value = graph.pick([graph.reshape, graph.transpose])(value)
        value = graph.unary(value) if interrupted else value
    for _, undo in reversed(graph.undoings):
        value = undo(value)
    after = optimized(graph.model([graph.unary(value)]), feeds=graph.feeds(3))
    assert set(op_counts(after)) <= {"Tanh", "Sin", "Abs"}


def test_planning_grows_no_faster_than_a_run_that_is_read_all_along(monkeypatch):
    planned, plan = [], Tree.plan
    monkeypatch.setattr(
        Tree, "plan", lambda tree, *rest: planned.append(len(tree.steps)) or plan(tree, *rest)
    )
    graph = RandomGraph(0, symbolic=False)
    graph.shapes["x"], value, leaves = (4, 6), "x", []
    for _ in range(40):  # no two of these Transposes compose
        value = graph.reshaped(graph.transposed(value, (1, 0)), (4, 6))
        tap = graph.add("Max", [graph.reshaped(value, (3, 8)), graph.weights((1,))], (3, 8))
        leaves.append(graph.add("Softmax", [graph.reshaped(tap, (2, 12))], (2, 12)))
    optimized(graph.model(leaves))
    assert 0 < sum(planned) < 10 * len(graph.nodes)
