"""What the caller asked for. One frozen record, which every step reads and none changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

#: Sizes as the user gives them: a number, or a word for a symbolic size.
RequestedShape = tuple[int | str, ...]
IoLayout = Literal["keep", "channels-first", "channels-last"]


@dataclass(frozen=True)
class Options:
    """The flags of `graphport convert`, parsed. docs/usage.md says what each one means."""

    # Reading
    weights: Path | None = None
    inputs: Mapping[str, RequestedShape | None] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    consts: Mapping[str, object] = field(default_factory=dict)
    signature: str | None = None
    freeze_initializers: bool = False
    state_layout: Literal["keep", "native"] = "keep"

    # Rewriting
    opset: int | None = None
    io_layout: IoLayout = "keep"
    exact: bool = False
    skip: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    allow_lossy_casts: bool = False
    allow_narrowing: bool = False
    streamline: bool = False
    qonnx_channels_last: bool = False
    expand_qonnx: bool = False
    float16_weights: bool = False
    split_transposes: bool = False
    io_type: Literal["keep", "int8", "uint8", "int32"] = "keep"

    # Verifying
    verify: bool = True
    require_verified: bool = False
    data: Path | None = None
    report: Path | None = None

    @property
    def lossy(self) -> bool:
        """Whether the caller allowed a result that differs from the source by more than rounding."""
        return self.allow_lossy_casts or self.allow_narrowing or self.float16_weights
