"""From an opset's version to the newest."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphport.graph import Value, schemas
from graphport.ops import traits
from graphport.ops.build import constant, op
from graphport.ops.parameters import split_pads
from graphport.ops.versions.changes import (
    LEGACY,
    LEGACY_OPSETS,
    MOVES,
    OLD_HAMMING,
    OLD_RESIZE,
    NodeForm,
    enlarges,
)


def upgrade(
    op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], count: int, opset: int
) -> NodeForm:
    """The newest version of a standard node of `opset` that has `count` outputs."""
    node = NodeForm("", op_type, list(inputs), dict(attributes))
    for move in MOVES.get(op_type, ()):
        if opset < move.since and move.attribute in node.attributes:
            dtype = move.dtype or node.data.facts.dtype or np.float32
            with np.errstate(over="ignore"):
                array = np.array(node.attributes.pop(move.attribute)).astype(dtype)
            node.set_input(move.index_, constant(array if move.scalar else array.reshape(-1)))
    if opset in LEGACY_OPSETS.get(op_type, ()):
        node.domain = LEGACY
    if special := _UPGRADES.get(op_type):
        special(node, count, opset)
    return node


def _upgrade_softmax(node: NodeForm, _: int, opset: int) -> None:
    if opset < 13:
        axis, shape = node.attributes.setdefault("axis", 1), node.data.facts.shape
        if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
            node.domain = ""


def _upgrade_split_to_sequence(node: NodeForm, _: int, __: int) -> None:
    """PyTorch writes `unbind` as a split by 1 without `keepdims`, and ONNX Runtime drops the axis for it. The
    standard would keep it, unless the split is left out."""
    split = node.inputs[-1] if len(node.inputs) > 1 else None
    is_one = split is not None and split.facts.shape == () and split.constant == 1
    if is_one and not node.attributes.get("keepdims", 1):
        del node.inputs[1:]


def _upgrade_batch_norm(node: NodeForm, count: int, _: int) -> None:
    if count == 1 and node.attributes.get("spatial", 1):
        node.domain = ""
        node.attributes.pop("spatial", None)


def _upgrade_resize(node: NodeForm, _: int, opset: int) -> None:
    if opset > 10 and node.op_type == "Resize":
        node.inputs[1:] = [
            None if value and value.facts.shape == (0,) else value for value in node.inputs[1:]
        ]
    elif node.op_type == "Upsample" or enlarges(node.input(1), node.attributes):
        node.domain, node.op_type = "", "Resize"
        node.inputs.insert(1, None)
        node.attributes.update(OLD_RESIZE)


def _upgrade_scatter(node: NodeForm, *_: int) -> None:
    node.op_type = "ScatterElements"


def _upgrade_roi_align(node: NodeForm, _: int, opset: int) -> None:
    if opset < 16:
        node.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _upgrade_grid_sample(node: NodeForm, _: int, opset: int) -> None:
    if opset < 20 and "mode" in node.attributes:
        node.attributes["mode"] = node.attributes["mode"].removeprefix("bi")


def _upgrade_dft(node: NodeForm, _: int, opset: int) -> None:
    if opset < 20 and node.input(2) is None:
        node.set_input(2, constant(1, np.int64))


def _upgrade_conv_transpose(node: NodeForm, *_: int) -> None:
    """ONNX's checker infers another size than runtimes for SAME with `output_padding`, so the pads are stated."""
    given, weights = node.attributes, node.input(1)
    kernel = (weights.facts.shape or ())[2:] if weights else ()
    extra, mode = given.get("output_padding", ()), given.get("auto_pad", "")
    if not (any(extra) and mode.startswith("SAME")) or "output_shape" in given:
        return
    ones = (1,) * len(extra)
    axes = zip(kernel, given.get("dilations") or ones, given.get("strides") or ones, extra, strict=False)
    totals = [max(0, (k - 1) * d + 1 + e - s) for k, d, s, e in axes if isinstance(k, int)]
    if len(totals) == len(extra):
        given["pads"] = split_pads(totals, given.pop("auto_pad"))


def _upgrade_hamming(node: NodeForm, _: int, opset: int) -> None:
    if opset < 29 <= schemas.NEWEST_OPSET:
        node.attributes.update(OLD_HAMMING)


def _upgrade_stft(node: NodeForm, *_: int) -> None:
    """ONNX Runtime takes a matrix for a batch of real signals, where the standard wants a third axis."""
    if len(node.data.facts.shape or ()) == 2:
        node.set_input(0, op("Unsqueeze", node.data, [2]))


_UPGRADES: dict[str, Callable[[NodeForm, int, int], None]] = {
    "SplitToSequence": _upgrade_split_to_sequence,
    **dict.fromkeys(traits.SOFTMAXES, _upgrade_softmax),
    "BatchNormalization": _upgrade_batch_norm,
    "ConvTranspose": _upgrade_conv_transpose,
    "DFT": _upgrade_dft,
    "GridSample": _upgrade_grid_sample,
    "HammingWindow": _upgrade_hamming,
    "Resize": _upgrade_resize,
    "RoiAlign": _upgrade_roi_align,
    "STFT": _upgrade_stft,
    "Scatter": _upgrade_scatter,
    "Upsample": _upgrade_resize,
}
