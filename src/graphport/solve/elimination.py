"""Exact solution by variable elimination.

The cost is a sum of small tables. Eliminating a variable adds up the tables that mention it and keeps the
minimum over its options, which leaves one table over its neighbours. Networks are long and thin, so in a
greedy order (smallest table first) the tables stay small and the whole takes linear time.

A widely read tensor would be one huge table. It gets a yes/no helper per layout instead, "this copy
exists", which the giver pays for and each reader depends on.
"""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphport.solve.problem import Link, Problem

WIDTH_LIMIT = 2**19
"""The most entries that one table may have: 19 variables of two options, or 4 of 24."""
WORK_PER_VARIABLE = 2**12
"""The most entries per variable on average, beyond a few full tables, so that time stays linear."""
_FULL_TABLES = 16
_SMALL_TABLE = 64


class _Table(NamedTuple):
    scope: Sequence[int]
    costs: NDArray[Any]  # Python integers, unless no sum can overflow 64 bits


def eliminate(problem: Problem) -> list[int] | None:
    """The cheapest option of each variable, or None if the problem is too wide."""
    sizes = [len(costs) for costs in problem.costs]
    tables = [_table([index], costs, sizes) for index, costs in enumerate(problem.costs) if any(costs)]
    for link in problem.links:
        tables.extend(_link_tables(link, sizes))
    order = _order(tables, sizes)
    if order is None:
        return None

    if sum(map(abs, itertools.chain.from_iterable(table.costs.flat for table in tables))) < 2**63:
        tables = [_Table(scope, costs.astype(np.int64)) for scope, costs in tables]
    turn = {variable: index for index, variable in enumerate(order)}
    buckets: dict[int, list[_Table]] = {variable: [] for variable in order}
    for scope, costs in tables:
        axes = sorted(range(len(scope)), key=[turn[variable] for variable in scope].__getitem__)
        buckets[scope[axes[0]]].append(_Table([scope[axis] for axis in axes], costs.transpose(axes)))

    decisions = []
    for variable in order:
        if not (bucket := buckets.pop(variable)):
            continue
        scope = sorted({other for table in bucket for other in table.scope}, key=turn.__getitem__)
        total: Any = 0
        for table in bucket:
            total = total + table.costs.reshape([sizes[v] if v in table.scope else 1 for v in scope])
        decisions.append((variable, scope[1:], total.argmin(axis=0)))
        if scope[1:]:
            buckets[scope[1]].append(_Table(scope[1:], total.min(axis=0)))

    choice = [0] * len(sizes)
    for variable, others, best in reversed(decisions):
        choice[variable] = int(best[tuple(choice[other] for other in others)])
    return choice[: len(problem.costs)]


def _table(scope: Sequence[int], costs: Sequence[Any], sizes: Sequence[int]) -> _Table:
    return _Table(scope, np.array(costs, dtype=object).reshape([sizes[variable] for variable in scope]))


def _link_tables(link: Link, sizes: list[int]) -> Iterator[_Table]:
    """Tables that add up to the link's cost, up to a constant. Helpers are appended to `sizes`."""
    choice = dict.fromkeys((end.variable for end in link.endpoints()), 0)
    scope = list(dict.fromkeys(variable for variable, layouts in link.endpoints() if len(set(layouts)) > 1))
    if len(scope) <= 2 or math.prod(sizes[v] for v in scope[:_SMALL_TABLE]) <= _SMALL_TABLE:
        costs = []
        for options in itertools.product(*(range(sizes[variable]) for variable in scope)):
            choice.update(zip(scope, options, strict=True))
            costs.append(link.cost(choice))
        if scope:
            yield _table(scope, costs, sizes)
        return

    wanted_by: dict[Hashable, list[tuple[int, list[bool]]]] = {}
    for variable, layouts in link.readers:
        for layout in dict.fromkeys(layouts):
            wanted_by.setdefault(layout, []).append((variable, [other == layout for other in layouts]))
    giver = link.giver.variable
    for layout, readers in wanted_by.items():
        costs = [link.conversion_cost(given, layout) for given in link.giver.layouts]
        if any(all(wants) for _, wants in readers):
            yield _table([giver], costs, sizes)
        elif highest := max(costs):
            helper = len(sizes)
            sizes.append(2)
            if len(costs) > 1:
                yield _table([giver, helper], [(0, cost) for cost in costs], sizes)
            else:
                yield _table([helper], [0, highest], sizes)
            # Doing without a copy that is wanted costs as much as the copy can, so it never pays.
            for variable, wants in readers:
                yield _table([variable, helper], [(highest * want, 0) for want in wants], sizes)


def _order(tables: Sequence[_Table], sizes: Sequence[int]) -> list[int] | None:
    """The order that always eliminates the variable with the smallest table, or None past the limits."""
    neighbours: list[set[int]] = [set() for _ in sizes]
    for table in tables:
        for variable in table.scope:
            neighbours[variable].update(table.scope)
    # Sums of logarithms in fixed point: a hub's product of sizes would have thousands of digits.
    unit = 1024
    bits = [int(unit * math.log2(size)) for size in sizes]
    width = [sum(bits[other] for other in others) for others in neighbours]
    queue = [(width[variable], variable) for variable in range(len(sizes))]
    heapq.heapify(queue)
    work = float(_FULL_TABLES * WIDTH_LIMIT + WORK_PER_VARIABLE * len(sizes))
    order = []
    while queue:
        queued, variable = heapq.heappop(queue)
        if queued != width[variable]:
            continue
        if queued > unit * math.log2(WIDTH_LIMIT) or (work := work - 2 ** (queued / unit)) < 0:
            return None
        order.append(variable)
        width[variable] = -1
        others = neighbours[variable] - {variable}
        for other in others:
            fresh = others - neighbours[other]
            neighbours[other] |= fresh
            neighbours[other].remove(variable)
            width[other] += sum(bits[new] for new in fresh) - bits[variable]
            heapq.heappush(queue, (width[other], other))
    return order
