"""Suppressing overlapping boxes, and the whole last step of an SSD detector."""

from typing import Any

import numpy as np

from graphport.errors import InputError
from graphport.graph import Value
from graphport.ops import cast, multi, op, transpose
from graphport.ops.lengths import joined, length, reshaped
from graphport.readers.boxes import boxes_in, classes_in, decoded
from graphport.readers.tflite.operator import Operator, builtin
from graphport.readers.tflite.operators.custom import settings

_DETECTIONS_PER_CLASS = 100


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", family="Detection")
def suppress(operator: Operator) -> Any:
    return operator.tensorflow(
        f"NonMaxSuppression{operator.kind[-2:]}", operator.items, pad_to_max_output_size=True
    )


@builtin("TFLite_Detection_PostProcess", family="Detection")
def detect(operator: Operator) -> list[Value]:
    """Decode boxes against anchors and keep the best: their corners, classes, scores and number.

    The regular form suppresses within each class. The fast one gives each box its best class first.
    """
    given = settings(operator)
    most, regular = given["max_detections"], given.get("use_regular_nms", False)
    if not regular and min(given["max_classes_per_detection"], given["num_classes"]) != 1:
        raise InputError("more than one class per detection is not supported. Export it with one")
    boxes = _corners(operator.input(0), operator.input(2), [float(given[f"{part}_scale"]) for part in "yxhw"])
    scores = operator.input(1)
    columns = scores.size(2)
    scores = op("Slice", scores, [columns - given["num_classes"]], [columns], [2])  # less the background
    ranked = transpose(scores, (0, 2, 1)) if regular else reshaped(op("ReduceMax", scores, [2]), 1, 1, -1)
    # ONNX keeps scores above the threshold, and this operator also those at it.
    least = np.nextafter(np.array([given["nms_score_threshold"]], np.float32), np.float32(-np.inf))
    each = given.get("detections_per_class", _DETECTIONS_PER_CLASS) if regular else most
    rows = op("NonMaxSuppression", boxes, ranked, [each], [float(given["nms_iou_threshold"])], least)
    best, count = op("GatherND", ranked, rows), op("Min", length(rows, 0), most)
    if regular:
        best, order = multi("TopK", 2, best, count)
        rows = op("Gather", rows, order)
    chosen = boxes_in(rows)
    classes = (
        classes_in(rows) if regular else op("Gather", reshaped(op("ArgMax", scores, axis=2), -1), chosen)
    )
    spare = op("Sub", most, count)
    corners = op("Pad", op("Gather", boxes, chosen, axis=1), joined(0, 0, 0, 0, spare, 0))
    filled = [
        reshaped(op("Pad", vector, joined(0, spare)), 1, most) for vector in (cast(classes, np.float32), best)
    ]
    return [reshaped(corners, 1, most, 4), *filled, cast(count, np.float32)]


def _corners(encodings: Value, anchors: Value, scales: list[float]) -> Value:
    """From centres and sizes relative to the anchors to corners. Keypoints may follow each box's four numbers."""

    def pair(table: Value, start: int) -> Value:
        return op("Slice", table, [start], [start + 2], [-1])

    offset, growth = (op("Div", pair(encodings, start), scales[start : start + 2]) for start in (0, 2))
    return decoded(offset, growth, pair(anchors, 0), pair(anchors, 2))
