"""The `.caffemodel` file: the stored blobs of each layer, and the net that was saved with them.

Blobs are views of the mapped file. The saved net is decoded into the same `Message` as a prototxt, but only
by the field numbers of Caffe 1.0. Forks give the later numbers to different things, so such a field gets a
name that no layer reads, and is reported like any other unknown field.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphport.errors import InputError
from graphport.formats import wire
from graphport.formats.prototxt import Message, Token

# The fields of each message, as names in the order of their numbers; `N=` jumps to number N.
# A field that is itself a key here is a nested message.
_RULE = "phase min_level max_level stage not_stage"
_LAYOUTS = {
    "net": "name layers input input_dim force_backward state debug_info input_shape 100=layer",
    "layer": """name type bottom top loss_weight param blobs include exclude phase propagate_down
        100=transform_param loss_param accuracy_param argmax_param concat_param contrastive_loss_param
        convolution_param data_param dropout_param dummy_data_param eltwise_param exp_param hdf5_data_param
        hdf5_output_param hinge_loss_param image_data_param infogain_loss_param inner_product_param lrn_param
        memory_data_param mvn_param pooling_param power_param relu_param sigmoid_param softmax_param
        slice_param tanh_param threshold_param window_data_param python_param prelu_param spp_param
        reshape_param log_param flatten_param reduction_param embed_param tile_param batch_norm_param
        elu_param bias_param scale_param input_param crop_param parameter_param recurrent_param""",
    "layers": """layer bottom top name type blobs blobs_lr weight_decay concat_param convolution_param
        data_param dropout_param hdf5_data_param hdf5_output_param image_data_param infogain_loss_param
        inner_product_param lrn_param pooling_param window_data_param power_param memory_data_param
        argmax_param eltwise_param threshold_param dummy_data_param accuracy_param 29=hinge_loss_param
        relu_param slice_param include exclude mvn_param loss_weight transform_param tanh_param sigmoid_param
        softmax_param contrastive_loss_param exp_param loss_param 1001=param blob_share_mode""",
    "state": "phase level stage",
    "include": _RULE,
    "exclude": _RULE,
    "shape": "dim",
    "input_shape": "dim",
    "data_filler": "type value min max mean std sparse variance_norm",
    "param": "name share_mode lr_mult decay_mult",
    "transform_param": "scale mirror crop_size mean_file mean_value force_color force_gray",
    "argmax_param": "out_max_val top_k axis",
    "batch_norm_param": "use_global_stats moving_average_fraction eps",
    "bias_param": "axis num_axes filler",
    "concat_param": "concat_dim axis",
    "convolution_param": """num_output bias_term pad kernel_size group stride weight_filler bias_filler
        pad_h pad_w kernel_h kernel_w stride_h stride_w engine axis force_nd_im2col dilation""",
    "crop_param": "axis offset",
    "dropout_param": "dropout_ratio",
    "dummy_data_param": "data_filler num channels height width shape",
    "eltwise_param": "operation coeff stable_prod_grad",
    "elu_param": "alpha",
    "embed_param": "num_output input_dim bias_term weight_filler bias_filler",
    "exp_param": "base scale shift",
    "flatten_param": "axis end_axis",
    "inner_product_param": "num_output bias_term weight_filler bias_filler axis transpose",
    "input_param": "shape",
    "log_param": "base scale shift",
    "lrn_param": "local_size alpha beta norm_region k engine",
    "memory_data_param": "batch_size channels height width",
    "mvn_param": "normalize_variance across_channels eps",
    "parameter_param": "shape",
    "pooling_param": """pool kernel_size stride pad kernel_h kernel_w stride_h stride_w pad_h pad_w engine
        global_pooling""",
    "power_param": "power scale shift",
    "prelu_param": "filler channel_shared",
    "python_param": "module layer param_str share_in_parallel",
    "recurrent_param": "num_output weight_filler bias_filler debug_info expose_hidden",
    "reduction_param": "operation axis coeff",
    "relu_param": "negative_slope engine",
    "reshape_param": "shape axis num_axes",
    "scale_param": "axis num_axes filler bias_term bias_filler",
    "sigmoid_param": "engine",
    "slice_param": "slice_dim slice_point axis",
    "softmax_param": "engine axis",
    "spp_param": "pyramid_height pool 6=engine",
    "tanh_param": "engine",
    "threshold_param": "threshold",
    "tile_param": "axis tiles",
}
_STRINGS = frozenset({"name", "type", "bottom", "top", "input", "stage", "not_stage", "module"})
# Fields that hold a string, although a message has the same name elsewhere.
_STRINGS_WITHIN = frozenset({("layers", "param"), ("python_param", "layer"), ("python_param", "param_str")})
_V0_LAYER, _V0_NAME, _V0_BLOBS = 1, 1, 50
_BLOB_DATA, _BLOB_SHAPE, _BLOB_DOUBLE_DATA, _BLOB_OLD_SHAPE = 5, 7, 8, (1, 2, 3, 4)
_MAX_AXES = 32
_OTHER_FILES = {
    b"\x89HDF": "it is an HDF5 snapshot; load it in Caffe and save it with net.save()",
}


def _numbered(layout: str) -> dict[int, str]:
    names, number = {}, 0
    for word in layout.split():
        jump, _, name = word.rpartition("=")
        number = int(jump) if jump else number + 1
        names[number] = name
    return names


_NAMES = {kind: _numbered(layout) for kind, layout in _LAYOUTS.items()}
STOCK_BLOCKS = frozenset(name for name in _NAMES["layer"].values() if name.endswith("_param"))


class StoredLayer(NamedTuple):
    name: str
    blobs: list[NDArray[Any]]  # float32 or float64, as stored


def read_layers(path: Path) -> list[StoredLayer]:
    """Every layer of the file, in its order, whether it has blobs or not."""
    with _opened(path) as fields:
        kinds = ((_NAMES["net"].get(field.number, ""), field) for field in fields)
        return [_stored_layer(kind, field) for kind, field in kinds if kind in ("layer", "layers")]


def read_net(path: Path) -> Message:
    """The definition that was saved with the weights, without the blobs."""
    with _opened(path) as fields:
        return _decode("net", fields)


@contextmanager
def _opened(path: Path) -> Iterator[Iterator[wire.Field]]:
    data = wire.map_file(path)
    for magic, cause in _OTHER_FILES.items():
        if data[: len(magic)] == magic:
            raise InputError(f"{path} is not a binary .caffemodel: {cause}.")
    try:
        yield wire.fields(data)
    except wire.WireError as error:
        raise InputError(f"{path} is damaged or is not a .caffemodel: {error}.") from None


def _by_number(message: wire.Field) -> dict[int, list[wire.Field]]:
    grouped = defaultdict(list)
    for field in message.fields():
        grouped[field.number].append(field)
    return grouped


def _stored_layer(kind: str, layer: wire.Field) -> StoredLayer:
    fields = _by_number(layer)
    if kind == "layers" and fields[_V0_LAYER]:
        oldest = _by_number(fields[_V0_LAYER][-1])
        names, blobs = oldest[_V0_NAME], oldest[_V0_BLOBS]
    else:
        named = {_NAMES[kind].get(number): found for number, found in fields.items()}
        names, blobs = named.get("name", []), named.get("blobs", [])
    name = names[-1].text() if names else ""
    return StoredLayer(name, [_blob(name, blob) for blob in blobs])


def _blob(layer_name: str, blob: wire.Field) -> NDArray[Any]:
    fields = _by_number(blob)
    if any(fields[number] for number in _BLOB_OLD_SHAPE):
        shape = [fields[number][-1].integer() if fields[number] else 0 for number in _BLOB_OLD_SHAPE]
    else:
        shape = wire.integers([dim for block in fields[_BLOB_SHAPE] for dim in _by_number(block)[1]]).tolist()
    if fields[_BLOB_DOUBLE_DATA]:
        values = wire.floats(fields[_BLOB_DOUBLE_DATA], np.float64)
    else:
        values = wire.floats(fields[_BLOB_DATA], np.float32)
    if len(shape) > _MAX_AXES or min(shape, default=1) < 1 or math.prod(shape) != values.size:
        raise wire.WireError(
            f"a blob of layer {layer_name!r} has shape {tuple(shape[:_MAX_AXES])} but {values.size:,} values"
        )
    return values.reshape(shape)


def _decode(kind: str, fields: Iterable[wire.Field]) -> Message:
    message = Message()
    for field in fields:
        name = _NAMES[kind].get(field.number, f"field number {field.number}")
        if name != "blobs":
            for value in _values(kind, name, field):
                message.add(name, value)
    return message


def _values(kind: str, name: str, field: wire.Field) -> list[Token] | list[Message]:
    if field.kind == wire.FIXED32:
        return [Token(repr(wire.floats([field], np.float32).item()))]
    if field.kind == wire.VARINT or name == "dim":
        return [Token(str(value)) for value in wire.integers([field]).tolist()]
    if name in _STRINGS or (kind, name) in _STRINGS_WITHIN:
        return [Token(field.text(), quoted=True)]
    is_known_message = name in _NAMES and (kind, name) != ("layers", "layer")
    return [_decode(name, field.fields()) if is_known_message else Message()]
