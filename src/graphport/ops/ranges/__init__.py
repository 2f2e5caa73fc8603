"""What can be said about a tensor's values before the model runs.

`bounds` proves which values it can take. `origins` tells how much rounding it carries, and `sensitivity` what
depends on its last bits. `regrouping` puts these together to judge a rewrite that changes float arithmetic.
"""

from graphport.ops.ranges.bounds import Ranges
from graphport.ops.ranges.interval import Range

__all__ = ["Range", "Ranges"]
