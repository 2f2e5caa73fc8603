"""The layers between the two stages of Faster R-CNN and R-FCN. A region is (image, left, top, right, bottom)."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphport.errors import InputError
from graphport.graph import Array, Value
from graphport.ops import cast, constant, multi, op, transpose
from graphport.ops.lengths import length, lengths, positions, reshaped, unsqueezed
from graphport.readers.boxes import DROPPED, boxes_in, decoded
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import image, require_shape, rows
from graphport.readers.caffe.weights import check_computable

_SETTING = re.compile(r"""['"]?([A-Za-z_]\w*)['"]?\s*:""")
#: What YAML puts around and between the numbers of a list.
_PUNCTUATION = re.compile(r"!!python/(?:tuple|list)|[\[\]{},]|-\s")
_SMALLEST_SIDE = 0.1


class _Proposing(NamedTuple):
    """The defaults are those of py-faster-rcnn."""

    feat_stride: float = 16
    base_size: int = 16
    ratios: Sequence[float] = (0.5, 1, 2)
    scales: Sequence[float] = (8, 16, 32)
    min_size: float = 16
    #: How many boxes are kept before the suppression and after it.
    pre_nms_topn: int = 6000
    post_nms_topn: int = 300
    nms_thresh: float = 0.7
    #: PVANet rounds halves up, gives a small box the score 0 in place of dropping it, and may have two scales.
    is_pvanet: bool = False


@layer("Python:ProposalLayer", block="python_param", bottoms=3)
def python_proposal(layer: Layer) -> list[Value]:
    """py-faster-rcnn's. The best regions of one image, with `feat_stride`, `scales` and `ratios` from `param_str`."""
    module = layer.parameters.text("module", "")
    if module.rpartition(".")[2] != "proposal_layer":
        raise InputError(f"its module is {module!r}, not py-faster-rcnn's. Define it with --plugin FILE.py.")
    given = _settings_in(layer.parameters.text("param_str"))
    stride = given.pop("feat_stride", [])
    if len(stride) != 1 or given.keys() - {"scales", "ratios"}:
        raise InputError(
            "its param_str must have one feat_stride, and may have scales and ratios. "
            "For other settings, define the layer with --plugin FILE.py."
        )
    usual = _Proposing()
    ratios, scales = given.get("ratios", usual.ratios), given.get("scales", usual.scales)
    _warn_of_defaults(layer, usual)
    return _proposals(layer, _Proposing(stride[0], ratios=ratios, scales=scales))


def _settings_in(text: str) -> dict[str, list[float]]:
    """The numbers under each key of a YAML mapping."""
    _, *parts = _SETTING.split(text)
    try:
        values = [list(map(float, _PUNCTUATION.sub(" ", part).split())) for part in parts[1::2]]
    except ValueError:
        raise InputError(f"its param_str {text!r} holds more than numbers and lists of them.") from None
    return dict(zip(parts[::2], values, strict=True))


@layer("Proposal", block="proposal_param", bottoms=3)
def proposal(layer: Layer) -> list[Value]:
    """Fork. PVANet's if it has `ratio` and `scale`, else a port of the Python layer."""
    parameters, usual = layer.parameters, _Proposing()
    ratios, scales = parameters.numbers("ratio"), parameters.numbers("scale")
    settings = _Proposing(
        parameters.number("feat_stride", usual.feat_stride),
        parameters.integer("base_size", usual.base_size, least=1),
        ratios or usual.ratios,
        scales or usual.scales,
        parameters.number("min_size", usual.min_size),
        parameters.integer("pre_nms_topn", usual.pre_nms_topn, least=1),
        parameters.integer("post_nms_topn", usual.post_nms_topn, least=1),
        parameters.number("nms_thresh", usual.nms_thresh),
        is_pvanet=bool(ratios and scales),
    )
    if set(parameters) <= {"feat_stride"}:
        _warn_of_defaults(layer, usual)
    return _proposals(layer, settings)


