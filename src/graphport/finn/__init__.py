"""FINN's transformations by name, for `qonnx.core.modelwrapper.ModelWrapper.transform`.

Each class runs a selection of the rules behind `--streamline`, so each is right at forks, at outputs and on
shared constants. docs/qonnx.md lists them, and says how they differ from FINN's own.
"""

from graphport.finn.absorb import *  # noqa: F403
from graphport.finn.convert import *  # noqa: F403
from graphport.finn.reorder import *  # noqa: F403
from graphport.finn.transformation import Transformation

__all__ = sorted(
    name for name, kind in globals().items() if isinstance(kind, type) and Transformation in kind.__mro__[1:]
)
