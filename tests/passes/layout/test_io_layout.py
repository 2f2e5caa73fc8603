"""--io-layout, --state-layout, and the reasons for the Transposes that are left."""

import numpy as np
import pytest

from graphport import rewrite
from graphport.api.options import Options
from graphport.api.pipeline import account, transform
from graphport.passes.layout import change_state_layout
from graphport.passes.stages import SIMPLIFY
from graphport.readers.onnx import from_proto
from graphport.rewrite import Editor, Journal
from support import feeds_for, op_counts, parse, run, to_proto


def converted(text, **options):
    chosen = Options(**options)
    return transform(from_proto(parse(text), chosen), chosen)


def assert_same_but_permuted(before, result):
    def permuted(arrays):
        return {name: a.transpose(result.permuted_io.get(name, range(a.ndim))) for name, a in arrays.items()}

    feeds = feeds_for(before)
    got = run(to_proto(result), permuted(feeds))
    for name, expected in permuted(run(before, feeds)).items():
        np.testing.assert_allclose(got[name], expected, atol=1e-4, strict=True)


def channels_last(channels):
    return f"""g (float[n,h,w,{channels}] x, float[{channels}] S, float[4,{channels},1,1] W)
        => (float[n,h,w,4] image, float[n,?,4] boxes, float[n,4] scores)
        <int64[3] shape = {{0,-1,4}}, int64[2] axes = {{1,2}}> {{
        a = Sub(x, S)
        b = Transpose <perm = [0,3,1,2]> (a)
        c = Conv(b, W)
        d = Transpose <perm = [0,2,3,1]> (c)
        image = Softmax(d)
        scores = ReduceMean <keepdims = 0, axes = [1,2]> (d)
        boxes = Reshape(d, shape)
    }}"""


@pytest.mark.parametrize("channels", [1, 3])
def test_images_change_and_other_tensors_stay(channels):
    result = converted(channels_last(channels), io_layout="channels-first")
    assert result.permuted_io == {"x": (0, 3, 1, 2), "image": (0, 3, 1, 2)}
    assert op_counts(to_proto(result))["Transpose"] == 1  # for the boxes
    assert_same_but_permuted(parse(channels_last(channels)), result)


def test_images_that_are_in_the_layout_already_stay():
    assert converted(channels_last(3), io_layout="channels-last").permuted_io == {}


def test_a_sequence_is_an_image_but_a_kernel_and_a_spectrogram_are_not():
    text = """g (float[2,3,9] x, float[4,3,2] kernel, float[2,5,6] spectrum, float[4,1,2,2] W)
        => (float[2,4,8] y, float[2,4,4,5] z) <int64[1] axis = {1}> {
        y = Conv(x, kernel)
        a = Unsqueeze(spectrum, axis)
        z = Conv(a, W)
    }"""
    result = converted(text, io_layout="channels-last")
    assert result.permuted_io == {"x": (0, 2, 1), "y": (0, 2, 1), "z": (0, 2, 3, 1)}
    assert_same_but_permuted(parse(text), result)


def test_a_picture_behind_reshapes_lies_as_the_other_images_do():
    text = """g (float[1,3,4,4] x, float[8,3,1,1] W) => (float[1,2,8,8] y) <int64[4] shape = {1,2,8,8}> {
        a = Conv(x, W)
        y = Reshape(a, shape)
    }"""
    assert set(converted(text, io_layout="channels-last").permuted_io) == {"x", "y"}


def test_an_input_that_nothing_explains_stays_with_a_warning():
    result = converted(
        "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu(x) }", io_layout="channels-last"
    )
    assert result.permuted_io == {}
    assert "'x'" in result.warnings[0]


def test_a_variable_and_its_slot_take_the_layout_of_the_convolution():
    before = parse("""g (float[1,3,5,5] x, float[2,2,3,4] kernel, float[2,2,3,4] slot)
        => (float[1,4,4,4] y, float[2,2,3,4] next_kernel, float[2,2,3,4] next_slot) {
        w = Transpose <perm = [3,2,0,1]> (kernel)
        y = Conv(x, w)
        next_slot = Add(slot, kernel)
        next_kernel = Sub(kernel, next_slot)
    }""")
    model = from_proto(before, Options())
    model.state = {"kernel": "next_kernel", "slot": "next_slot"}
    stored = model.defaults["slot"] = feeds_for(before)["slot"]
    editor = Editor(model, Options(), Journal())
    change_state_layout(editor)
    rewrite.run(editor, SIMPLIFY)
    assert "Transpose" not in op_counts(to_proto(editor.model))
    np.testing.assert_array_equal(editor.model.defaults["slot"], stored.transpose(3, 2, 0, 1))
    assert_same_but_permuted(before, editor.model)


def reasons_for(text, target="onnx"):
    journal = Journal()
    result = transform(from_proto(parse(text), Options()), Options(), target, journal)
    return account(result, journal)["transposes"]


def test_each_transpose_names_what_it_stands_between():
    reasons = reasons_for("""g (float[1,5,5,3] x, float[4,3,2,2] W, float[4] S) => (float[1,4,4,4] y) {
        a = Relu(x)
        entering = Transpose <perm = [0,3,1,2]> (a)
        b = Tanh(entering)
        conv = Conv(b, W)
        leaving = Transpose <perm = [0,2,3,1]> (conv)
        c = Relu(leaving)
        y = LayerNormalization(c, S)
    }""")
    assert reasons == [
        "Transpose 'entering' stands between input 'x' and Conv 'conv'",
        "Transpose 'leaving' stands between Conv 'conv' and LayerNormalization 'y'",
    ]


def test_a_reason_looks_through_reshapes():
    (reason,) = reasons_for("""g (float[1,3,4,4] x, float[8,3,1,1] W) => (float[1,2,8,8] y)
        <int64[6] six = {1,2,2,2,4,4}, int64[4] four = {1,2,8,8}> {
        conv = Conv(x, W)
        a = Reshape(conv, six)
        b = Transpose <perm = [0,4,1,2,5,3]> (a)
        y = Reshape(b, four)
    }""")
    assert "between Conv 'conv' (through a Reshape that mixes the axes) and output 'y'" in reason


def test_a_tflite_result_explains_its_transposes_too():
    text = """g (float[1,3,5,5] x, float[4,3,2,2] W) => (float[1,4,4,4] y) {
        a = Tanh(x)
        conv = Conv(a, W)
        y = Tanh(conv)
    }"""
    entering, leaving = reasons_for(text, "tflite")
    assert entering.startswith("TRANSPOSE '")
    assert "between input 'x' and CONV_2D" in entering
    assert leaving.endswith("and output 'y'")
