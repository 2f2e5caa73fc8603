"""A model from another format loads in ONNX Runtime, whatever types it computes in."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import UnsupportedError
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from support import feeds_for, op_counts, run
from support.lite_examples import from_shorthand
from support.models import to_proto


def converted(source, *, foreign=True, journal=None):
    read = from_proto(source, Options())
    if foreign:
        read.header, read.opsets = None, {}
    result = to_proto(transform(read, Options(), journal=journal))
    onnx.checker.check_model(result, full_check=True)
    return result


def assert_as_the_standard_says(text, feed=None, error=0.0):
    source, journal = from_shorthand(text, 22), Journal()
    result, feed = converted(source, journal=journal), feed or feeds_for(source)
    expected = ReferenceEvaluator(source).run(None, feed)
    for got, wanted in zip(run(result, feed).values(), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if error:
            np.testing.assert_allclose(got, wanted, rtol=0, atol=error * np.abs(wanted).max())
        else:
            np.testing.assert_array_equal(got, wanted)
    return result, journal.warnings


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("int16", "y = Max(x, #int16:[2,-7,30000])"),
        ("uint16", "y = ArgMax(x)"),
        ("int16", "y = Pad(x, #[1,1])"),
        ("uint32", "y, y1 = TopK(x, #[2])"),
        ("uint32", "y = CumSum(x, #0)"),
        ("uint64", "y = CumSum(x, #0)"),
        ("int64", "y = Relu(x)"),
        ("int8", "y = NonZero(x)"),
        ("int16", "y = Where(#bool:[1,0,1], x, #int16:5)"),
    ],
)
def test_integers_keep_every_bit(dtype, body):
    limits = np.iinfo(dtype)
    feed = {"x": np.array([limits.max, limits.min, limits.max - 1], dtype)}
    assert_as_the_standard_says(f"g ({dtype}[3] x) {{ {body} }}", feed)


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv <pads=[1,0,0,2], strides=[2,1], dilations=[1,2], group=2> (x, W, B)",
        "y = AveragePool <kernel_shape=[2,3], pads=[1,1,0,1], strides=[1,2]> (x)",
        "y = AveragePool <kernel_shape=[2,2], pads=[1,1,0,0], count_include_pad=1> (x)",
        "y = GlobalAveragePool(x)",
        "y = InstanceNormalization(x, B, B)",
        "y = Tan(x)",
        "y = Mean(x, x, x)",
        "t = Mul(x, #float64:1e-200); y = NonZero(t)",
        "y = Softplus(x)",
    ],
)
def test_float64_keeps_its_digits(body):
    text = f"g (double[n,4,5,6] x, double[4,2,2,2] W, double[4] B) {{ {body} }}"
    assert assert_as_the_standard_says(text, error=1e-12)[1] == []


def test_float64_with_no_other_form_runs_in_float32_and_says_so():
    result, warnings = assert_as_the_standard_says("g (double[5] x) { y = Atan(x) }", error=1e-6)
    assert ("Cast" in op_counts(result)) == any("Atan for float64" in warning for warning in warnings)


def test_bfloat16_runs_in_float32_between_the_casts_of_the_model():
    text = """g (float[1,2,4,4] x, float[3,2,2,2] W) { a = Cast <to=16> (x); w = Cast <to=16> (W)
        b = Conv(a, w); c = Relu(b); d = Transpose(c); y = Cast <to=1> (d) }"""
    result, _ = assert_as_the_standard_says(text, error=0.02)
    assert op_counts(result) == {"Cast": 2, "Conv": 1, "Relu": 1, "Transpose": 1}
    assert result.opset_import[0].version == 17


def test_a_type_that_nothing_holds_is_refused_by_node():
    with pytest.raises(UnsupportedError, match=r"cannot run these.*\n  Resize 'y' on int64"):
        converted(from_shorthand('g (int64[1,1,2,2] x) { y = Resize(x, "", #[1.,1,2,2]) }'))


def test_an_onnx_source_without_kernels_is_left_for_its_own_runtime():
    source = from_shorthand("g (double[1,1,3,3] x, double[1,1,2,2] W) { y = Conv(x, W) }")
    assert op_counts(converted(source, foreign=False)) == {"Conv": 1}
