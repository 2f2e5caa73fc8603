import itertools
import random

import pytest

from graphport.solve import Endpoint, Link, Problem, solve
from graphport.solve.cuts import improve_by_cuts
from graphport.solve.elimination import eliminate
from graphport.solve.flow import SINK, SOURCE, source_side


def flat(cost):
    return lambda given, wanted: cost * (given != wanted)


def random_problem(rng, layouts, variables, scale=1):
    """Every variable offers the layouts in an order of its own; one in four is pinned."""
    options = [rng.sample(range(layouts), 1 if rng.random() < 0.25 else layouts) for _ in range(variables)]
    endpoints = [Endpoint(variable, offered) for variable, offered in enumerate(options)]
    links = [
        Link(
            end,
            rng.choices(endpoints, k=rng.randint(1, 5)),
            flat(rng.randint(1, 9) * scale + rng.randint(0, 9)),
        )
        for end in endpoints
    ]
    return Problem([[rng.randint(0, 3) for _ in offered] for offered in options], links)


def brute_force(problem):
    return min(map(problem.cost, itertools.product(*(range(len(costs)) for costs in problem.costs))))


@pytest.mark.parametrize(("layouts", "variables"), [(2, 9), (3, 6), (5, 5)])
def test_elimination_finds_the_optimum(layouts, variables):
    for seed in range(30):
        problem = random_problem(random.Random(seed), layouts, variables, scale=10**30)
        assert problem.cost(eliminate(problem)) == brute_force(problem), seed


@pytest.mark.parametrize("scale", [1, 2**31, 10**30])
def test_cuts_find_the_optimum_of_two_layouts(scale):
    for seed in range(30):
        problem = random_problem(random.Random(seed), 2, 14, scale)
        assert problem.cost(improve_by_cuts(problem)) == problem.cost(eliminate(problem)), seed


def test_cuts_come_close_with_more_layouts():
    found = best = 0
    for seed in range(15):
        problem = random_problem(random.Random(seed), 4, 10)
        cost = problem.cost(improve_by_cuts(problem))
        assert cost <= problem.cost([0] * 10)
        found += cost
        best += problem.cost(eliminate(problem))
    assert found <= 1.05 * best


def test_a_grid_is_too_wide_to_eliminate_and_is_cut_at_its_cheapest_row():
    side, cheap_row = 24, 7
    layouts = {0: "a", side - 1: "b"}
    endpoints = {
        (row, column): Endpoint(row * side + column, layouts.get(row, "ab" if (row + column) % 3 else "ba"))
        for row in range(side)
        for column in range(side)
    }
    links = [
        Link(end, [endpoints[neighbour]], flat(1 if (row, neighbour[0]) == (cheap_row, cheap_row + 1) else 5))
        for (row, column), end in endpoints.items()
        for neighbour in [(row + 1, column), (row, column + 1)]
        if neighbour in endpoints
    ]
    problem = Problem([[0] * len(end.layouts) for end in endpoints.values()], links)
    assert eliminate(problem) is None
    assert problem.cost(solve(problem)) == side


def test_a_tensor_with_thousands_of_readers_pays_once():
    readers = [Endpoint(variable, "ab") for variable in range(1, 3001)]
    problem = Problem([[0]] + [[1, 0]] * 3000, [Link(Endpoint(0, "a"), readers, flat(2000))])
    assert problem.cost(eliminate(problem)) == 2000


def test_a_cut_tells_huge_capacities_apart_by_their_last_digit():
    huge = 10**40
    assert source_side(3, {(SOURCE, 2): huge + 1, (2, SINK): huge}) == {SOURCE, 2}
    assert source_side(3, {(SOURCE, 2): huge, (2, SINK): huge + 1}) == {SOURCE}
