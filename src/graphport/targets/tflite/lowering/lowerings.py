"""How a lowering is declared. `targets.tflite.order` says when each runs."""

from collections.abc import Callable

from graphport.rewrite import Context, rule
from graphport.rewrite.registry import F

#: The kinds of operator that have a lowering of their own.
LOWERED: set[str] = set()


def lowering(*kinds: str, exact: bool = False) -> Callable[[F], F]:
    """Register a rule that turns these operators into others, which may round differently."""
    LOWERED.update(kinds)
    return rule(*kinds, exact=exact, required=True)


def selection(*kinds: str) -> Callable[[F], F]:
    """Register a rule that picks the builtin for these operators."""
    return lowering(*kinds, exact=True)


def is_wanted(function: Callable[..., object], context: Context) -> bool:
    """For a rule that trades one quantizer's rounding for another's, and that `--exact` and `--skip` leave out.

    It is registered as required, since the checks that an optional rule gets are those of float arithmetic.
    """
    return not context.options.exact and function.__name__ not in context.options.skip
