"""Every general rule has examples; each gives the same outputs, also with any of its values forked."""

import onnx
import pytest

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.passes.stages import SIMPLIFY
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from graphport.rewrite.registry import STEPS
from graphport.targets.onnx.writer import to_proto
from support import assert_same, op_counts, optimized
from support.examples import examples, forks

EXAMPLES = list(examples())
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.label)


def fired(example, **options):
    options = {**example.options, **options}
    chosen, journal = Options(opset=options.pop("to_opset", None), **options), Journal()
    after = to_proto(transform(from_proto(example.model, chosen), chosen, journal=journal))
    return after, {rewrite.rule for rewrite in journal.rewrites} | set(journal.lowerings)


def test_every_general_rule_has_an_example():
    own = {step.name for step in SIMPLIFY.steps}
    assert own - {example.rule for example in EXAMPLES if example.fires} == set()


@each_example
def test_example(example):
    after, rules = fired(example)
    onnx.checker.check_model(after, full_check=True)
    assert (example.rule in rules) == example.fires, (rules, op_counts(after))
    if not STEPS[example.rule].lossy:
        assert_same(example.model, after)
    if example.counts is not None:
        assert op_counts(after) == example.counts


@each_example
def test_example_keeps_every_bit_under_exact(example):
    if not example.options.keys() & {"allow_lossy_casts", "to_opset"}:
        assert_same(example.model, fired(example, exact=True)[0], exact=True)


@each_example
def test_example_at_every_fork(example):
    has_sequences = min(example.model.opset_import[0].version, example.options.get("to_opset", 11)) >= 11
    for way, forked in forks(example.model):
        if not example.options.get("allow_lossy_casts") and (has_sequences or "read_again" not in way):
            optimized(forked, **example.options)
