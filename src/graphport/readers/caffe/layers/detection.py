"""The two layers at the end of an SSD detector."""

import math

import numpy as np

from graphport.errors import InputError
from graphport.formats.prototxt import Message
from graphport.graph import Array, Value
from graphport.ops import cast, constant, multi, op, transpose
from graphport.ops.lengths import joined, lengths, positions
from graphport.readers.boxes import DROPPED, all_dropped, decoded, surviving
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import image, require_rank, require_shape, rows
from graphport.readers.caffe.weights import check_computable

_CODES = ("CORNER", "CENTER_SIZE", "CORNER_SIZE")
_SAME_RATIO = 1e-6
_ALL = -1  # as top_k or keep_top_k
_ROW = 7  # image, label, score and four corners


@layer("PriorBox", block="prior_box_param", bottoms=2)
def prior_box(layer: Layer) -> Value:
    """Fork (SSD). A constant unless the image size is symbolic. Sizes are cut to whole pixels, as in the fork."""
    grid, picture = map(image, layer.bottoms)
    parameters = layer.parameters
    reach = np.array([(-w, -h, w, h) for w, h in _box_sizes(parameters)], np.float32) / 2
    variances = parameters.numbers("variance") or [0.1]
    if len(variances) not in (1, 4):
        raise InputError(f"it needs one variance or four, but has {len(variances)}.")
    offset, clips = parameters.number("offset", 0.5), parameters.flag("clip", False)

    # Each of these is (height, width).
    cells = lengths(grid, 2)
    pixels = _pair(parameters, "img_size", "img_h", "img_w") or cast(lengths(picture, 2), np.float32)
    step = _pair(parameters, "step", "step_h", "step_w") or op("Div", pixels, cast(cells, np.float32))
    corner_axes = [1, 0, 1, 0]
    scale, step = op("Gather", pixels, corner_axes), op("Gather", step, corner_axes)

    if cells.constant is not None and pixels.constant is not None:  # too large to leave to constant folding
        check_computable((2, *cells.ints, *reach.shape))
        places = np.moveaxis(np.indices(cells.ints, np.float32)[corner_axes], 0, -1)[:, :, None]
        boxes = (((places + offset) * step.array + reach) / scale.array).ravel()
        both = [boxes.clip(0, 1) if clips else boxes, np.resize(variances, boxes.size)]
        return constant([both], np.float32)

    y, x = (op("Add", _counting(op("Gather", cells, axis)), offset) for axis in (0, 1))
    across = op("Mul", op("Reshape", x, [-1, 1, 1]), [1.0, 0, 1, 0])
    down = op("Mul", op("Reshape", y, [-1, 1, 1, 1]), [0.0, 1, 0, 1])
    corners = op("Div", op("Add", op("Mul", op("Add", across, down), step), reach), scale)
    spread = op("Expand", np.array(variances, np.float32), lengths(corners))
    halves = (
        op("Reshape", half, [1, 1, -1]) for half in (op("Clip", corners, 0, 1) if clips else corners, spread)
    )
    return op("Concat", *halves, axis=1)


def _box_sizes(parameters: Message) -> list[tuple[float, float]]:
    """Width and height of the boxes of one cell."""
    smallest, largest, given = (parameters.numbers(name) for name in ("min_size", "max_size", "aspect_ratio"))
    if not smallest or len(largest) not in (0, len(smallest)):
        raise InputError("it needs a min_size, and either no max_size or one for each min_size.")
    if not all(0 < number < math.inf for number in smallest + largest + given):
        raise InputError("its sizes and aspect ratios must be positive.")
    ratios, flips = [1.0], parameters.flag("flip", True)
    for ratio in given:
        if all(abs(ratio - other) >= _SAME_RATIO for other in ratios):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    boxes: list[tuple[float, float]] = []
    for index, side in enumerate(map(int, smallest)):
        squares = [side, math.sqrt(side * int(largest[index]))] if largest else [side]
        boxes += [(square, square) for square in squares]
        boxes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return boxes


def _pair(parameters: Message, both: str, *each: str) -> Value | None:
    given = [name for name in (both, *each) if name in parameters]
    if not given:
        return None
    values = [parameters.number(name) for name in given]
    if given not in ([both], list(each)) or not min(values) > 0:
        raise InputError(f"it needs either {both} or both {' and '.join(each)}, above zero.")
    return constant(np.resize(values, 2), np.float32)


def _counting(count: Value) -> Value:
    return cast(positions(count), np.float32)


