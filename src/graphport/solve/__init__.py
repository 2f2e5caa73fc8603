"""Choose one option per variable so that conversions cost the least. Nothing here knows of graphs."""

from graphport.solve.cuts import improve_by_cuts
from graphport.solve.elimination import eliminate
from graphport.solve.problem import Endpoint, Link, Problem

__all__ = ["Endpoint", "Link", "Problem", "solve"]


def solve(problem: Problem) -> list[int]:
    """The cheapest options where the problem is narrow or has two layouts; else no worse than all zeros."""
    exact = eliminate(problem)
    return improve_by_cuts(problem) if exact is None else exact
