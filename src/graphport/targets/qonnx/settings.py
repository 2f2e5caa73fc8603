"""The flags for a model with QONNX's operators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphport.options import RewriteOptions, flag

if TYPE_CHECKING:
    from graphport.graph import Model


@dataclass(frozen=True, eq=False, repr=False)
class QonnxSettings(RewriteOptions):
    """What is done to QONNX operators."""

    streamline: bool = flag(False, "QONNX: leave integer layers and thresholds, for FINN.")
    qonnx_channels_last: bool = flag(False, "QONNX: write its channels-last operators.", only_for=".onnx")
    expand_qonnx: bool = flag(False, "QONNX: write standard operators only.")

    def apply_to(self, model: Model) -> bool:
        """Whether the model has QONNX's operators, or is to get them."""
        return self.streamline or self.qonnx_channels_last or model.has_qonnx()
