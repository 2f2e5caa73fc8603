"""Where the attribute `data_format` puts the channels."""

from graphport.errors import InputError
from graphport.graph import Permutation, Value
from graphport.ops import op, transpose
from graphport.ops.lengths import unsqueezed

_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")
_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


def has_channels_last(data_format: str) -> bool:
    if data_format not in _LAST + _FIRST:
        raise InputError(f"the data format {data_format} is not supported")
    return data_format in _LAST


def channels_first(kind: str, x: Value, *rest: Value, data_format: str, **attributes: float) -> Value:
    """An operator that ONNX has only for channels-first tensors."""
    if not has_channels_last(data_format):
        return op(kind, x, *rest, **attributes)
    order = Permutation.channels_first(len(data_format) if x.facts.shape is None else x.rank)
    return transpose(op(kind, transpose(x, order), *rest, **attributes), order.inverse)


def per_channel(vector: Value, x: Value, data_format: str) -> Value:
    """A vector, shaped to broadcast along the channels of `x`."""
    return vector if has_channels_last(data_format) else unsqueezed(vector, *range(1, x.rank - 1))


def all_but_channels(x: Value, data_format: str) -> list[int]:
    channels = x.rank - 1 if has_channels_last(data_format) else 1
    return [axis for axis in range(x.rank) if axis != channels]
