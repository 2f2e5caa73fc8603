"""What a plug-in needs to add a rewrite rule. docs/extending.md has an example."""

from graphport.graph import Node, Value
from graphport.ops import constant, multi, op
from graphport.rewrite import NO_MATCH, Decline, rule

__all__ = ["NO_MATCH", "Decline", "Node", "Value", "constant", "multi", "op", "rule"]
