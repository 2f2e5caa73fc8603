"""Seeded random graphs. `LAYOUT_GRAPHS=5000 pytest` runs more of them."""

import os

import pytest

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from support import layout_oracle, op_counts, optimized
from support.layout_graphs import random_model

SEEDS = range(int(os.environ.get("LAYOUT_GRAPHS", "60")))
ALONE = ("solve_layouts",)


def rewrites_of(model, **options):
    chosen, journal = Options(**options), Journal()
    transform(from_proto(model, chosen), chosen, journal=journal)
    return [rewrite for rewrite in journal.rewrites if rewrite.rule == "solve_layouts"]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cost_equals_that_of_integer_programming(seed):
    graph = layout_oracle.random_graph(seed)
    after = optimized(layout_oracle.to_model(graph), only=ALONE)
    assert layout_oracle.measured(after) == layout_oracle.best(graph)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_operator_follows_rightly_and_the_result_is_at_rest(seed):
    before = random_model(seed)
    options = [{"only": ALONE}, {"only": ALONE}, {"only": ALONE, "exact": True}, {}][seed % 4]
    after = optimized(before, **options)
    assert op_counts(after).get("Transpose", 0) <= op_counts(before).get("Transpose", 0)
    assert rewrites_of(after, **options) == []
