"""Where the boxes of a graph go, and how its edges run between them."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

Edge = tuple[int, int]
Point = tuple[float, float]

#: An edge that skips more rows than this is drawn straight. Routing it would cost a helper vertex per row.
MAX_ROUTED_ROWS = 16
#: The width of an edge that passes a row, as a share of a box's.
LANE = 0.15


class Drawing(NamedTuple):
    """In columns from the left and rows from the top."""

    places: list[Point]
    #: The points that an edge passes between its ends, for those that were routed.
    bends: dict[Edge, list[Point]]


def has_layout_engine() -> bool:
    return find_spec("fast_sugiyama") is not None


def draw(count: int, edges: Sequence[Edge]) -> Drawing:
    """Vertices are numbered so that each edge rises. Without the layout engine they stand in one column."""
    if not has_layout_engine():
        return Drawing([(0, row) for row in range(count)], {})
    from fast_sugiyama import from_edges

    rows = [0] * count
    for start, end in sorted(edges, key=lambda edge: edge[1]):
        rows[end] = max(rows[end], rows[start] + 1)
    routed = [(start, end) for start, end in edges if rows[end] - rows[start] <= MAX_ROUTED_ROWS]
    settings = {"vertex_spacing": 1000, "dummy_size": LANE, "transpose": False, "check_layout": False}
    places: dict[int, Point] = {}
    bends: dict[Edge, list[Point]] = {}
    left = 0.0
    parts = from_edges(routed, ranking_type="up", **settings) if routed else []
    for vertices, width, height, links in sorted(parts, key=lambda part: -len(part[0])):
        own = {int(vertex): (left + x / 1000, (height - y) / 1000) for vertex, (x, y) in vertices}
        bends |= _routes([(int(a), int(b)) for a, b in links or ()], own, count)
        places |= own
        left += width / 1000 + 1
    lone = [vertex for vertex in range(count) if vertex not in places]
    places = {**places, **{vertex: (left, row) for row, vertex in enumerate(lone)}}
    return Drawing([places[vertex] for vertex in range(count)], bends)


def _routes(links: Sequence[Edge], places: dict[int, Point], count: int) -> dict[Edge, list[Point]]:
    """The engine cuts a long edge into links between helper vertices, which it numbers after ours."""
    following = {start: end for start, end in links if start >= count}
    routes = {}
    for start, end in links:
        points = []
        while start < count <= end:
            points.append(places[end])
            end = following[end]
        if points:
            routes[start, end] = points
    return routes
