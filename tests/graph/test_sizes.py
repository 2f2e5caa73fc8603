"""Symbolic arithmetic against plain integers: whatever it claims equal is equal at every size."""

import itertools
import operator
import random

from graphport.graph import sizes

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
POINTS = list(itertools.product(range(7), (0, 1, 2, 5, 12)))


def test_equal_expressions_have_equal_values():
    draw = random.Random(0)
    pool = [(sizes.named("a"), [a for a, _ in POINTS]), (sizes.named("b"), [b for _, b in POINTS])]
    seen, merges = dict(pool), 0
    for _ in range(6000):
        operation, (left, left_values) = draw.choice(OPERATIONS), draw.choice(pool)
        number = draw.randint(1, 4)
        by_number = operation in (operator.floordiv, operator.mod) or draw.random() < 0.5
        right, right_values = (number, [number] * len(POINTS)) if by_number else draw.choice(pool)
        size, values = operation(left, right), list(map(operation, left_values, right_values))
        merges += size in seen
        assert seen.setdefault(size, values) == values
        assert not isinstance(size, int) or set(values) == {size}
        assert not sizes.is_nonnegative(size) or min(values) >= 0
        if len(pool) < 60:
            pool.append((size, values))
    assert merges > 1000


def test_two_halvings_are_one_quartering():
    n = sizes.named("n")
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4


def test_exact_quotient_divides_polynomials():
    a, b = sizes.named("a"), sizes.named("b")
    assert sizes.exact_quotient((a + 1) * (2 * b - 3) * 4, 2 * b - 3) == 4 * a + 4
    assert sizes.exact_quotient(a * b + 1, a) is None


def test_unknown_sizes_never_equal_each_other():
    assert sizes.unknown() != sizes.unknown()


def test_broadcasting_again_changes_nothing():
    a, b = sizes.named("a"), sizes.named("b")
    both = sizes.broadcast(a, b)
    assert both not in (a, b)
    assert sizes.broadcast(b, a) == sizes.broadcast(both, a) == both
