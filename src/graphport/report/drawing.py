"""Where the boxes of a graph go, and how its edges run between them.

Each box stands as low as its readers allow, so that the nodes which prepare a weight or a shape are beside the node
that needs it. The layout engine, if it is installed, routes the edges and orders each row so that few of them cross.
Then, from the bottom up, each box moves over its readers. Long edges take no part, which keeps a graph of thousands
of nodes a few columns wide.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from statistics import fmean
from typing import NamedTuple

import numpy as np

Edge = tuple[int, int]
Point = tuple[float, float]

#: The most rows that a routed edge spans. It costs a helper vertex in each, and widens the drawing.
ROUTED_ROWS_IF_SMALL, ROUTED_ROWS_IF_LARGE = 48, 10
SMALL_GRAPH_BOXES = 500
#: The engine's time grows with the square of the unconnected parts. Each part has a box in the last row.
MAX_PARTS = 256
#: The width of an edge that passes a row, as a share of a box's.
LANE = 0.1


class Drawing(NamedTuple):
    """In columns from the left and rows from the top."""

    places: list[Point]
    #: For each edge that the engine routed, the points that it passes between its ends.
    bends: dict[Edge, list[Point]]


class _LayeredGraph(NamedTuple):
    #: The edges, with each long one cut into links between helper vertices. These are numbered after the boxes.
    links: Sequence[Edge]
    #: What sorts the vertices of a row. Those that it lacks come last, in the order of their readers.
    order: Mapping[int, int]


def has_layout_engine() -> bool:
    return find_spec("fast_sugiyama") is not None


def draw(count: int, edges: Sequence[Edge]) -> Drawing:
    """The vertices must be numbered so that each edge leads to a higher number."""
    heights = [0] * count
    for start, end in sorted(edges, reverse=True):
        heights[start] = max(heights[start], heights[end] + 1)
    top = max(heights, default=0)
    rows = {vertex: top - height for vertex, height in enumerate(heights)}
    longest = ROUTED_ROWS_IF_SMALL if count <= SMALL_GRAPH_BOXES else ROUTED_ROWS_IF_LARGE
    short = [(start, end) for start, end in edges if rows[end] - rows[start] <= longest]
    is_for_engine = short and heights.count(0) <= MAX_PARTS and has_layout_engine()
    plan = _planned(short, count) if is_for_engine else _LayeredGraph(short, {})
    routes = _routes(plan.links, count)
    for (start, _), helpers in routes.items():
        rows.update((helper, row) for row, helper in enumerate(helpers, rows[start] + 1))
    columns = _columns(plan, rows, count)
    return Drawing(
        [(columns[vertex], rows[vertex]) for vertex in range(count)],
        {edge: [(columns[helper], rows[helper]) for helper in helpers] for edge, helpers in routes.items()},
    )


def _planned(edges: Sequence[Edge], count: int) -> _LayeredGraph:
    """The engine packs vertices toward the start of a graph, so it gets this one reversed."""
    from fast_sugiyama import from_edges

    # It numbers the helpers after the vertices that have edges, and anew in each unconnected part.
    boxes = sorted({vertex for edge in edges for vertex in edge})
    numbers = {vertex: number for number, vertex in enumerate(boxes)}
    reversed_edges = [(numbers[end], numbers[start]) for start, end in edges]
    parts = from_edges(reversed_edges, ranking_type="up", transpose=False, check_layout=False)
    links: list[Edge] = []
    order: dict[int, int] = {}
    for placed, _, _, own_links in parts:
        vertices = {}
        for number, _ in sorted(placed, key=lambda entry: entry[1]):
            vertex = vertices[number] = boxes[number] if number < len(boxes) else count + len(order)
            order[vertex] = len(order)
        links += [(vertices[start], vertices[end]) for end, start in own_links]
    return _LayeredGraph(links, order)


def _routes(links: Sequence[Edge], count: int) -> dict[Edge, list[int]]:
    """The helper vertices of each edge that has some."""
    following = {start: end for start, end in links if start >= count}
    routes = {}
    for start, end in links:
        helpers = []
        while start < count <= end:
            helpers.append(end)
            end = following[end]
        if helpers:
            routes[start, end] = helpers
    return routes


def _columns(plan: _LayeredGraph, rows: Mapping[int, int], count: int) -> dict[int, float]:
    below, members = defaultdict(list), defaultdict(list)
    for start, end in plan.links:
        if rows[end] == rows[start] + 1:
            below[start].append(end)
    for vertex, row in rows.items():
        members[row].append(vertex)
    columns: dict[int, float] = {}
    for row in sorted(members, reverse=True):
        wanted = {vertex: fmean([columns[end] for end in below[vertex]] or [0]) for vertex in members[row]}
        order = sorted(wanted, key=lambda vertex: (plan.order.get(vertex, len(rows)), wanted[vertex]))
        widths = [1 if vertex < count else LANE for vertex in order]
        columns.update(zip(order, _spread([wanted[vertex] for vertex in order], widths), strict=True))
    return columns


def _spread(wanted: Sequence[float], widths: Sequence[float]) -> list[float]:
    """Centres for a row of things that must not overlap: midway between pushing them right and pushing them left."""
    packed = np.cumsum(widths) - np.array(widths) / 2
    slack = np.array(wanted) - packed
    right, left = np.maximum.accumulate(slack), np.minimum.accumulate(slack[::-1])[::-1]
    return [round(float(column), 2) for column in packed + (right + left) / 2]
