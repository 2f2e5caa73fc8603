"""What changed from opset to opset, as both directions need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphport.graph import Value
from graphport.ops import traits

LEGACY = "legacy"
OLDEST_OPSET = 7


class NotInOpset(Exception):
    """The opset has no single node that does this. The message says what it lacks."""


@dataclass
class NodeForm:
    """A node's operator, inputs and attributes, being edited."""

    domain: str
    op_type: str
    inputs: list[Value | None]
    attributes: dict[str, Any]

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def set_input(self, index: int, value: Value | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    @property
    def data(self) -> Value:
        assert self.inputs[0] is not None
        return self.inputs[0]


class Move(NamedTuple):
    """An attribute that became an input. Without a `dtype` it has the data's."""

    attribute: str
    index_: int
    since: int
    dtype: type | None = np.int64
    scalar: bool = False


MOVES: dict[str, Sequence[Move]] = {
    **{kind: [Move("axes", 1, 18)] for kind in traits.REDUCTIONS},
    "Clip": [Move("min", 1, 11, None, scalar=True), Move("max", 2, 11, None, scalar=True)],
    "DFT": [Move("axis", 2, 20, scalar=True)],
    "Dropout": [Move("ratio", 1, 12, np.float32, scalar=True)],
    "Pad": [Move("pads", 1, 11), Move("value", 2, 11, None, scalar=True)],
    "ReduceSum": [Move("axes", 1, 13)],
    "Slice": [Move("starts", 1, 10), Move("ends", 2, 10), Move("axes", 3, 10)],
    "Split": [Move("split", 1, 13)],
    "Squeeze": [Move("axes", 1, 13)],
    "TopK": [Move("k", 1, 10)],
    "Unsqueeze": [Move("axes", 1, 13)],
    "Upsample": [Move("scales", 1, 9, np.float32)],
}
#: The opsets in which each legacy operator has its old meaning.
LEGACY_OPSETS = {
    **dict.fromkeys(traits.SOFTMAXES, range(13)),
    "BatchNormalization": range(14),
    "GroupNormalization": range(18, 21),
    "Resize": range(10, 11),
    "Scan": range(9),
}
#: The opsets in which an operator has only its old meaning.
NEWEST_MEANING_ABSENT = {"GroupNormalization": range(21), "Scan": range(9)}
#: Values of attributes that only some opsets have.
VALUE_OPSETS = {
    ("Pad", "mode", "wrap"): range(19, 1000),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): range(19, 1000),
    ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn"): range(13),
    **{
        (kind, "reduction", word): range(since, 1000)
        for kind in ("ScatterElements", "ScatterND")
        for word, since in (("max", 18), ("min", 18), ("mean", 29))
    },
}
OLD_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}
OLD_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def enlarges(scales: Value | None, attributes: Mapping[str, Any]) -> bool:
    """Opset 10's nearest neighbour rounds up when it shrinks, so only here is it the newest one's `floor`."""
    grows = scales is not None and scales.constant is not None and bool((scales.constant >= 1).all())
    return grows or attributes.get("mode") == "linear"
