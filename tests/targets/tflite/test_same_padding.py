"""With a stride far above the window, SAME padding is negative. ONNX Runtime then crops, and the reference does not."""

import numpy as np
import onnx
import pytest

import graphport
from graphport.errors import InputError
from support import feeds_for, parse, run
from support.lite import Lite


def sliding(kind, padding, stride, size):
    operands = "x, W" if kind == "Conv" else "x"
    return parse(
        f"""g (float[1,2,{size},{size}] x, float[2,2,2,2] W) => (float[1,2,?,?] y) {{
        y = {kind} <kernel_shape=[2,2], strides=[{stride},{stride}], {padding}> ({operands}) }}""",
        21,
    )


@pytest.mark.parametrize("total", [-1, -2, -3, -4])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("kind", ["Conv", "AveragePool", "LpPool"])
def test_refused_exactly_where_onnx_runtime_crops(kind, mode, total):
    stride = 2 - total
    model = sliding(kind, f'auto_pad="{mode}"', stride, 2 * stride)
    feeds = feeds_for(model, 0)
    uncropped = run(sliding(kind, "pads=[0,0,0,0]", stride, 2 * stride), feeds)["y"]
    if np.allclose(run(model, feeds)["y"], uncropped, atol=1e-5):
        Lite(model).checked(feeds)
    else:
        with pytest.raises(InputError, match="give it `pads`"):
            Lite(model)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("kind", ["Conv", "AveragePool", "MaxPool"])
def test_refused_if_a_symbolic_size_may_be_cropped(kind, mode):
    with pytest.raises(InputError, match="give it `pads`"):
        Lite(sliding(kind, f'auto_pad="{mode}"', 6, "n"))


def test_a_size_that_is_not_cropped_converts():
    Lite(sliding("Conv", 'auto_pad="SAME_UPPER"', 6, 8)).checked()


def test_an_onnx_result_keeps_auto_pad(tmp_path):
    model = parse("""g (float[1,2,10,10] x, float[2,2,2,2] W) => (float[1,2,2,2] y) <int64[8] p = {0,0,1,1,0,0,1,1}> {
        t = Pad(x, p)
        y = Conv <strides=[6,6], auto_pad="SAME_UPPER"> (t, W) }""")
    graphport.convert(model, tmp_path / "net.onnx", verify=False)
    feeds = feeds_for(model, 0)
    np.testing.assert_allclose(
        run(onnx.load(tmp_path / "net.onnx"), feeds)["y"], run(model, feeds)["y"], atol=1e-5
    )