def _warn_of_defaults(layer: Layer, usual: _Proposing) -> None:
    layer.warn(
        "has settings in its code, which were taken to be py-faster-rcnn's: "
        f"min_size {usual.min_size}, pre_nms_topn {usual.pre_nms_topn}, nms_thresh {usual.nms_thresh}, "
        f"post_nms_topn {usual.post_nms_topn}. For others, make it a Proposal layer with these in its proposal_param."
    )


def _proposals(layer: Layer, settings: _Proposing) -> list[Value]:
    if not (0 <= settings.nms_thresh <= 1 and 0 < settings.feat_stride < math.inf):
        raise InputError("its nms_thresh must lie between 0 and 1, and its feat_stride above 0.")
    chances, offsets, info = image(layer.bottoms[0]), image(layer.bottoms[1]), rows(layer.bottoms[2], 0)
    sides = _anchor_sides(settings)
    count = len(sides)
    if chances.shape[0] != 1:
        raise InputError(f"it takes one image, but its scores have shape {chances.shape}.")
    require_shape(f"blob of scores for {count} anchors", chances, (1, 2 * count, *chances.shape[2:]))
    require_shape(f"blob of offsets for {count} anchors", offsets, (1, 4 * count, *chances.shape[2:]))
    if info.size(0) < 3:
        raise InputError("its third bottom must hold the image's height, width and scale.")

    # From here on the boxes are in the order of row, column and anchor.
    scores = op("Reshape", transpose(op("Slice", chances, [count], [2 * count], [1]), (0, 2, 3, 1)), [-1])
    shift, growth = multi(
        "Split", 2, op("Reshape", transpose(offsets, (0, 2, 3, 1)), [-1, count, 4]), [2, 2], axis=-1
    )
    boxes = op("Reshape", decoded(shift, growth, _centres(chances, settings), constant(sides)), [-1, 4])
    boxes = op("Max", op("Min", boxes, op("Sub", op("Gather", info, [1, 0, 1, 0]), 1)), 0)

    low, high = multi("Split", 2, boxes, [2, 2], axis=1)
    zoom = op("Gather", info, [3 if settings.is_pvanet and info.size(0) > 3 else 2, 2])
    is_small = op("Less", op("Add", op("Sub", high, low), 1), op("Mul", zoom, float(settings.min_size)))
    is_small = op("Or", *(op("Gather", is_small, np.int64(side), axis=1) for side in (0, 1)))
    scores = op("Where", is_small, np.float32(0) if settings.is_pvanet else DROPPED, scores)
    scores, best = multi("TopK", 2, scores, op("Min", lengths(scores), settings.pre_nms_topn))
    boxes = op("Gather", boxes, best)

    covered = op("Add", boxes, [0.0, 0, 1, 1])  # a box includes its last row and column
    limits = [settings.post_nms_topn], [float(settings.nms_thresh)], [float(np.finfo(np.float32).min)]
    kept = boxes_in(op("NonMaxSuppression", unsqueezed(covered, 0), unsqueezed(scores, 0, 1), *limits))
    regions = op("Pad", op("Gather", boxes, kept), [0, 1, 0, 0])
    scores = op("Gather", scores, kept)
    return [regions, scores if settings.is_pvanet else unsqueezed(scores, 1)][: layer.top_count]


def _anchor_sides(settings: _Proposing) -> Array:
    """Width and height of the anchors of one cell: each ratio in whole pixels, times each scale."""
    numbers = [*settings.ratios, *settings.scales]
    if not (settings.ratios and settings.scales and all(0 < number < math.inf for number in numbers)):
        raise InputError("its ratios and scales must be positive.")
    check_computable([len(settings.ratios), len(settings.scales)])
    whole: Callable[[Array], Array] = (lambda x: np.floor(x + 0.5)) if settings.is_pvanet else np.round
    ratios: Array = np.array(settings.ratios, np.float32 if settings.is_pvanet else np.float64)
    widths = whole(np.sqrt(settings.base_size**2 / ratios))
    sides = np.stack([widths, whole(widths * ratios)], axis=1)
    return np.asarray(sides[:, None] * np.array(settings.scales)[:, None], np.float32).reshape(-1, 2)


