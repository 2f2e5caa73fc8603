"""Finds the plans that are worth considering for each site.

A tensor of rank 6 has 720 layouts, but a layout can only pay if it spares a conversion, that is, if a
neighbour has it too. So layouts spread from the sites that care about theirs: each is offered to every site
at the tensor, and a site that can follow passes it on to its other tensors.
"""

from collections import defaultdict, deque

from graphport.ops.layout import Pinned, Plan, Target
from graphport.ops.layout.layouts import Layout, significant, within
from graphport.passes.layout.network import End, Network, Site, Tensor

#: Enough for every order of four axes. Layouts that come from pinned sites are offered first.
MOST_PLANS = 32


def spread_layouts(network: Network) -> None:
    offered: dict[Tensor, set[Layout]] = defaultdict(set)
    reached: set[Site] = set()
    queue: deque[tuple[End, Layout]] = deque()

    def offer(site: Site, plan: Plan) -> None:
        for end in site.ends.values():
            layout, known = end.layout(plan), offered[end.tensor]
            if layout not in known and len(known) < 2 * MOST_PLANS:
                known.add(layout)
                queue.extend((other, layout) for other in end.tensor.ends if other is not end)

    def reach(site: Site) -> None:
        if site not in reached:
            reached.add(site)
            offer(site, site.plans[0])

    seeds = [site for site in network.sites if not site.follower.indifferent]
    for seed in sorted(seeds, key=lambda site: not isinstance(site.follower, Pinned)):
        reach(seed)
        while queue:
            end, layout = queue.popleft()
            site = end.site
            if layout == end.view:
                reach(site)
            elif len(site.plans) < MOST_PLANS:
                for plan in plans_with(end, layout, network.target):
                    if not _is_known(site, plan):
                        site.plans.append(plan)
                    if not _is_guess(end, plan):
                        offer(site, plan)

    for site in network.sites:  # a guess that no neighbour bore out can only add conversions
        results = [end for end in site.ends.values() if end.port < 0] if len(site.plans) > 1 else []
        site.plans[1:] = [
            p for p in site.plans[1:] if all(end.layout(p) in offered[end.tensor] for end in results)
        ]


def plans_with(end: End, layout: Layout, target: Target) -> list[Plan]:
    """The plans that the target allows and by which a site has its tensor in this layout."""
    site = end.site
    plans = site.follower.plans(end.port, within(end.view, layout), site.plans)
    return [
        plan for plan in plans if not (target.exact and plan.spelling.rounds) and _fits(site, plan, target)
    ]


def _is_guess(end: End, plan: Plan) -> bool:
    """Whether the layout at this end says too little to be passed on. A mask of (batch, 1, time) has as many
    layouts as the tensors that it is applied to have, and each would spread over the whole graph."""
    site = end.site
    if site.follower.is_spread(end.port):
        return True

    def moves(own: End) -> bool:
        return significant(own.layout(plan)) != significant(own.view)

    return not moves(end) and any(map(moves, site.ends.values()))


def _fits(site: Site, plan: Plan, target: Target) -> bool:
    longest = max(len(layout) for layout in plan.layouts if layout is not None)
    return longest <= target.highest_rank or any(longest <= len(end.view) for end in site.ends.values())


def _is_known(site: Site, plan: Plan) -> bool:
    if any(known.layouts == plan.layouts for known in site.plans):
        return True
    return all(end.layout(plan) == end.view for end in site.ends.values())
