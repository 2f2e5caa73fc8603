"""Random graphs full of Transposes and forks, built from every family of operators that can follow a layout."""

import itertools
import random

import numpy as np

from graphport.graph import Graph, Model, NotKnown, sizes
from graphport.ops import branch, constant, loop, multi, op, placeholder, reshape, transpose
from graphport.targets.onnx.writer import to_proto


class Maker:
    """Each method in `OPERATORS` puts one operator on a value, or returns `None` if it does not fit."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.flag = placeholder("flag", bool, ())
        self.values = []
        self.depth = 0

    def model(self, length):
        choice = self.random.choice
        lengths = choice([[2, 3, 4], [1, 2, 3], [3], [1, 1, 2, 4], [2, 3, 4, 6]])
        shape = [choice(lengths) for _ in range(choice([2, 3, 3, 4, 4, 4, 5]))]
        for axis in self.axes(len(shape)) if self.random.random() < 0.25 else ():
            shape[axis] = sizes.named(f"n{axis}")
        inputs = [placeholder("x", np.float32, shape), self.flag]
        self.values = inputs[:1]
        self.grow(length)
        outputs = dict.fromkeys([self.values[-1], *self.random.choices(self.values[1:], k=choice([0, 1, 2]))])
        outputs = [self.shuffled(value) if self.random.random() < 0.5 else value for value in outputs]
        names = tuple(f"y{index}" for index in range(len(outputs)))
        return to_proto(Model(Graph(inputs, outputs), names, {"": choice([13, 17, 18, 21])}))

    def grow(self, length):
        goal = len(self.values) + length
        while len(self.values) < goal:
            x = self.random.choice(self.values[-1:] * 4 + self.values[-4:])
            try:
                result = self.random.choice(OPERATORS)(self, x)
            except NotKnown:
                continue
            if result is not None and 1 <= result.rank <= 5 and self.count(result) < 3000:
                self.values.append(result)

    def count(self, x):
        return np.prod([size if isinstance(size, int) else 5 for size in x.shape])

    def weights(self, *shape):
        return constant(self.numbers.uniform(-1, 1, shape).astype(np.float32))

    def axis(self, x):
        return self.random.randrange(-x.rank, x.rank)

    def axes(self, rank):
        return self.random.sample(range(rank), self.random.randint(1, max(1, rank - 1)))

    def like(self, x):
        """Some value, transposed to the shape of `x`."""
        for other in self.random.sample(self.values, len(self.values)):
            orders = [
                p
                for p in itertools.permutations(range(other.rank))
                if tuple(other.shape[a] for a in p) == x.shape
            ]
            if orders:
                return transpose(other, self.random.choice(orders))
        return x

    def spread(self, x):
        """A shape that broadcasts to that of `x`."""
        tail = x.shape[self.random.randint(0, x.rank) :]
        return [size if isinstance(size, int) and self.random.random() < 0.6 else 1 for size in tail]

    def shuffled(self, x):
        if self.random.random() < 0.6 and x.rank > 2:
            return transpose(
                x, self.random.choice([[0, *range(2, x.rank), 1], [0, x.rank - 1, *range(1, x.rank - 1)]])
            )
        return transpose(x, self.random.sample(range(x.rank), x.rank))

    def unary(self, x):
        return op(self.random.choice(["Tanh", "Neg", "Sigmoid"]), x)

    def binary(self, x):
        return op(self.random.choice(["Add", "Sub", "Max"]), x, self.like(x))

    def scaled(self, x):
        return op(self.random.choice(["Mul", "Sub", "PRelu"]), x, self.weights(*self.spread(x)))

    def gated(self, x):
        gate = op("ReduceMax", self.like(x), self.axes(x.rank))
        if gate.shape[0] == 1 and self.random.random() < 0.5:
            gate = op("Squeeze", gate, [0])
        return op("Sub", *self.random.sample([x, op("Tanh", gate)], 2))

    def reduced(self, x):
        kind = self.random.choice(["ReduceMean", "ReduceMax"])
        return op(kind, x, self.axes(x.rank), keepdims=self.random.randint(0, 1))

    def along(self, x):
        axis = self.axis(x)
        return self.random.choice(
            [
                lambda: op("Softmax", x, axis=axis),
                lambda: op("CumSum", x, np.array(axis), reverse=1),
                lambda: op("Concat", x, self.like(x), axis=axis),
                lambda: op("Slice", x, [-1], [-9], [axis], [-2]),
                lambda: op(
                    "Gather", x, np.array(self.random.choice([0, [0, -1, 0], [[0], [-1]]])), axis=axis
                ),
                lambda: multi("TopK", 2, x, [1], axis=axis)[0],
                lambda: multi("Split", 2, x, [1, x.size(axis) - 1], axis=axis)[x.size(axis) > 1],
                lambda: op("GatherElements", x, op("ArgMax", x, axis=axis), axis=axis),
                lambda: op("Tile", x, [self.random.randint(1, 2) for _ in x.shape]),
                lambda: op("Pad", x, [self.random.choice([0, 0, 1]) for _ in x.shape * 2], mode="edge"),
                lambda: op("Resize", x, None, [self.random.choice([1.0, 2.0]) for _ in x.shape]),
                lambda: op("Expand", op("ReduceMax", x, [axis]), op("Shape", self.like(x))),
                lambda: op("Einsum", x, equation="{0}->{0}".format("abcde"[: x.rank])),
            ]
        )()

    def unit(self, x):
        if 1 in x.shape and self.random.random() < 0.6:
            return op("Squeeze", x, [self.random.choice([a for a, size in enumerate(x.shape) if size == 1])])
        return op("Unsqueeze", x, [self.random.randint(0, x.rank)])

    def regrouped(self, x):
        axis, shape = self.random.randrange(x.rank), list(x.shape)
        if self.random.random() < 0.4 and x.size(axis) % 2 == 0:
            shape[axis : axis + 1] = [2, shape[axis] // 2]
        else:
            stop = self.random.randint(axis + 1, x.rank)
            shape[axis:stop] = [sizes.product(shape[axis:stop])]
        return reshape(x, shape)

    def dense(self, x):
        width = self.random.choice([2, 4, 6])
        if x.rank == 2 and self.random.random() < 0.5:
            return op("Gemm", x, self.weights(width, x.size(1)), self.weights(width), transB=1, alpha=0.5)
        return op("Tanh", op("MatMul", x, self.weights(x.size(-1), width)))

    def head(self, x):
        flat = op("Flatten", x)
        if self.random.random() < 0.4:
            flat = op("Concat", op("Flatten", self.like(x)), flat, axis=1)
        return self.dense(self.random.choice([self.unary, self.scaled, lambda same: same])(flat))

    def product(self, x):
        if x.rank < 2:
            return None
        other = transpose(self.like(x), [*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return op("Tanh", op("MatMul", x, other))

    def windowed(self, x):
        if x.rank < 3:
            return None
        channels = x.size(1)
        kernel = [1 if size == 1 else self.random.choice([1, 3]) for size in x.shape[2:]]
        window = {
            "pads": [k // 2 for k in kernel * 2],
            "strides": [self.random.choice([1, 1, 2]) for _ in kernel],
        }
        per_channel = [self.weights(channels) for _ in range(3)]
        return self.random.choice(
            [
                lambda: op("Conv", x, self.weights(3, channels, *kernel), self.weights(3), **window),
                lambda: op("Conv", x, self.weights(channels, 1, *kernel), group=channels, **window),
                lambda: op("ConvTranspose", x, self.weights(channels, 2, *kernel), **window),
                lambda: op("MaxPool", x, kernel_shape=kernel, **window),
                lambda: op("GlobalAveragePool", x),
                lambda: op("BatchNormalization", x, *per_channel, np.full(channels, 2, np.float32)),
                lambda: op("InstanceNormalization", x, *per_channel[:2], epsilon=0.5),
            ]
        )()

    def nested(self, x):
        if self.depth > 1:
            return None

        def body(start):
            outer, self.values = self.values, [*self.values, start]
            self.depth += 1
            self.grow(3)
            result = op("Tanh", op("Add", start, self.like(start)))
            self.depth -= 1
            self.values = outer
            return result

        def turned(start):
            order = self.random.sample(range(start.rank), start.rank)
            return transpose(body(transpose(start, order)), np.argsort(order).tolist())

        if self.random.random() < 0.5:
            return branch(self.flag, lambda: [turned(x)], lambda: [turned(x)])[0]
        if not x.is_static:
            return None
        results = loop(
            constant(2, np.int64), None, [x], lambda _, go, state: [go, turned(state), turned(state)]
        )
        return self.random.choice(results)


OPERATORS = [Maker.shuffled] * 7 + [Maker.along, Maker.windowed, Maker.binary, Maker.unit] * 2
OPERATORS += [Maker.unary, Maker.scaled, Maker.gated, Maker.reduced, Maker.regrouped, Maker.dense, Maker.head]
OPERATORS += [Maker.product, Maker.nested]


def random_model(seed, length=12):
    return Maker(seed).model(length)