def _centres(grid: Value, settings: _Proposing) -> Value:
    """(x, y) of each cell, in the shape (cells, 1, 2)."""
    across = op("Mul", unsqueezed(_counting(grid, 3), 1), [1.0, 0])
    down = op("Mul", unsqueezed(_counting(grid, 2), 1, 2), [0.0, 1])
    cells = op("Reshape", op("Add", across, down), [-1, 1, 2])
    return op("Add", op("Mul", cells, float(settings.feat_stride)), settings.base_size / 2)


def _counting(x: Value, axis: int) -> Value:
    return cast(positions(length(x, axis)), np.float32)


@layer("PSROIPooling", block="psroi_pooling_param", bottoms=2)
def position_sensitive_pooling(layer: Layer) -> Value:
    """Fork (R-FCN). The mean over `group_size` squared bins of each region, each bin from channels of its own."""
    x, regions, parameters = image(layer.bottom), rows(layer.bottoms[1]), layer.parameters
    depth, bins = (parameters.integer(name, least=1) for name in ("output_dim", "group_size"))
    require_shape("list of regions", regions, (regions.shape[0], 5))
    require_shape("first bottom", x, (x.shape[0], depth * bins * bins, *x.shape[2:]))
    images, corners = multi("Split", 2, regions, [1, 4], axis=1)
    edges = _bin_edges(corners, float(parameters.number("spatial_scale")), bins)
    in_row, in_column = _shares(edges, x, 2), _shares(edges, x, 3)
    batch, height, width, count = length(x, 0), length(x, 2), length(x, 3), length(regions, 0)

    # A product with weights that are 0 outside the bin sums its rows, and all images count as one tall one.
    in_row, tall = transpose(in_row, (1, 0, 2)), op("Mul", batch, height)
    if x.shape[0] != 1:
        is_own = cast(op("Equal", op("Floor", images), _counting(x, 0)), np.float32)
        in_row = reshaped(op("Mul", unsqueezed(in_row, 2), unsqueezed(is_own, 2)), bins, count, tall)
    maps = transpose(reshaped(x, batch, depth, bins, bins, height, width), (2, 0, 4, 3, 1, 5))
    strips = op("MatMul", in_row, reshaped(maps, bins, tall, -1))
    cells = op("Mul", count, bins)
    weighted = op("Mul", reshaped(strips, bins, cells, depth, width), reshaped(in_column, cells, 1, width))
    means = reshaped(op("ReduceSum", weighted, [3], keepdims=0), bins, count, bins, depth)
    return transpose(means, (1, 3, 0, 2))


def _bin_edges(corners: Value, scale: float, bins: int) -> Value:
    """In the shape (region, edge, x and y). The order of operations is the fork's, since edges are then rounded."""
    magnitude = op("Abs", corners)
    whole = op("Floor", magnitude)
    whole = op("Add", whole, cast(op("GreaterOrEqual", op("Sub", magnitude, whole), 0.5), np.float32))
    scaled = op("Mul", op("Add", op("Mul", whole, op("Sign", corners)), [0.0, 0, 1, 1]), scale)
    start, end = multi("Split", 2, unsqueezed(scaled, 1), [2, 2], axis=2)
    step = op("Div", op("Max", op("Sub", end, start), _SMALLEST_SIDE), bins)
    return op("Add", op("Mul", step, np.arange(bins + 1, dtype=np.float32)[:, None]), start)


def _shares(edges: Value, x: Value, axis: int) -> Value:
    """The weight of each position along an axis of `x` in a bin's mean, in the shape (region, bin, position)."""
    own, places = op("Gather", edges, [3 - axis], axis=2), _counting(x, axis)
    first = op("Floor", op("Slice", own, [0], [-1], [1]))
    beyond = op("Ceil", op("Slice", own, [1], lengths(own, 1, 2), [1]))
    inside = cast(op("And", op("GreaterOrEqual", places, first), op("Less", places, beyond)), np.float32)
    return op("Div", inside, op("Max", op("ReduceSum", inside, [2]), 1))
