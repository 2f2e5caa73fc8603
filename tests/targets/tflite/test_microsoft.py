"""ONNX Runtime's own operators convert to builtins that give its answers, and stay as they are in ONNX."""

import pytest

from graphport.api.formats import from_proto
from graphport.api.options import Options
from graphport.errors import UnsupportedError
from graphport.ops.microsoft import DEFINITIONS
from support import run
from support.lite import Lite
from support.microsoft import CASES, Case, f, x

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)


def test_every_definition_has_a_case():
    assert {kind.rpartition(".")[2] for kind in DEFINITIONS} == {case.kind for case in CASES}


@each_case
def test_builtins_give_the_answer(case):
    Lite(case.model).assert_gives(run(case.model, case.feeds), case.feeds, **case.allowed)


@each_case
def test_inference_is_true(case):
    outputs = from_proto(case.model, Options()).graph.outputs
    for value, array in zip(outputs, run(case.model, case.feeds).values(), strict=True):
        assert value.dtype == array.dtype
        assert all(a == b or not isinstance(a, int) for a, b in zip(value.shape, array.shape, strict=True))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("Gelu", (x(2),), {"novelty": 1}), "novelty"),
        (Case("BiasGelu", (x(2), f(2), f(2)), {}), "inputs or attributes"),
        (Case("SkipLayerNormalization", (x(1, 1, 2), None, f(2)), {}), "lacks its input 'skip'"),
        (Case("FusedConv", (x(1, 1, 2, 2), f(1, 1, 1, 1)), {"activation": "Odd"}), "activation Odd"),
        (Case("Attention", (x(1, 2, 4), f(4, 12)), {"num_heads": 2, "do_rotary": 1}), "do_rotary"),
        (Case("Attention", (x(1, 2, 4), f(4, 12)), {"num_heads": 2, "novelty": 1}), "novelty"),
    ],
)
def test_what_a_definition_does_not_cover_is_refused(case, words):
    with pytest.raises(UnsupportedError, match=words):
        Lite(case.model)
