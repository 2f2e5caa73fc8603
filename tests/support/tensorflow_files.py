"""Checkpoints and SavedModels, written without TensorFlow."""

import struct
from pathlib import Path

import cramjam
import numpy as np
from google.protobuf import text_format

from graphport.formats.tensorflow.bundle import checksum
from graphport.formats.tensorflow.messages import parse
from graphport.formats.wire import encode_varint, header
from support.tensorflow_graphs import as_tensor, const, node

_CODES = {"float32": 1, "int32": 3, "int64": 9}


def binary(kind, text):
    """The binary form of a message that is given as text."""
    return text_format.Parse(text, parse(kind, memoryview(b"")).message).SerializeToString()


def _number(field, value):
    return encode_varint(field << 3) + encode_varint(value)


def _nested(field, data):
    return header(field, len(data)) + data


def entry(array, offset=None, slices=()):
    """A tensor's line in the index. Without `offset` it is stored in `slices`: a (start, length) per axis."""
    shape = b"".join(_nested(2, _number(1, size)) for size in array.shape)
    text = _number(1, _CODES[array.dtype.name]) + _nested(2, shape)
    for extents in slices:
        text += _nested(
            7, b"".join(_nested(1, _number(1, start) + _number(2, size)) for start, size in extents)
        )
    if offset is None:
        return text
    crc = b"\x35" + struct.pack("<I", checksum(memoryview(array.tobytes())))
    return text + _number(4, offset) + _number(5, array.nbytes) + crc


def write_checkpoint(prefix, tensors, *, entries=(), compressed=False):
    """`tensors` are arrays by key. `entries` are further pairs for the index."""
    rows, data = {b"": _number(1, 1), **dict(entries)}, b""
    for key, contents in tensors.items():
        array = as_tensor(contents)
        rows[key if isinstance(key, bytes) else key.encode()] = entry(array, len(data))
        data += array.tobytes()

    def block(pairs):
        body = b"".join(b"\0" + encode_varint(len(k)) + encode_varint(len(v)) + k + v for k, v in pairs)
        body += struct.pack("<II", 0, 1)
        body = bytes(cramjam.snappy.compress_raw(body)) + b"\1" if compressed else body + b"\0"
        return body + struct.pack("<I", checksum(memoryview(body)))

    first = block(sorted(rows.items()))
    index = block([(b"\xff", b"\0" + encode_varint(len(first) - 5))])
    footer = (b"\0\0" + encode_varint(len(first)) + encode_varint(len(index) - 5)).ljust(40, b"\0")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{prefix}.index").write_bytes(first + index + footer + struct.pack("<Q", 0xDB4775248B80FB57))
    Path(f"{prefix}.data-00000-of-00001").write_bytes(data)
    return prefix


def saver(keys, parts=None, assign="AssignVariableOp"):
    """The text of a restore op, `save/restore_all`. `keys` has the checkpoint's key by variable."""
    text = const("save/file", "model") + const("save/names", list(keys.values()))
    text += const("save/parts", np.array(parts or [""] * len(keys), object))
    text += node("save/RestoreV2", "RestoreV2", "save/file", "save/names", "save/parts")
    for port, name in enumerate(keys):
        text += node(f"save/Identity_{port}", "Identity", f"save/RestoreV2:{port}")
        text += node(f"save/Assign_{port}", assign, name, f"save/Identity_{port}")
    return text + node("save/restore_all", "NoOp", *(f"^save/Assign_{port}" for port in range(len(keys))))


def meta_graph(graph, signatures=(), tags=("serve",)):
    """The text of a MetaGraphDef. A signature is a key, then inputs and outputs as tensor names by key."""

    def tensor_infos(kind, tensors):
        return " ".join(
            f'{kind} {{ key: "{key}" value {{ name: "{name}" }} }}' for key, name in tensors.items()
        )

    text = "meta_info_def { " + " ".join(f'tags: "{tag}"' for tag in tags) + " }"
    text += f' graph_def {{ {graph} }} saver_def {{ restore_op_name: "save/restore_all" }}'
    for key, inputs, outputs in signatures:
        infos = f"{tensor_infos('inputs', inputs)} {tensor_infos('outputs', outputs)}"
        text += f' signature_def {{ key: "{key}" value {{ {infos} }} }}'
    return text


def write_saved_model(folder, meta_graphs, tensors):
    write_checkpoint(folder / "variables" / "variables", tensors)
    text = " ".join(f"meta_graphs {{ {each} }}" for each in meta_graphs)
    (folder / "saved_model.pb").write_bytes(binary("SavedModel", text))
    return folder
