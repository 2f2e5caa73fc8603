"""The flags for a TFLite result."""

from dataclasses import dataclass
from functools import partial

from graphport.options import RewriteOptions, flag

_flag = partial(flag, only_for=".tflite")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class LiteSettings(RewriteOptions):
    """What only a TFLite result heeds."""

    split_transposes: bool = _flag(False, "TFLite: keep Transposes at rank 4, for GPU delegates.")
    allow_narrowing: bool = _flag(False, "TFLite: compute in 32 bits what may need 64.")
    float16_weights: bool = _flag(False, "TFLite: store float weights at half the size.")
    rebuild: bool = _flag(
        False, "TFLite: take the fused, stateful and Flex operators of a TFLite source apart."
    )
    io_type: str = _flag(
        "keep",
        "TFLite: make quantized inputs and outputs integers, or narrow int64.",
        choices=("keep", "int8", "uint8", "int32"),
    )

    @property
    def lossy(self) -> bool:
        return super().lossy or self.allow_narrowing or self.float16_weights

    @property
    def halves_weights(self) -> bool:
        return self.float16_weights
