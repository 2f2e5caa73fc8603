"""Solution by repeated minimum cuts, for problems that are too wide to eliminate.

A proposal gives every variable an option, spread from a seed so that neighbours agree. One minimum cut then
decides which variables take the proposal and which keep what they have. With two layouts the proposals are
"all in one" and "all in the other", and a choice that neither improves is the optimum. With more layouts a
few terms do not fit a cut; they are overestimated, never for the present choice, so no step makes it worse.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from graphport.solve.flow import SINK, SOURCE, source_side
from graphport.solve.problem import Link, Problem

MOST_SWEEPS = 8
MOST_PROPOSALS = 48
_FIRST_VARIABLE = 2  # after SOURCE and SINK


def improve_by_cuts(problem: Problem) -> list[int]:
    """A choice that costs no more than the first option of every variable."""
    choice = [0] * len(problem.costs)
    cost = problem.cost(choice)
    proposals = list(_proposals(problem))
    for _ in range(MOST_SWEEPS):
        before = cost
        for proposal in proposals:
            merged = _merge(problem, choice, proposal)
            if (merged_cost := problem.cost(merged)) < cost:
                choice, cost = merged, merged_cost
        if cost == before:
            break
    return choice


def _proposals(problem: Problem) -> Iterator[list[int]]:
    """Choices in which neighbours agree, until every option of every variable has been in one."""
    touching: list[list[tuple[int, Sequence[Hashable]]]] = [[] for _ in problem.costs]
    for index, link in enumerate(problem.links):
        for variable, layouts in link.endpoints():
            if len(set(layouts)) > 1:
                touching[variable].append((index, layouts))
    untried = [set(range(len(costs))) for costs in problem.costs]
    for _ in range(MOST_PROPOSALS):
        if not any(untried):
            return
        proposal: dict[int, int] = {}
        crossed: set[int] = set()
        for seed in (variable for variable, options in enumerate(untried) if options):
            if seed in proposal:
                continue
            proposal[seed] = min(untried[seed])
            reached = [seed]
            for variable in reached:
                for index, own in touching[variable]:
                    if index in crossed:
                        continue
                    crossed.add(index)
                    layout = own[proposal[variable]]
                    for other, layouts in problem.links[index].endpoints():
                        if other not in proposal and layout in layouts and len(set(layouts)) > 1:
                            proposal[other] = layouts.index(layout)
                            reached.append(other)
        for variable, option in proposal.items():
            untried[variable].discard(option)
        yield [proposal.get(variable, 0) for variable in range(len(untried))]


def _merge(problem: Problem, choice: Sequence[int], proposal: Sequence[int]) -> list[int]:
    """The best mixture of two choices. Variables on the source's side of the cut take the proposal."""
    network = _Network(len(choice))
    for variable, costs in enumerate(problem.costs):
        rise = costs[proposal[variable]] - costs[choice[variable]]
        vertex = _FIRST_VARIABLE + variable
        network.connect(*((vertex, SINK) if rise > 0 else (SOURCE, vertex)), abs(rise))
    for link in problem.links:
        _add_link(network, link, choice, proposal)
    taken = source_side(network.vertices, network.capacities)
    return [proposal[v] if _FIRST_VARIABLE + v in taken else choice[v] for v in range(len(choice))]


class _Network:
    """An edge is paid for if its tail takes the proposal and its head does not."""

    def __init__(self, variables: int) -> None:
        self.vertices = _FIRST_VARIABLE + variables
        self.capacities: dict[tuple[int, int], int] = defaultdict(int)

    def connect(self, tail: int, head: int, capacity: int) -> None:
        if capacity and tail != head:
            self.capacities[tail, head] += capacity

    def connect_all(self, tails: Sequence[int], heads: Sequence[int], capacity: int) -> None:
        """Pay once if any tail takes and any head keeps. A helper vertex makes a fork pay only once."""
        if not (capacity and tails and heads):
            return
        if len(tails) == len(heads) == 1:
            self.connect(tails[0], heads[0], capacity)
            return
        helper = self.vertices
        self.vertices += 1
        for tail in tails:
            self.connect(tail, helper, capacity)
        for head in heads:
            self.connect(helper, head, capacity)


def _add_link(network: _Network, link: Link, choice: Sequence[int], proposal: Sequence[int]) -> None:
    wanted_if_kept: dict[Hashable, list[int]] = defaultdict(list)
    wanted_if_taken: dict[Hashable, list[int]] = defaultdict(list)
    always = set()
    for variable, layouts in link.readers:
        kept, taken = layouts[choice[variable]], layouts[proposal[variable]]
        wanted_if_kept[kept].append(_FIRST_VARIABLE + variable)
        wanted_if_taken[taken].append(_FIRST_VARIABLE + variable)
        if kept == taken:
            always.add(kept)
    variable, given = link.giver
    giver = _FIRST_VARIABLE + variable
    for layout in wanted_if_kept | wanted_if_taken:
        keepers, takers = wanted_if_kept[layout], wanted_if_taken[layout]
        cost_kept = link.conversion_cost(given[choice[variable]], layout)
        cost_taken = link.conversion_cost(given[proposal[variable]], layout)
        shared = min(cost_kept, cost_taken)
        if layout in always:
            network.connect(SOURCE, giver, cost_kept - shared)
            network.connect(giver, SINK, cost_taken - shared)
            continue
        network.connect_all([SOURCE], keepers, shared)
        network.connect_all(takers, [SINK], shared)
        network.connect_all([giver], keepers, cost_taken - shared)
        network.connect_all(takers, [giver], cost_kept - shared)
        # "Both keep" and "both take" cannot be charged by a cut: charge the readers whatever the giver does.
        network.connect_all([SOURCE], keepers, cost_kept - shared)
        network.connect_all(takers, [SINK], cost_taken - shared)
