"""Write, read and run small Caffe nets. The field numbers here are stated apart from the reader's tables."""

import numpy as np
import onnx

from graphport.api.options import Options
from graphport.formats.wire import FIXED32, encode_varint, header
from graphport.readers.caffe import read
from support.models import run, to_proto


def field(number, value):
    """One encoded field, of the wire type that fits the Python value."""
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    if isinstance(value, float):
        return encode_varint(number << 3 | FIXED32) + np.float32(value).tobytes()
    payload = value.encode() if isinstance(value, str) else value
    return header(number, len(payload)) + payload


def shape(sizes):
    return field(1, b"".join(map(encode_varint, sizes)))


def blob(array, old_shape=False):
    array = np.asarray(array)
    data = field(8, array.tobytes()) if array.dtype == np.float64 else field(5, array.astype("<f4").tobytes())
    if not old_shape:
        return field(7, shape(array.shape)) + data
    sizes = (1,) * (4 - array.ndim) + array.shape
    return b"".join(field(number, size) for number, size in enumerate(sizes, 1)) + data


def saved_layer(name, type="", bottoms=(), tops=(), blobs=(), rest=b""):
    wiring = [*(field(3, bottom) for bottom in bottoms), *(field(4, top) for top in tops)]
    return field(
        100, b"".join([field(1, name), field(2, type), *wiring, *(field(7, blob(b)) for b in blobs), rest])
    )


def input_layer(name, sizes):
    return f"layer {{ name: '{name}' type: 'Input' top: '{name}' input_param {{ shape {{ dim: {list(sizes)} }} }} }}\n"


def text_layer(type, bottoms, tops, rest="", name=None):
    """A layer as one line of text. `bottoms` and `tops` are names with spaces between them."""
    bottoms, tops = bottoms.split(), tops.split()
    return f"layer {{ name: '{name or tops[0]}' type: '{type}' bottom: {bottoms} top: {tops} {rest} }}\n"


def write_net(folder, text, weights=None):
    """Save `net.prototxt` and, if there are `weights` (blobs by layer name), `net.caffemodel`."""
    if weights is not None:
        layers = (saved_layer(name, blobs=blobs) for name, blobs in weights.items())
        (folder / "net.caffemodel").write_bytes(b"".join(layers))
    path = folder / "net.prototxt"
    path.write_text(text, encoding="utf-8")
    return path


def read_net(folder, text, weights=None, **options):
    """The model that the reader makes of this net. Keywords are those of `Options`."""
    return read(write_net(folder, text, weights), Options(**options))


def outputs_of(model, **feed):
    """What a model computes, once it has passed the checker."""
    proto = to_proto(model)
    onnx.checker.check_model(proto)
    return run(proto, {name: np.asarray(array, np.float32) for name, array in feed.items()})


def assert_computes(model, feed, expected):
    got = outputs_of(model, **feed)
    assert list(got) == list(expected)
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (np.float32, np.shape(array)), name
        np.testing.assert_allclose(got[name], array, rtol=1e-4, atol=1e-5, err_msg=name)
