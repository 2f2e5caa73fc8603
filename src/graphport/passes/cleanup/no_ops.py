"""Operators that give back their input."""

from graphport.graph import Node
from graphport.ops import traits
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("Identity", "Dropout", exact=True)
def drop_identity(node: Node) -> Outcome:
    """Identity(x) = x, and Dropout(x) = x at inference"""
    return NO_MATCH if traits.has_effects(node) else node.input(0)
