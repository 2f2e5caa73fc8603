"""A short run of the random graphs, and proof that their judge can find something."""

import numpy as np
import pytest

from graphport.ops import op
from graphport.passes.pipeline import all_steps
from graphport.rewrite.steps import STEPS
from support import feeds_for, parse
from trust.graphs import cases, search, shaking
from trust.graphs.draft import Draft
from trust.graphs.moves import attempt
from trust.graphs.running import outputs_of
from trust.graphs.splicing import is_usable, patterns, splice
from trust.trials import tally_of

pytestmark = pytest.mark.filterwarnings("ignore")


def test_random_graphs_keep_their_results():
    tally = tally_of(search.trial, range(130))
    assert not tally.faults
    assert tally.statuses["right"] > 115
    assert len(tally.covered) > len(all_steps()) / 3


@pytest.mark.parametrize("pattern", [*filter(is_usable, patterns())], ids=lambda pattern: pattern.label)
def test_a_pattern_fires_its_rule(pattern):
    def fires(seed):
        g = Draft(seed)
        g.opset = pattern.model.opset_import[0].version
        x = attempt(g, splice, pattern.model)
        case = cases.Case(g, g.nodes, g.inputs, [x])
        mode = pattern.label.partition("-")[0]
        return x and pattern.rule in search.judge(cases.with_flags(case, mode, dict(pattern.options))).covered

    assert any(map(fires, range(10)))


@pytest.mark.parametrize(
    ("rule", "mode"), [("drop_identity", "default"), ("convert_quantizer_to_thresholds", "qonnx")]
)
def test_a_planted_fault_is_found_blamed_and_shrunk(rule, mode, monkeypatch):
    all_steps()
    right = STEPS[rule].function

    def wrong(*arguments):
        outcome = right(*arguments)
        made = outcome[0] if isinstance(outcome, list | tuple) else outcome
        return op("Neg", made) if hasattr(made, "facts") else outcome

    # Streamlining holds its steps in lists, so the step itself must change.
    monkeypatch.setitem(vars(STEPS[rule]), "function", wrong)
    monkeypatch.setitem(vars(STEPS[rule]), "priced", False)
    seed = next(s for s in range(200) if search.judge(search.generate(s, mode)).status == "wrong")
    assert search.trial(seed, mode).cause.endswith(f"after {rule}")
    assert len(search.shrunk(search.generate(seed, mode)).model()[0].graph.node) <= 4


@pytest.mark.parametrize("opset", [9, 17, 24])
def test_rounding_explains_small_errors_only(opset):
    model = parse("g (float[20] x) => (float[20] y) { y = Sin(x) }", opset)
    feeds = [feeds_for(model, seed) for seed in (0, 1)]
    expected = outputs_of(model, feeds)
    assert shaking.explains(model, feeds, expected, np.full((2, 1), 1e-6))
    assert not shaking.explains(model, feeds, expected, np.full((2, 1), 1e-5))


def test_a_false_datatype_does_not_pass():
    model = parse("g (float[20] x) => (float[20] y) { y = Floor(x) }")
    note = model.graph.quantization_annotation.add(tensor_name="y")
    note.quant_parameter_tensor_names.add(key="finn_datatype", value="UINT4")
    with pytest.raises(AssertionError, match="stated to be UINT4"):
        outputs_of(model, [feeds_for(model)] * 2)
