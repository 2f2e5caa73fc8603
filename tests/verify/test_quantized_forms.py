"""Each quantized form verifies after conversion, and a scale that is 2% too large does not."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import graphport
from graphport.errors import VerificationError
from graphport.formats import tflite
from graphport.targets.tflite.lowering import dynamic_range
from graphport.verify import Subject, verify
from graphport.verify.tflite_edits import blocks_of, packed, scales_of
from support import parse, run
from support.lite import Lite
from support.microsoft import CASES, Case, scale, x

DYNAMIC = """g (float[1,3,8,8] x, float[8,3,3,3] W, float[8] B, float[6,16] F) => (float[1,8,6,16] y) {
    a = Conv(x, W, B) b = Relu(a) y = MatMul(b, F) }"""
BLOCKS = """g (float[n,64] x, float[64,16] W, float[2,16] S) => (float[n,16] y) {
    step = Constant<value_float=0.3>() c = QuantizeLinear<output_dtype=22>(W, step)
    w = DequantizeLinear<axis=0, block_size=32>(c, S) y = MatMul(x, w) }"""
INT16 = """g (float[20,16] x, float[16,8] W) => (float[20,8] y)
    <float s = {0.0002}, float t = {0.001}, float u = {0.03}, int16 z = {0}, int8 o = {0}> {
    q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) c = QuantizeLinear(W, u, o) w = DequantizeLinear(c, u, o)
    m = MatMul(a, w) r = QuantizeLinear(m, t, z) y = DequantizeLinear(r, t, z) }"""
NORM = """g (float[20,48] x, float[48] G, float[48] B) => (float[20,48] y) <float s = {0.03}, int8 z = {3}> {
    q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) n = LayerNormalization(a, G, B)
    r = QuantizeLinear(n, s, z) y = DequantizeLinear(r, s, z) }"""


def fused(kind, **attributes):
    return next(c for c in CASES if c.kind == kind and attributes.items() <= c.attributes.items())


def saved(form, folder):
    path = folder / "source.onnx"
    if form == "dynamic":
        quantize_dynamic(parse(DYNAMIC), path)
        return path
    texts = {"blocks": BLOCKS, "int16": INT16, "norm": NORM}
    others = {"lstm": fused("DynamicQuantizeLSTM"), "matmul": fused("DynamicQuantizeMatMul")}
    case = others.get(form, fused("MatMulNBits", accuracy_level=4))
    model = parse(texts[form], 21) if form in texts else case.model
    if form not in texts:
        for output, array in zip(model.graph.output, run(model, case.feeds).values(), strict=True):
            output.CopyFrom(
                onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, array.shape)
            )
    onnx.save(model, path)
    return path


def with_wrong_scale(path, factor):
    """The largest tensor of stored integers gets larger scales."""
    model = tflite.schema().ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    stored = [
        (t, g) for g in model.subgraphs for t in g.tensors if t.buffer and (scales_of(t).size or blocks_of(t))
    ]
    tensor, graph = max(stored, key=lambda pair: np.prod(pair[0].shape))
    if blocks := blocks_of(tensor):
        buffer = model.buffers[graph.tensors[blocks.scales].buffer]
        buffer.data = (buffer.data.view(np.float16) * np.float16(factor)).view(np.uint8)
    else:
        tensor.quantization.scale = scales_of(tensor) * factor
    wrong = path.with_name("wrong.tflite")
    wrong.write_bytes(packed(model))
    return wrong


@pytest.mark.parametrize("form", ["dynamic", "matmul", "lstm", "blocks", "n bits", "int16", "norm"])
def test_the_result_verifies_and_a_wrong_scale_does_not(form, tmp_path):
    source, result = saved(form, tmp_path), tmp_path / "result.tflite"
    assert graphport.convert(source, result).report.verification.status == "verified"
    outcome = verify(Subject(source, "onnx"), Subject(with_wrong_scale(result, 1.02), "tflite"))
    assert outcome.status == "mismatch"


def test_a_kernel_that_goes_wrong_is_found(tmp_path, monkeypatch):
    """Without XNNPACK, LiteRT's x86 kernel gets the weight -128 wrong, which running it in float would hide."""
    monkeypatch.setattr(dynamic_range, "_LOWEST_CODE", -128)
    codes = np.where(np.arange(64 * 16).reshape(64, 16) % 3, 0, 200).astype(np.uint8)
    case = Case("DynamicQuantizeMatMul", (x(8, 64), codes, *scale(0.01, 128)), {})
    model = case.model
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (8, 16)))
    expected = run(model, case.feeds)["y"]
    if np.abs(Lite(model).run(case.feeds)["y"] - expected).max() < 0.1 * np.abs(expected).max():
        pytest.skip("the kernel is right on this processor")
    onnx.save(model, tmp_path / "source.onnx")
    with pytest.raises(VerificationError, match="dynamic-range kernels"):
        graphport.convert(tmp_path / "source.onnx", tmp_path / "result.tflite")


def test_a_quantizer_that_is_spelled_out_verifies_too(tmp_path):
    result = graphport.convert(saved("dynamic", tmp_path), tmp_path / "result.tflite", exact=True)
    assert result.report.verification.status == "verified"


@pytest.mark.parametrize("form", ["dynamic", "blocks", "int16"])
@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_the_result_is_read_again(form, suffix, tmp_path):
    first = tmp_path / "first.tflite"
    first.write_bytes(Lite(onnx.load(saved(form, tmp_path))).content)
    second = graphport.convert(first, tmp_path / f"second.{suffix}")
    assert second.report.verification.status == "verified"
    assert second.path.stat().st_size < first.stat().st_size + 300