@layer("DetectionOutput", block="detection_output_param", bottoms=3)
def detection_output(layer: Layer) -> Value:
    """Fork (SSD). Decodes boxes and suppresses overlaps. Rows are in order of image, label and falling score."""
    parameters, suppression = layer.parameters, layer.parameters.message("nms_param")
    parameters.ignore("save_output_param", "visualize", "visualize_threshold", "save_file")
    layer.fields.ignore("transform_param")  # for drawing the result
    class_count = parameters.integer("num_classes", least=1)
    background = parameters.integer("background_label_id", 0)
    is_shared = parameters.flag("share_location", True)
    box_count = 1 if is_shared else class_count

    offsets, scores = (rows(require_rank(bottom, 2)) for bottom in layer.bottoms[:2])
    priors = rows(require_rank(layer.bottoms[2], 3), 2)
    batch, prior_count = offsets.shape[0], priors.shape[2] // 4
    require_shape("blob of priors", priors, (priors.shape[0], 2, 4 * prior_count))
    require_shape("blob of locations", offsets, (batch, prior_count * box_count * 4))
    require_shape("blob of confidences", scores, (batch, prior_count * class_count))
    check_computable([class_count])
    labels = np.setdiff1d(np.arange(class_count), [background])
    if labels.size == 0:
        raise InputError("its only class is the background.")

    # From here on the axes are image, label, candidate.
    scores = transpose(op("Reshape", scores, [0, -1, class_count]), [0, 2, 1])
    scores = op("Gather", scores, labels, axis=1)
    if is_shared:
        offsets = op("Reshape", offsets, [0, -1, 4])
    else:
        by_label = transpose(op("Reshape", offsets, [0, -1, class_count, 4]), [0, 2, 1, 3])
        offsets = op("Gather", by_label, labels, axis=1)
    scores, best = _best(scores, suppression.integer("top_k", _ALL, least=_ALL))
    corners = _corners(offsets, priors, parameters)
    boxes = op("GatherND", corners, op("Unsqueeze", best, [3]), batch_dims=corners.rank - 2)

    kept = _suppressed(boxes, scores, parameters)
    if (most := parameters.integer("keep_top_k", _ALL, least=_ALL)) != _ALL:
        per_image = rows(kept)
        values, places = _best(per_image, most)
        limited = op("ScatterElements", all_dropped(per_image), places, values, axis=1)
        kept = op("Reshape", limited, lengths(kept))
    return _listed(op("Greater", kept, DROPPED), scores, boxes, labels)


def _best(scores: Value, most: int) -> tuple[Value, ...]:
    """The highest scores along the last axis, falling, and their places."""
    length = lengths(scores, -1)
    return multi("TopK", 2, scores, length if most == _ALL else op("Min", length, most), axis=-1)


def _halves(boxes: Value) -> tuple[Value, ...]:
    return multi("Split", 2, boxes, [2, 2], axis=-1)


def _corners(offsets: Value, priors: Value, parameters: Message) -> Value:
    corners, variances = (
        op("Reshape", op("Slice", priors, [0, row], [1, row + 1]), [-1, 4]) for row in (0, 1)
    )
    if not parameters.flag("variance_encoded_in_target", False):
        offsets = op("Mul", offsets, variances)
    low, high = _halves(corners)
    size, code = op("Sub", high, low), parameters.choice("code_type", _CODES, "CORNER", first=1)
    if code == "CORNER":
        return op("Add", offsets, corners)
    if code == "CORNER_SIZE":
        return op("Add", op("Mul", offsets, op("Concat", size, size, axis=-1)), corners)
    shift, growth = _halves(offsets)
    return decoded(shift, growth, op("Mul", op("Add", low, high), 0.5), size)


def _suppressed(boxes: Value, scores: Value, parameters: Message) -> Value:
    """`scores`, less those that are too low or whose box overlaps a better one of its label."""
    suppression = parameters.message("nms_param")
    overlap = suppression.number("nms_threshold", 0.3)
    if suppression.number("eta", 1) != 1 or not overlap >= 0:
        raise InputError(
            "its nms_param needs a threshold of 0 or more; an adaptive one (eta) is not supported."
        )
    if parameters.text("code_type", "") != "CENTER_SIZE":  # Caffe takes a box that is inside out as empty
        low, high = _halves(boxes)
        boxes = op("Concat", low, op("Max", low, high), axis=-1)
    least = parameters.number("confidence_threshold", float(np.finfo(np.float32).min))
    # Each label of each image has candidates of its own, so each is a batch item for NonMaxSuppression.
    count = lengths(scores, -1)
    lists = op("Reshape", scores, joined(-1, 1, count))
    boxes = op("Reshape", boxes, joined(-1, count, 4))
    chosen = op("NonMaxSuppression", boxes, lists, count, [float(min(overlap, 1))], [float(least)])
    return op("Reshape", surviving(lists, chosen), lengths(scores))


def _listed(is_kept: Value, scores: Value, boxes: Value, labels: Array) -> Value:
    """A row for each kept box. If there is none at all, a row for each image: its number, then -1."""
    places = transpose(op("NonZero", is_kept), [1, 0])
    images, label_places, _ = multi("Split", 3, places, [1, 1, 1], axis=1)
    columns = [
        cast(images, np.float32),
        op("Gather", labels.astype(np.float32), label_places),
        op("Unsqueeze", op("GatherND", scores, places), [1]),
        op("GatherND", boxes, places),
    ]
    none_found = cast(op("Equal", lengths(places, 0, 1), 0), np.int64)
    numbers = _counting(op("Squeeze", op("Mul", lengths(scores, 0, 1), none_found), [0]))
    blanks = op("Pad", op("Unsqueeze", numbers, [1]), [0, 0, 0, _ROW - 1], -1)
    return op("Unsqueeze", op("Concat", op("Concat", *columns, axis=1), blanks, axis=0), [0, 1])
