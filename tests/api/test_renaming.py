"""`--rename`"""

import numpy as np
import onnx
import pytest

import graphport
from graphport import InputError, VerificationError
from support import parse, run
from support.tensorflow_graphs import node, placeholder, variable

NET = """g (float[n,2,3,3] a, float[n,2,3,3] b, float[2,2,1,1] W) => (float[n,2,3,3] y, float[n,2,3,3] z) {
    t = Sub(a, b)
    y = Conv(t, W)
    z = Relu(t)
}"""
A, B = np.random.default_rng(0).normal(size=(2, 1, 2, 3, 3)).astype(np.float32)
BOTH = pytest.mark.parametrize("suffix", [".onnx", ".tflite"])


@BOTH
@pytest.mark.parametrize(
    "names",
    [{"a": "left", "z": "out:put"}, {"a": "b", "b": "a", "y": "z", "z": "y"}, {"a": "W", "z": "t"}],
    ids=["new", "swapped", "taken inside"],
)
def test_the_result_has_the_new_names_and_is_verified(names, suffix, tmp_path):
    result = graphport.convert(parse(NET), tmp_path / f"out{suffix}", rename=names, require_verified=True)
    a, b, y, z = (names.get(name, name) for name in "abyz")
    model = graphport.load(result.path)
    assert (model.input_names, model.output_names) == ([a, b], [y, z])
    np.testing.assert_array_equal(run(model.to_proto(), {a: A, b: B})[z], np.maximum(A - B, 0))


@BOTH
def test_it_goes_with_another_layout(suffix, tmp_path):
    keywords = {"rename": ["a=image", "y=scores"], "io_layout": "channels-last", "require_verified": True}
    model = graphport.load(graphport.convert(parse(NET), tmp_path / f"out{suffix}", **keywords).path)
    assert model.to_proto().graph.output[0].type.tensor_type.shape.dim[3].dim_value == 2


@BOTH
@pytest.mark.parametrize("keys", [("left", "b", "kept"), ("in:left", "in:b", "out:kept"), ("a", "b", "z")])
def test_data_may_use_the_new_names_or_the_old(keys, suffix, tmp_path):
    def convert(answer):
        np.savez(tmp_path / "data.npz", **dict(zip(keys, (A, B, answer), strict=True)))
        keywords = {"rename": {"a": "left", "z": "kept"}, "data": tmp_path / "data.npz"}
        return graphport.convert(parse(NET), tmp_path / f"out{suffix}", **keywords)

    assert convert(np.maximum(A - B, 0)).report.verification.status == "verified"
    with pytest.raises((InputError, VerificationError)):
        convert(np.maximum(B - A, 0))


def test_state_keeps_its_default_and_the_user_is_told_of_it(tmp_path):
    text = (
        placeholder("x", 2) + variable("total", [1.0, 2.0]) + node("add", "AssignAddVariableOp", "total", "x")
    )
    (source := tmp_path / "model.pbtxt").write_text(text + node("y", "ReadVariableOp", "total", "^add"))
    names = {"total": "h", "total/next": "h_out"}
    result = graphport.convert(source, tmp_path / "out.onnx", outputs="y", rename=names)
    assert any("feed back 'total/next' as 'total'" in line for line in result.report.warnings)
    assert run(onnx.load(result.path), {"x": np.float32([1, 1])})["h_out"].tolist() == [2, 3]


def test_optimize_leaves_its_argument_as_it_is():
    model = graphport.load(parse(NET))
    assert graphport.optimize(model, rename={"a": "left"}).input_names == ["left", "b"]
    assert [info.name for info in model.to_proto().graph.input] == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["t=u"], "no such input or output"),
        (["a=b"], "'a' and 'b' would both be called 'b'"),
        (["a=k", "y=k"], "'a' and 'y' would both"),
        (["a=k", "a=m"], "cannot be both"),
        (["a"], "write OLD=NEW"),
        (["a="], "write OLD=NEW"),
    ],
)
def test_names_that_cannot_be_meant_are_refused(names, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        graphport.convert(parse(NET), tmp_path / "out.onnx", rename=names)
