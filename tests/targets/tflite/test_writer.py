"""The file itself: names, buffers, versions."""

import sys

import numpy as np
import pytest

from graphport.errors import InputError
from graphport.formats import tflite
from graphport.targets.tflite.writer import buffers, delegation
from support.lite import Lite

TWO_LAYERS = """
g (float[batch,7] x, float[7,7] W, float[7] B) => (float[batch,7] y) {
    a = Gemm(x, W, B)
    b = Erf(a)
    y = Gemm(b, W)
}"""


def test_signature_and_tensors_have_the_source_s_names_and_order():
    lite = Lite("""
        g (float[n,3] x, float[2] idle, float[3] W) => (float[n,3] z, float[n,3] y, float[n,3] same, float[3] c) {
            z = Neg(x)
            y = Neg(x)
            same = Identity(x)
            c = Abs(W)
        }""").checked()
    (signature,) = lite.root.signatureDefs
    for indices, listed, names in (
        (lite.main.inputs, signature.inputs, [b"x", b"idle"]),
        (lite.main.outputs, signature.outputs, [b"z", b"y", b"same", b"c"]),
    ):
        assert (
            [lite.main.tensors[index].name for index in indices] == [entry.name for entry in listed] == names
        )
    assert list(lite.main.tensors[lite.main.inputs[0]].shapeSignature) == [-1, 3]


def test_a_tensor_without_a_name_takes_its_node_s():
    lite = Lite("g (float[1,2,3,3] x, float[4,2,2,2] W) => (y) { [stem] y = Conv(x, W) }")
    assert all(
        lite.main.tensors[op.outputs[0]].name.startswith((b"stem", b"y")) for op in lite.main.operators
    )


def test_buffers_are_aligned_and_shared():
    lite = Lite(TWO_LAYERS).checked()
    contents = [buffer.data for buffer in lite.root.buffers[1:]]
    start = np.frombuffer(lite.content, np.uint8).ctypes.data
    assert all((data.ctypes.data - start) % 16 == 0 for data in contents)
    assert sum(data.size == 7 * 7 * 4 for data in contents) == 1


def test_buffers_past_the_reach_of_a_flatbuffer_name_their_place(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_FLATBUFFER_BYTES", 0)
    lite = Lite(TWO_LAYERS).checked()
    assert all(buffer.data is None and buffer.offset % 16 == 0 for buffer in lite.root.buffers[1:])


def test_same_model_same_bytes():
    assert Lite(TWO_LAYERS).content == Lite(TWO_LAYERS).content


@pytest.mark.parametrize(
    ("inputs", "node", "builtin", "version"),
    [
        ("float[1,4,5,5] x, float[2,4,3,3] W", "Conv(x, W)", "CONV_2D", 1),
        ("float[1,4,5,5] x, float[2,2,3,3] W", "Conv <group=2> (x, W)", "CONV_2D", 6),
        (
            "float[1,4,5,5] x, float[4,1,3,3] W",
            "Conv <group=4, dilations=[2,2]> (x, W)",
            "DEPTHWISE_CONV_2D",
            2,
        ),
        ("float[2,3] x, float[3,4] W, float[4] B", "Gemm(x, W, B)", "FULLY_CONNECTED", 1),
        ("float[2,3] x, float[3,4] W", "MatMul(x, W)", "FULLY_CONNECTED", 6),
        ("int64[2] x", "Add(x, x)", "ADD", 4),
        ("float[2,3,4,5,6] x", "Transpose(x)", "TRANSPOSE", 4),
    ],
)
def test_versions(inputs, node, builtin, version):
    lite = Lite(f"g ({inputs}) => (y) {{ y = {node} }}")
    (operator,) = (operator for operator in lite.main.operators if lite.name_of(operator) == builtin)
    assert lite.root.operatorCodes[operator.opcodeIndex].version == version


def test_delegation_counts_what_xnnpack_leaves(tmp_path):
    text = "g (float[4] x) => (y) { a = Tanh(x)  b = Sign(a)  c = Add(a, b)  y = Abs(c) }"
    (path := tmp_path / "model.tflite").write_bytes(Lite(text).content)
    assert delegation(path) == "XNNPACK takes 3 of 4 operators, in 2 parts; left are 1 SIGN."


def test_xnnpack_takes_layers_with_float16_weights(tmp_path):
    text = "g (float[1,8,4,4] x, float[9,8,1,1] W, float[9] B) => (y) { y = Conv(x, W, B) }"
    (path := tmp_path / "model.tflite").write_bytes(Lite(text, float16_weights=True).content)
    assert delegation(path) == "XNNPACK takes 4 of 4 operators."


def test_missing_litert_gets_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.schema_py_generated", None)
    with pytest.raises(InputError, match="pip install ai-edge-litert"):
        tflite.schema()
