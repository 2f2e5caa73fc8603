"""A proven range holds for every element that a run gives."""

import numpy as np
import pytest

from graphport.api.options import Options
from graphport.ops.ranges import Ranges
from graphport.readers.onnx import from_proto
from support.lite_examples import from_shorthand
from support.models import run

STEPS = """
    Add({a}, {b}) | Sub({a}, {b}) | Mul({a}, {b}) | Div({a}, #{k}) | Mod({a}, #{k}) | Mod <fmod=1> ({a}, #{k})
    | Neg({a}) | Abs({a}) | Sign({a}) | Max({a}, #{k}) | Min({a}, {b}) | Clip({a}, #-9, #300) | Add({a}, #{k})
    | Where(c, {a}, {b}) | CumSum({a}, #0) | ReduceSum({a}, #[1]) | ReduceMax({a}, #[0]) | ArgMax({a})
    | Transpose({a}) | Div(#{k}, odd) | Pow(small, #3)""".split("|")
SOURCES = """
    v0 = Cast <to=7> (u); v1 = Cast <to=7> (s); t = Tanh(f); w = Mul(t, #9.5); v2 = Cast <to=7> (w)
    small = Cast <to=7> (s); twice = Mul(small, #2); odd = Add(twice, #1)"""


@pytest.mark.parametrize("seed", range(60))
def test_integer_ranges_hold(seed):
    random, lines = np.random.default_rng(seed), []
    for index in range(3, 9):
        a, b = (f"v{random.integers(index)}" for _ in range(2))
        step = random.choice(STEPS).format(a=a, b=b, k=random.choice([-7, -1, 2, 1000]))
        lines.append(f"v{index} = {step.strip()}; y{index} = Identity(v{index})")
    model = from_shorthand(
        f"g (uint8[5,5] u, int8[5,5] s, float[5,5] f, bool[5,5] c) {{ {SOURCES}; {'; '.join(lines)} }}"
    )
    ranges = list(map(Ranges().of, from_proto(model, Options()).graph.outputs))
    for _ in range(8):
        feeds = {
            "u": random.choice([0, 1, 255], (5, 5), p=random.dirichlet([0.3] * 3)).astype(np.uint8),
            "s": random.choice([-128, -1, 127], (5, 5), p=random.dirichlet([0.3] * 3)).astype(np.int8),
            "f": random.normal(0, 9, (5, 5)).astype(np.float32),
            "c": random.random((5, 5)) < 0.5,
        }
        for found, array in zip(ranges, run(model, feeds).values(), strict=True):
            assert found.low <= array.min() <= array.max() <= found.high, lines
    assert ranges[0].magnitude < 2**31
