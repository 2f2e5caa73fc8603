"""The drawing of a graph, with the layout engine and without."""

import itertools
import random

import pytest

from graphport.report import drawing


@pytest.fixture(params=["engine", "plain"], autouse=True)
def has_engine(request, monkeypatch):
    if request.param == "engine":
        pytest.importorskip("fast_sugiyama")
    else:
        monkeypatch.setattr(drawing, "has_layout_engine", lambda: False)
    return request.param == "engine"


@pytest.mark.parametrize("seed", range(20))
def test_boxes_do_not_overlap_and_edges_run_down(seed, has_engine):
    """Some of these graphs have unconnected parts, and boxes without an edge."""
    count = 30
    edges = random.Random(seed).sample(list(itertools.combinations(range(count), 2)), 3 * seed)
    places, bends = drawing.draw(count, edges)
    assert all(abs(a[0] - b[0]) > 0.98 for a, b in itertools.combinations(places, 2) if a[1] == b[1])
    for start, end in edges:
        first, last = places[start][1], places[end][1]
        assert first < last
        passed = bends.get((start, end), [])
        assert [row for _, row in passed] == (list(range(first + 1, last)) if has_engine else [])
        assert all(abs(x - box[0]) > 0.5 for x, row in passed for box in places if box[1] == row)


def test_a_deep_network_stays_narrow():
    """Each block has a skip, a weight that is prepared by a node, and a mask that all blocks share."""
    edges = []
    for entry in range(1, 3000, 3):
        weight, product, total = entry + 1, entry + 2, entry + 3
        edges += [(entry, product), (weight, product), (0, product), (product, total), (entry, total)]
    places, _ = drawing.draw(3002, edges)
    assert all(abs(places[start][0] - places[end][0]) < 2 for start, end in edges if start)
