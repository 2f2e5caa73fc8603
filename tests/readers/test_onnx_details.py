"""What the ONNX reader takes from a source's declarations, and says about its names."""

import pytest

import graphport
from graphport.api.options import Options
from graphport.errors import InputError
from graphport.readers.onnx import from_proto
from support import op_counts, optimized, parse


def test_a_scan_keeps_the_declared_rank_of_an_output_that_inference_cannot_follow():
    text = """
        g (float[2,2,2] x, float[2,2] s) => (float[2,2] y) <int64 first = {0}, int64[2] parts = {1,1}> {
            y = Scan (s, x) <num_scan_inputs = 1, body = b (float[2,2] a, float[2,2] item) => (float[2,2] c) {
                list = SplitToSequence <axis = -1, keepdims = 0> (a, parts)
                part = SequenceAt (list, first)
                c = Add (part, item)
            }>
        }"""
    assert op_counts(optimized(text, 13))["Scan"] == 1  # which also runs it


def test_constants_are_not_offered_for_a_misspelled_name():
    model = parse("g (float[2] x, float[2] W) => (float[2] y) { y = Add(x, W) }")
    with pytest.raises(InputError, match=r"Known names: 'x', 'y'\.$"):
        from_proto(model, Options(inputs={"picture": None}))


@pytest.mark.parametrize(
    ("split", "keepdims"), [("int64 s = {1}", 0), ("int64 s = {1}", 1), ("int64[2] s = {1,1}", 0)]
)
def test_an_item_of_unbind_has_the_shape_that_onnx_runtime_gives_it(split, keepdims):
    rank = "3" if split == "int64 s = {1}" and not keepdims else "3,1"
    optimized(f"""g (float[3,2] x) => (float[{rank}] y) <{split}, int64 i = {{1}}> {{
        list = SplitToSequence <axis = 1, keepdims = {keepdims}> (x, s)  y = SequenceAt(list, i) }}""")


def test_a_slice_with_a_scalar_step_is_refused_by_name(tmp_path):
    text = """g (float[n] x) => (float[?] y) <int64[1] zero = {0}, int64[1] end = {4}, int64 step = {2}> {
        y = Slice(x, zero, end, zero, step) }"""
    with pytest.raises(InputError, match=r"Slice 'y'.*must be vectors"):
        graphport.convert(parse(text), tmp_path / "out.tflite")
