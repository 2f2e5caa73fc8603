"""The layout problem, stripped of operators and tensors.

Each variable takes one of its options and pays that option's own cost. A link stands for a tensor: one
variable gives it in some layout, others want it in theirs, and it pays once for each distinct layout that
is wanted, however many want it. A variable with a single option is pinned. Costs are integers of any size.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Endpoint(NamedTuple):
    """One end of a link: a variable, and the layout that each of its options has there."""

    variable: int
    layouts: Sequence[Hashable]


class Link(NamedTuple):
    """`conversion_cost(given, wanted)` is never negative, and zero where the two are equal."""

    giver: Endpoint
    readers: Sequence[Endpoint]
    conversion_cost: Callable[[Any, Any], int]

    def cost(self, choice: Mapping[int, int] | Sequence[int]) -> int:
        given = self.giver.layouts[choice[self.giver.variable]]
        wanted = {layouts[choice[variable]] for variable, layouts in self.readers}
        return sum(self.conversion_cost(given, layout) for layout in wanted)

    def endpoints(self) -> list[Endpoint]:
        return [self.giver, *self.readers]


@dataclass(frozen=True)
class Problem:
    costs: Sequence[Sequence[int]]
    """For each variable, the own cost of each option."""
    links: Sequence[Link]

    def cost(self, choice: Sequence[int]) -> int:
        own = sum(costs[option] for costs, option in zip(self.costs, choice, strict=True))
        return own + sum(link.cost(choice) for link in self.links)
