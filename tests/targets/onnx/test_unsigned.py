"""Quantized layers are right in a plain session of ONNX Runtime, also on x86 without VNNI."""

import numpy as np
import onnx
import onnxruntime
import pytest

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.readers.onnx import from_proto
from support import op_counts, run
from support.lite_examples import from_shorthand
from support.models import to_proto

CODES = "q = QuantizeLinear(x, #0.1, #int8:-3)"
INPUT = f"{CODES}; a = DequantizeLinear(q, #0.1, #int8:-3)"
OUTPUT = "r = QuantizeLinear(t, #4., #int8:1); y = DequantizeLinear(r, #4., #int8:1)"
FEED = {"x": np.linspace(11, 13, 32, dtype=np.float32).reshape(1, 8, 2, 2)}


def model(body, largest=127, shape=(4, 8, 1, 1), x="float"):
    built = from_shorthand(f"g ({x}[1,8,2,2] x) {{ w = DequantizeLinear(k, #0.01); {body} }}")
    built.graph.initializer.append(onnx.numpy_helper.from_array(np.full(shape, largest, np.int8), "k"))
    return built


def converted(source, *, foreign=True, feed=FEED, **options):
    """The result, once it gave the source's answer to the bit."""
    read = from_proto(source, Options())
    read.header = None if foreign else read.header
    result = to_proto(transform(read, Options(**options)))
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_equal(run(result, feed), run(source, feed))
    return result


def signed(result):
    return [t.name for t in result.graph.initializer if t.data_type == onnx.TensorProto.INT8]


def assert_right_by_default(result, feed=FEED):
    session = onnxruntime.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(["y"], feed)[0], run(result, feed)["y"], atol=4.01)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (f"{INPUT}; t = Conv(a, w)", (4, 8, 1, 1)),
        (f"{INPUT}; t = Conv <group=2> (a, w)", (2, 4, 1, 1)),
        (f"{INPUT}; f = Reshape(a, #[1,32]); t = Gemm(f, w)", (32, 3)),
        (f"{INPUT}; b = Transpose <perm=[0,1,3,2]> (a); t = MatMul(a, b)", (1,)),
        (
            f"{CODES}; p = Pad(q, #[0,0,1,0,0,0,0,0], #int8:9); c = Concat <axis=2> (p, q);"
            "d, e = Split <axis=2> (c, #[3,2]); a = DequantizeLinear(d, #0.1, #int8:-3); t = Conv(a, w)",
            (4, 8, 1, 1),
        ),
    ],
)
def test_layers_and_the_codes_between_them_become_unsigned(body, shape):
    result = converted(model(f"{body}; {OUTPUT}", shape=shape))
    assert not signed(result)
    assert op_counts(result)["QuantizeLinear"] == 2
    assert_right_by_default(result)


@pytest.mark.parametrize(
    ("body", "largest", "shape"),
    [
        (f"{INPUT}; t = Conv(a, w)", -64, (4, 8, 1, 1)),
        (f"{INPUT}; t = Conv <group=8> (a, w)", 127, (8, 1, 2, 2)),
        ("t = Conv(x, w)", 127, (4, 8, 1, 1)),
    ],
    ids=["small weights", "depthwise", "float activations"],
)
def test_what_cannot_saturate_stays_signed(body, largest, shape):
    result = converted(model(f"{body}; {OUTPUT}", largest, shape))
    assert "k" in signed(result)
    assert_right_by_default(result)


def test_codes_that_are_read_as_numbers_or_given_out_stay_signed():
    body = f"{INPUT}; y1 = Transpose(q); t = Conv(a, w); {OUTPUT}; y2 = Cast <to=1> (r)"
    result = converted(model(body))
    assert "k" not in signed(result)
    assert op_counts(result)["QuantizeLinear"] == 2
    assert_right_by_default(result)


def test_a_signed_input_is_quantized_again_to_be_the_right_side_of_a_product():
    body = f"""b = DequantizeLinear(x, #0.1); c = Abs(b); q = QuantizeLinear(c, #0.1, #int8:0)
        a = DequantizeLinear(q, #0.1); t = MatMul(a, b); {OUTPUT}"""
    feed = {"x": np.full((1, 8, 2, 2), 120, np.int8)}
    assert_right_by_default(converted(model(body, x="int8"), feed=feed), feed)


def test_the_pass_can_be_skipped():
    source = model(f"{INPUT}; t = Conv(a, w); {OUTPUT}")
    assert "k" in signed(converted(source, skip=("prefer_unsigned_integers",)))


def test_an_onnx_source_keeps_its_types():
    assert "k" in signed(converted(model(f"{INPUT}; t = Conv(a, w); {OUTPUT}"), foreign=False))


def test_an_onnx_source_changes_them_if_a_rewrite_lets_the_runtime_fuse_a_layer():
    result = converted(model(f"{INPUT}; b = Mul(a, #1.); t = Conv(b, w); {OUTPUT}"), foreign=False)
    assert not signed(result)
    assert_right_by_default(result)
