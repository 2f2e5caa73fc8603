"""Poses the layout problem to the solver, and takes its answer where that is an improvement.

The network falls into parts at the sites that have only one plan. In each part the solver first looks for the
fewest Transposes, then the fewest nodes, then the fewest bytes moved. If that would move more bytes than the
part does now, it looks for the fewest bytes instead. An answer is taken only if it has no more Transposes and
moves no more bytes than what is written, and is better somewhere, so the pass always comes to rest.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from graphport import solve
from graphport.graph import Shape
from graphport.ops.layout import Plan
from graphport.ops.layout.layouts import Layout, significant
from graphport.passes.layout.candidates import spread_layouts
from graphport.passes.layout.conversions import Price, bytes_of, price_of, route
from graphport.passes.layout.network import End, Network, Site, Tensor
from graphport.passes.layout.shuffles import find_loose_axes

#: The most nodes that one plan, or the way to one reader, can add.
_MOST_NODES_PER_END = 4


class Part(NamedTuple):
    sites: list[Site]
    tensors: list[Tensor]


class Weights(NamedTuple):
    """Turns a price into one integer. Each weight outweighs all that the lower ones can add up to."""

    half_transpose: int
    node: int
    byte: int

    def of(self, price: Price) -> int:
        halves = 2 * price.transposes + price.reluctant
        return (
            halves * self.half_transpose
            + price.nodes * self.node
            + price.bytes_moved * self.byte
            + price.changes
        )


def choose(network: Network) -> list[Tensor]:
    """Set each site's `chosen` plan. Gives the tensors whose conversions have to be made anew."""
    if not network.target.exact:
        find_loose_axes(network)
    spread_layouts(network)
    return [tensor for part in parts(network) for tensor in _improve(network, part)]


def parts(network: Network) -> Iterator[Part]:
    """The independent parts that hold a conversion. The others cannot get better."""
    seen: set[Tensor | Site] = set()
    for start in network.tensors:
        if not start.conversions or start in seen:
            continue
        seen.add(start)
        part = Part([], [start])
        for tensor in part.tensors:
            for site in (end.site for end in tensor.ends):
                if len(site.plans) > 1 and site not in seen:
                    seen.add(site)
                    part.sites.append(site)
                    fresh = dict.fromkeys(end.tensor for end in site.ends.values() if end.tensor not in seen)
                    seen.update(fresh)
                    part.tensors.extend(fresh)
        yield part


def _improve(network: Network, part: Part) -> list[Tensor]:
    written = {tensor: price_of(tensor.conversions, _size(network, tensor)) for tensor in part.tensors}
    before = Price.total(written.values())
    for weights in _aims(network, part):
        if part.sites:
            for site, option in zip(
                part.sites, solve.solve(_problem(network, part, weights))[1:], strict=True
            ):
                site.chosen = option
        changed = {}
        for tensor in part.tensors:
            moved = any(end.site.chosen for end in tensor.ends)
            if moved or tensor.conversions:
                price = _chosen_price(network, tensor)
                if moved or price.improves_on(written[tensor]):
                    changed[tensor] = price
        own = [_plan_price(site, site.plan) for site in part.sites if site.chosen]
        after = Price.total([*(written | changed).values(), *own])
        if after.improves_on(before):
            return list(changed)
        for site in part.sites:
            site.chosen = 0
        if after.bytes_moved <= before.bytes_moved:
            break
    return []


def _aims(network: Network, part: Part) -> tuple[Weights, Weights]:
    """Weights for the fewest Transposes, and for the fewest bytes. They are kept small, which is quicker."""
    changes = len(part.sites) + 1
    nodes = _MOST_NODES_PER_END * sum(len(tensor.readers) + 1 for tensor in part.tensors)
    moved = 1 + sum(_size(network, tensor) * len(tensor.readers) for tensor in part.tensors)
    return (
        Weights(half_transpose=changes * moved * nodes, node=changes * moved, byte=changes),
        Weights(byte=changes * nodes * nodes, half_transpose=changes * nodes, node=changes),
    )


def _problem(network: Network, part: Part, weights: Weights) -> solve.Problem:
    """Variable 0 stands for all pinned sites."""
    variables = {site: index for index, site in enumerate(part.sites, start=1)}
    costs = [[0]] + [
        [0, *(weights.of(_plan_price(site, plan)) for plan in site.plans[1:])] for site in part.sites
    ]

    def end_of(end: End, key: Callable[[Layout], Layout] = tuple) -> solve.End:
        return solve.End(variables.get(end.site, 0), [key(end.layout(plan)) for plan in end.site.plans])

    links = []
    for tensor in part.tensors:
        ends = [end_of(end) for end in tensor.ends]
        size = _size(network, tensor)
        layouts = {end.layout(plan) for end in tensor.ends for plan in end.site.plans}
        if len(layouts) == len(set(map(significant, layouts))):
            links.append(solve.Link(ends[0], ends[1:], _pricing(tensor.shape, size, weights, shared=False)))
            continue
        # Layouts that differ only in axes of size 1 share a Transpose, and each needs a node of its own.
        links.append(solve.Link(ends[0], ends[1:], _pricing(tensor.shape, size, weights, shared=True)))
        ends = [end_of(end, significant) for end in tensor.ends]
        links.append(solve.Link(ends[0], ends[1:], _flat(weights.of(Price(transposes=1, bytes_moved=size)))))
    return solve.Problem(costs, links)


def _flat(price: int) -> Callable[[Layout, Layout], int]:
    return lambda given, wanted: 0 if given == wanted else price


@lru_cache(maxsize=1024)
def _pricing(shape: Shape, size: int, weights: Weights, *, shared: bool) -> Callable[[Layout, Layout], int]:
    """With `shared`, all but the moving of the data, which another link pays for."""

    @lru_cache(maxsize=4096)
    def price(given: Layout, wanted: Layout) -> int:
        total = price_of(route(shape, given, [wanted]), size)
        if shared and significant(given) != significant(wanted):
            total = total._replace(transposes=total.transposes - 1, bytes_moved=0)
        return weights.of(total)

    return price


def _size(network: Network, tensor: Tensor) -> int:
    return bytes_of(tensor.root) * network.runs[tensor.graph]


def _chosen_price(network: Network, tensor: Tensor) -> Price:
    given, *wanted = (end.layout(end.site.plan) for end in tensor.ends)
    return price_of(route(tensor.shape, given, wanted), _size(network, tensor))


def _plan_price(site: Site, plan: Plan) -> Price:
    nodes = plan.spelling.added_nodes + plan.spelling.parameter_nodes(site.inputs)
    return Price(nodes=nodes, reluctant=plan.spelling.reluctant, changes=1)
