"""Between an opset's version of an operator and the newest one, which is all that the rest of graphport sees.

Readers `upgrade` and writers `downgrade`. Where an old operator means something that the newest one of its
name cannot say, it stays apart in the domain `legacy`, and is written back as it came.
"""

from graphport.ops.versions.changes import LEGACY, OLDEST_OPSET
from graphport.ops.versions.downgrading import downgrade, obstacle
from graphport.ops.versions.upgrading import upgrade

__all__ = ["LEGACY", "OLDEST_OPSET", "downgrade", "obstacle", "upgrade"]
