"""Finds the plans that are worth considering for each site.

A tensor of rank 6 has 720 layouts, but a layout can only pay if it spares a conversion, that is, if a
neighbour has it too. So layouts spread from the sites that care about theirs: each is offered to every site
at the tensor, and a site that can follow passes it on to its other tensors.
"""

from collections import defaultdict, deque

from graphport.ops.layout import LayoutPlan, Pinned, Target
from graphport.ops.layout.layouts import Layout, significant, within
from graphport.passes.layout.network import Edge, Network, Site, Tensor

#: Enough for every order of four axes. Layouts that come from pinned sites are offered first.
MOST_PLANS = 32


def spread_layouts(network: Network) -> None:
    offered: dict[Tensor, set[Layout]] = defaultdict(set)
    reached: set[Site] = set()
    queue: deque[tuple[Edge, Layout]] = deque()

    def offer(site: Site, plan: LayoutPlan) -> None:
        for edge in site.edges.values():
            layout, known = edge.layout(plan), offered[edge.tensor]
            if layout not in known and len(known) < 2 * MOST_PLANS:
                known.add(layout)
                queue.extend((other, layout) for other in edge.tensor.edges if other is not edge)

    def reach(site: Site) -> None:
        if site not in reached:
            reached.add(site)
            offer(site, site.plans[0])

    seeds = [site for site in network.sites if not site.follower.indifferent]
    for seed in sorted(seeds, key=lambda site: not isinstance(site.follower, Pinned)):
        reach(seed)
        while queue:
            edge, layout = queue.popleft()
            site = edge.site
            if layout == edge.view:
                reach(site)
            elif len(site.plans) < MOST_PLANS:
                for plan in plans_with(edge, layout, network.target):
                    if not _is_known(site, plan):
                        site.plans.append(plan)
                    if not _is_guess(edge, plan):
                        offer(site, plan)

    for site in network.sites:  # a guess that no neighbour bore out can only add conversions
        results = [edge for edge in site.edges.values() if edge.port < 0] if len(site.plans) > 1 else []
        site.plans[1:] = [
            p for p in site.plans[1:] if all(edge.layout(p) in offered[edge.tensor] for edge in results)
        ]


def plans_with(edge: Edge, layout: Layout, target: Target) -> list[LayoutPlan]:
    """The plans that the target allows and by which a site has its tensor in this layout."""
    site = edge.site
    plans = site.follower.plans(edge.port, within(edge.view, layout), site.plans)
    return [plan for plan in plans if not (target.exact and plan.change.rounds) and _fits(site, plan, target)]


def _is_guess(edge: Edge, plan: LayoutPlan) -> bool:
    """Whether the layout at this edge says too little to be passed on. A mask of (batch, 1, time) has as many
    layouts as the tensors that it is applied to have, and each would spread over the whole graph."""
    site = edge.site
    if site.follower.is_spread(edge.port):
        return True

    def moves(own: Edge) -> bool:
        return significant(own.layout(plan)) != significant(own.view)

    return not moves(edge) and any(map(moves, site.edges.values()))


def _fits(site: Site, plan: LayoutPlan, target: Target) -> bool:
    longest = max(len(layout) for layout in plan.layouts if layout is not None)
    return longest <= target.highest_rank or any(longest <= len(edge.view) for edge in site.edges.values())


def _is_known(site: Site, plan: LayoutPlan) -> bool:
    if any(known.layouts == plan.layouts for known in site.plans):
        return True
    return all(edge.layout(plan) == edge.view for edge in site.edges.values())
