"""How a rule is declared that expands what an opset or a device lacks."""

import functools
from collections.abc import Callable

from graphport.graph import Node
from graphport.ops.versions import obstacle
from graphport.rewrite import NO_MATCH, Context, Outcome, rule

Spelling = Callable[[Node], Outcome]


def where_lacking(
    *roots: str, exact: bool = True, for_devices: bool = False
) -> Callable[[Spelling], Spelling]:
    """Register a rule that is tried only on nodes that the opset cannot hold.

    One `for_devices` leaves no operator of its own kind, so it also serves where the device refuses the node.
    """

    def register(function: Spelling) -> Spelling:
        @functools.wraps(function)
        def guarded(node: Node, context: Context) -> Outcome:
            reason = context.refuses(node) if for_devices else obstacle(node, context.opset)
            return function(node) if reason else NO_MATCH

        rule(*roots, exact=exact, required=True)(guarded)
        return function

    return register
