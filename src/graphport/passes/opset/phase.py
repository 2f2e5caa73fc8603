"""The phase of the rules that spell out what an opset lacks."""

import functools
from collections.abc import Callable

from graphport.graph import Node
from graphport.ops.spelling import obstacle
from graphport.rewrite import NO_MATCH, Context, Outcome, Phase, rule

#: Each rule leaves only operators that came before its root, so the phase ends.
FIT_OPSET = Phase("opset", priced=False, required=True)

Spelling = Callable[[Node], Outcome]


def where_lacking(*roots: str, exact: bool = True, late: bool = False) -> Callable[[Spelling], Spelling]:
    """Register a rule that is tried only on nodes that the opset cannot hold."""

    def register(function: Spelling) -> Spelling:
        @functools.wraps(function)
        def guarded(node: Node, context: Context) -> Outcome:
            return function(node) if obstacle(node, context.opset) else NO_MATCH

        rule(*roots, exact=exact, phase=FIT_OPSET, late=late)(guarded)
        return function

    return register
