"""The flags for an ONNX result."""

from dataclasses import dataclass

from graphport.options import RewriteOptions, flag


@dataclass(frozen=True, eq=False, repr=False, init=False)
class OnnxSettings(RewriteOptions):
    """What only an ONNX result heeds."""

    opset: int | None = flag(None, "Convert to this ONNX opset, up or down.", metavar="N", only_for=".onnx")
    state_layout: str = flag(
        "keep", "TensorFlow training steps: the layout of variables.", choices=("keep", "native")
    )
