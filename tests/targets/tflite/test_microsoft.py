"""ONNX Runtime's own operators convert to builtins that give its answers, and stay as they are in ONNX."""

import numpy as np
import pytest

from graphport.api.formats import from_proto
from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import UnsupportedError
from graphport.ops.microsoft import DEFINITIONS
from graphport.targets.onnx.writer import to_proto
from support import run
from support.lite import Lite
from support.microsoft import CASES, DYNAMIC, Case, f, x

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)


def test_every_definition_has_a_case():
    assert {kind.rpartition(".")[2] for kind in DEFINITIONS} == {case.kind for case in CASES}


@each_case
def test_builtins_give_the_answer(case):
    Lite(case.model).assert_gives(run(case.model, case.feeds), case.feeds, **case.allowed)


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if "Attention" in c.kind or "Embed" in c.kind or "NBits" in c.kind],
    ids=lambda case: case.kind,
)
def test_at_sizes_that_are_not_known(case):
    """No two of these sizes are known to be equal, but for the lengths of queries and keys that are."""
    model = case.model
    for info in model.graph.input:
        dims = info.type.tensor_type.shape.dim
        if len(dims) == 3 and dims[1].dim_value == 3:
            dims[1].dim_param = "tokens"
        if len(dims) == 4 and case.kind == "GroupQueryAttention":
            dims[2].dim_param = "past"
        if 0 < len(dims) < 5:
            dims[0].dim_param = f"batch_of_{info.name}"
    Lite(model).assert_gives(run(model, case.feeds), case.feeds, **case.allowed)


@each_case
def test_an_onnx_result_keeps_the_operator(case):
    result = to_proto(transform(from_proto(case.model, Options()), Options()))
    assert [node.op_type for node in result.graph.node] == [case.kind]
    for got, expected in zip(
        run(result, case.feeds).values(), run(case.model, case.feeds).values(), strict=True
    ):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("case", [c for c in CASES if c.allowed is DYNAMIC], ids=lambda case: case.kind)
def test_with_weights_of_float16(case):
    Lite(case.model, float16_weights=True).assert_gives(run(case.model, case.feeds), case.feeds, **DYNAMIC)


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
