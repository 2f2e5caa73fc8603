"""How each operator follows a change of layout. An operator that is not registered is pinned as written."""

from graphport.ops.layout import broadcasting, images, indexing, products, reductions, reshapes  # noqa: F401
from graphport.ops.layout.broadcasting import elementwise
from graphport.ops.layout.followers import OUTPUT, Follower, LayoutPlan, Pinned, Spelling
from graphport.ops.layout.labels import Axes, Order
from graphport.ops.layout.registry import FOLLOWERS, REGROUPING, follower_of, follows, regrouping_of
from graphport.ops.layout.targets import Target

__all__ = [
    "FOLLOWERS",
    "OUTPUT",
    "REGROUPING",
    "Axes",
    "Follower",
    "LayoutPlan",
    "Order",
    "Pinned",
    "Spelling",
    "Target",
    "elementwise",
    "follower_of",
    "follows",
    "regrouping_of",
]
