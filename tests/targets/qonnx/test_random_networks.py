"""Random quantized graphs with forks, joins and ties keep every output bit under each flag and each FINN class."""

import os
import random

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper

from graphport import finn
from graphport.ops import multi, op, placeholder
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.staircase import ROUNDINGS
from support import run
from support.quantized import (
    assert_executes_alike,
    batch_norm,
    conv,
    converted,
    dense,
    execute,
    feed,
    floats,
    model_of,
    quant,
    weights,
)

#: `QONNX_SEEDS=100:1000 pytest ...` searches further.
SEEDS = range(*map(int, os.environ.get("QONNX_SEEDS", "0:20").split(":")))
#: Operators since the last quantizer. Past this, a product could need more than float32's 24 bits.
MAX_GROWTH = 4


class Grower:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.x = placeholder("x", np.float32, self.random.choice([(1, 4, 4, 4), (2, 4, 4), (2, 4)]))
        self.values = [self.quantize(self.x)]
        self.growth = {self.values[0]: 0}
        for _ in range(self.random.randint(4, 14)):
            self.grow()

    def grow(self):
        x = self.random.choice(self.values[-3:])
        step = self.random.choice(
            [
                self.quantize,
                self.quantize,
                self.linear,
                self.linear,
                self.layer,
                self.move,
                self.reduce,
                self.join,
            ]
        )
        step = self.quantize if self.growth[x] >= MAX_GROWTH else step
        result = step(x)
        if result is not None and result not in self.growth and 0 < np.prod(result.shape) < 2000:
            grown = self.growth[x] + 1 + (step == self.layer)
            self.growth[result] = 0 if step == self.quantize else MAX_GROWTH if step == self.join else grown
            self.values.append(result)

    def model(self):
        return model_of([self.x], list(dict.fromkeys([self.values[-1], *self.random.sample(self.values, 1)])))

    def constant(self, x, choices):
        axes = self.random.choice([(), (), (1,), (1,), (x.rank - 1,), (1, x.rank - 1)])
        shape = [x.size(axis) if axis in axes else 1 for axis in range(x.rank)] if axes else []
        return floats(self.random.choices(choices, k=int(np.prod(shape)))).reshape(shape)

    def quantize(self, x):
        pick = self.random.choice
        x = pick([x, x, op("Relu", x), op("Relu", x), op("Clip", x, -1, 2), op("LeakyRelu", x, alpha=0.5)])
        if self.random.random() < 0.1:
            return op(kinds.BIPOLAR_QUANT, x, self.constant(x, [0.5, 1, 2]))
        return quant(
            x,
            self.constant(x, [0.25, 0.5, 1])
            if self.random.random() < 0.3
            else pick([0.25, 0.5, 0.5, 1, 0.75, -0.5]),
            pick([1, 2, 3, 4]),
            zero=pick([0, 0, 0, 0, 1, 0.5]),
            signed=pick([0, 1]),
            narrow=pick([0, 0, 1]),
            mode=pick(list(ROUNDINGS)),
        )

    def linear(self, x):
        factor, offset = self.constant(x, [-2, -1, 0.5, 1, 2, 2]), self.constant(x, [-1, 0, 0.25, 1.5, 2])
        options = [op(kind, x, factor) for kind in ("Mul", "Div")] + [
            op(kind, x, offset) for kind in ("Add", "Sub")
        ]
        options += [
            op("Sub", offset, x),
            op("Mul", self.constant(x, [0, 1, 3]), x),
            batch_norm(x),
            op("Relu", x),
        ]
        return self.random.choice(options)

    def layer(self, x):
        pick, seed = self.random.choice, self.random.randrange(99)
        if x.rank == 2 or self.random.random() < 0.2:
            return pick([dense(x, 4, seed), op("MatMul", weights(4, x.size(-2), seed=seed), x)])
        group = pick([1, 1, x.size(1), np.gcd(x.size(1), 2).item()])
        out = group * pick([1, 2]) if group > 2 else 4
        if self.random.random() < 0.15:
            return op("ConvTranspose", x, weights(x.size(1), out // group, *[2] * (x.rank - 2)), group=group)
        scale = pick([0.125, np.resize(floats([0.125, 0.25]), out).reshape(-1, *[1] * (x.rank - 1))])
        bias = pick([None, np.resize(floats([0.5, -1, 0.25]), out)])
        kernel, pad = pick([(1, 0), (3, 1), (min(2, *x.shape[2:]), 0)])
        return conv(
            x, out, kernel, pad=pad, group=group, bias=bias, seed=seed, scale=scale, narrow=pick([0, 1])
        )

    def move(self, x):
        axis = self.random.randrange(1, x.rank)
        pads = [int(index % x.rank == axis) for index in range(2 * x.rank)]
        options = [
            op("Transpose", x, perm=[0, *self.random.sample(range(1, x.rank), x.rank - 1)]),
            op("Flatten", x),
            op("Reshape", x, [x.size(0), x.size(1), -1]),
            op("Slice", x, [1], [99], [axis]),
            op("Gather", x, [x.size(axis) - 1, 0], axis=axis),
            op("Pad", x, pads, mode=self.random.choice(["constant", "edge"])),
            multi("Split", 2, x, [1, x.size(axis) - 1], axis=axis)[1],
        ]
        if x.rank == 4:
            options.append(op("Resize", x, floats([0] * 4 + [1] * 4), floats([1, 1, 2, 2])))
            options += [op("DepthToSpace", x, blocksize=2)] * (x.size(1) % 4 == 0)
        return self.random.choice(options)

    def reduce(self, x):
        axes, keep = [self.random.randrange(1, x.rank)], self.random.choice([1, int(x.rank == 2)])
        options = [op(kind, x, axes, keepdims=keep) for kind in ("ReduceMax", "ReduceMin", "ReduceSum")]
        options.append(multi("TopK", 2, x, [1], axis=axes[0])[0])
        if x.rank > 2 and min(x.shape[2:]) > 1:
            slide = {
                "kernel_shape": [2] * (x.rank - 2),
                "pads": [self.random.choice([0, 1])] * 2 * (x.rank - 2),
            }
            options += [op("MaxPool", x, **slide), op("AveragePool", x, count_include_pad=1, **slide)] * 3
        return self.random.choice(options)

    def join(self, x):
        other = self.random.choice([value for value in self.values if value.shape == x.shape])
        kind = self.random.choice(["Add", "Add", "Sub", "Concat", "Mul"])
        if kind == "Concat":
            return op(kind, x, other, axis=self.random.randrange(1, x.rank))
        return None if kind == "Mul" and self.growth[x] + self.growth[other] > 2 else op(kind, x, other)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_flag_keeps_the_outputs(seed):
    model = Grower(seed).model()
    flags = [{}, {"qonnx_channels_last": True}, {"exact": True}, {}][seed % 4]
    assert_executes_alike(model, converted(model, streamline=seed % 8 != 1, **flags)[0])
    standard, _ = converted(model, expand_qonnx=True, streamline=seed % 2 == 0)
    feeds = feed(model, 1)
    np.testing.assert_equal(run(standard, feeds), execute(model, feeds))


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_finn_classes_in_any_order_keep_the_outputs(seed):
    model = Grower(seed).model()
    names = [name for name in finn.__all__ if "Op" not in name.replace("Ops", "") and name != "Streamline"]
    wrapper = ModelWrapper(model, make_deepcopy=True)
    for name in ["ConvertQONNXtoFINN", *random.Random(seed).sample(names, len(names))]:
        wrapper = wrapper.transform(getattr(finn, name)(), make_deepcopy=False, cleanup=False)
    assert_executes_alike(model, wrapper.model)
