"""An exact minimum cut for capacities of any size.

SciPy's maximum flow wraps silently at 32 bits. So the flow is found from the high bits down: route what
fits at a coarse unit, subtract it, and take the unit from what can still cross the cut that was found.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

SOURCE, SINK = 0, 1
_SAFE_BITS = 29


def source_side(vertices: int, capacities: Mapping[tuple[int, int], int]) -> set[int]:
    """The smallest set around SOURCE, without SINK, whose outgoing edges have the least capacity."""
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    edges = {(head, tail): 0 for tail, head in capacities} | dict(capacities)
    if not edges:
        return {SOURCE}
    tails, heads = np.array(list(edges), dtype=np.int32).T
    residual = np.array(list(edges.values()), dtype=object)
    shape = (vertices, vertices)

    def reachable(usable: NDArray[np.bool_]) -> NDArray[np.bool_]:
        graph = csr_matrix((np.ones(usable.sum()), (tails[usable], heads[usable])), shape)
        reached = np.zeros(vertices, dtype=bool)
        reached[breadth_first_order(graph, SOURCE, return_predecessors=False)] = True
        return reached

    side = np.arange(vertices) == SOURCE
    while crossing := int(residual[side[tails] & ~side[heads]].sum()):
        shift = max(crossing.bit_length() - _SAFE_BITS, 0)
        # No more than `crossing` can flow, so an edge clipped above that never fills.
        coarse = np.minimum(residual >> shift, 2**_SAFE_BITS).astype(np.int32)
        flow = maximum_flow(csr_matrix((coarse, (tails, heads)), shape), SOURCE, SINK).flow
        routed = np.asarray(flow[tails, heads]).ravel()
        residual -= routed.astype(object) << shift
        side = reachable(coarse > routed)
    return set(np.flatnonzero(reachable(residual > 0)).tolist())
