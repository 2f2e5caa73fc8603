"""Nodes that a runtime runs, but that the standard forbids, leaves undefined or gives another meaning."""

import numpy as np
from onnx import helper

#: Whether a number this small is zero depends on rounding.
TINY = 1e-4
#: Of a channel that is normalized, in standard deviations.
MAX_MEAN = 30
#: A sum that cancels to less than this share of its terms is mostly the rounding of its order.
LEAST_LEFT = 1e-3


def is_disputed(kind, inputs, attributes, outputs, opset):
    x = inputs[0]
    if kind in ("Concat", "ConcatFromSequence") and all(inputs):
        runs = x.runs if x.is_sequence else zip(*(tensor.runs for tensor in inputs), strict=True)
        return any(_are_misfits(parts, attributes) for parts in runs)
    if x is None or x.is_sequence:
        return False
    if kind == "SplitToSequence" and len(inputs) > 1 and inputs[1] and inputs[1].rank == 0:
        return not attributes.get("keepdims", 1) and inputs[1].runs[0] != 1  # runs only on an empty tensor
    if kind.startswith("Reduce") and x.rank == 0 and (attributes.get("axes") or any(inputs[1:])):
        return True  # a scalar has no axis
    if kind == "Dropout":  # outside training, the mask had no defined value
        return outputs > 1 and opset < 12
    if kind == "Cast" and x.dtype.kind == "f" and attributes["to"] in helper.get_all_tensor_dtypes():
        return any(_is_unclear(run, helper.tensor_dtype_to_np_dtype(attributes["to"])) for run in x.runs)
    if kind == "Resize" and inputs[-1] and inputs[-1].dtype.kind == "f":
        scales = inputs[-1].runs[0]
        return scales.ndim != 1 or any(_is_skipped(run.shape, scales) for run in x.runs)
    if kind in ("Quant", "IntQuant"):  # a width is a count of bits
        return not np.isin(inputs[3].runs, range(1, 33)).all()
    if kind == "InstanceNormalization" and x.rank > 2 and x.is_filled:
        return any(map(_cancels, x.runs))
    if kind in ("ReduceSum", "ReduceMean") and x.dtype.kind == "f":
        return any(abs(run.sum(dtype=float)) < LEAST_LEFT * np.abs(run).sum(dtype=float) for run in x.runs)
    if kind == "PRelu" and inputs[-1]:  # only the slope may be broadcast
        return inputs[-1].rank > x.rank
    if kind == "Compress" and inputs[-1] and "axis" in attributes and -x.rank <= attributes["axis"] < x.rank:
        return any(b.size > a.shape[attributes["axis"]] for a, b in zip(x.runs, inputs[-1].runs, strict=True))
    if kind == "TopK" and len(inputs) > 1:
        return not (inputs[1] and inputs[1].runs[0].all())
    if kind.endswith("Pool"):
        rooms = (zip(attributes.get("kernel_shape") or (), run.shape[2:], strict=False) for run in x.runs)
        return any(size > room for pairs in rooms for size, room in pairs)
    if kind in ("QuantizeLinear", "DequantizeLinear") and len(inputs) > 1 and inputs[1]:
        is_zero_by_zero = kind == "QuantizeLinear" and not (
            inputs[1].runs[0].all() or all(map(np.all, x.runs))
        )
        return is_zero_by_zero or (opset < 13 and inputs[1].rank > 0)  # no integer stands for NaN
    return kind.startswith("ReduceLog") and x.dtype.kind != "f"


def _are_misfits(parts, attributes):
    """ONNX Runtime ignores the shape of an empty part."""
    try:
        (np.stack if attributes.get("new_axis") else np.concatenate)(parts, attributes["axis"])
    except ValueError:
        return True
    return False


def _is_unclear(floats, dtype):
    if dtype.kind == "b":
        return ((floats != 0) & (np.abs(floats) < TINY)).any()
    if dtype.kind not in "iu":
        return False
    whole = np.trunc(floats.astype(np.float64))
    return not ((whole >= np.iinfo(dtype).min) & (whole < float(np.iinfo(dtype).max + 1))).all()


def _cancels(image):
    """ONNX Runtime scales before it subtracts the mean, which loses digits in a flat channel."""
    axes = tuple(range(2, image.ndim))
    return (np.abs(image.mean(axes)) > MAX_MEAN * image.std(axes)).any()


def _is_skipped(shape, scales):
    """ONNX Runtime copies a tensor whose shape stays, whatever the scales."""
    sizes = np.array(shape[-scales.size :])
    return sizes.shape == scales.shape and (scales != 1).any() and (np.floor(sizes * scales) == sizes).all()
