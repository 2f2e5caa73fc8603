"""The user's own inputs."""

import numpy as np
import pytest

import graphport
from graphport.errors import InputError
from graphport.verify import verify

SIGNATURE = "(float[N,2] x, int32[1] k) => (float[N,2] y)"
X, K = np.array([[1.0, 2.0]]), np.array([3])


@pytest.fixture
def check_with(check, tmp_path):
    def check_with(*unnamed, **named):
        np.savez(tmp_path / "data.npz", *unnamed, **named)
        return check(SIGNATURE, "y = Relu(x)", "y = Abs(x)", data=tmp_path / "data.npz")

    return check_with


def test_the_data_replaces_generated_inputs(check_with):
    assert (check_with(x=X, k=K).status, check_with(x=-X, k=K).status) == ("verified", "mismatch")


def test_arrays_may_be_unnamed_or_prefixed(check_with):
    assert check_with(X, K).runs == 1
    assert check_with(**{"in:x:0": X, "in:k": K, "out:y": X}).runs == 1


def test_a_leading_axis_holds_several_runs(check_with):
    assert "row 2" in check_with(x=np.stack([X, X, -X]), k=np.stack([K] * 3)).reason


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "no array for the input 'k'"),
        ({"xx": X, "k": K}, "Did you mean 'x'"),
        ({"x": X.T, "k": K}, r"shape \[2, 1\], but the model takes \[N, 2\]"),
        ({"x": X, "k": K / 2}, "do not fit"),
        ({"x": X, "k": K << 40}, "do not fit"),
        ({"x": np.array([["a", "b"]]), "k": K}, "do not fit"),
        ({"x": np.array([{}]), "k": K}, "plain arrays"),
    ],
)
def test_unfit_data_is_refused(check_with, arrays, message):
    with pytest.raises(InputError, match=message):
        check_with(**arrays)


@pytest.mark.parametrize("content", [None, b"", b"1,2\n", b"PK\x03\x04cut"])
def test_a_missing_or_foreign_file_is_refused(check, tmp_path, content):
    if content is not None:
        (tmp_path / "data.npz").write_bytes(content)
    with pytest.raises(InputError, match=r"data\.npz"):
        check(SIGNATURE, "y = Relu(x)", "y = Relu(x)", data=tmp_path / "data.npz")


@pytest.mark.parametrize("filler", [0, np.nan])
def test_blank_data_verifies_nothing(check, tmp_path, filler):
    np.savez(tmp_path / "data.npz", x=np.full(3, filler))
    outcome = check("(float[3] x) => (float[3] y)", "y = Cos(x)", "y = Cos(x)", data=tmp_path / "data.npz")
    assert (outcome.status, "zeros and NaNs" in outcome.reason) == ("unverified", True)


FIXED = "(float[1,2] x, float[1] gain) => (float[1,2] y)"
SAMPLES = np.array([[1.5, 2], [3, 4.5], [-5, 6.5]])


def test_samples_may_be_stacked_on_the_batch_axis(check, tmp_path):
    np.savez(tmp_path / "data.npz", **{"x": SAMPLES, "gain": [1], "out:y": np.maximum(SAMPLES, 0)})
    right, wrong = (
        check(FIXED, "y = Relu(x)", f"y = {op}(x)", data=tmp_path / "data.npz") for op in ("Relu", "Abs")
    )
    assert (right.status, right.runs) == ("verified", 3)
    assert "row 2" in wrong.reason


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_a_folder_holds_a_run_in_each_file(check, tmp_path, save):
    (tmp_path / "data").mkdir()
    for number, sample in enumerate(SAMPLES):
        save(tmp_path / "data" / f"sample{number}", sample[None])
    outcome = check("(float[1,2] x) => (float[1,2] y)", "y = Relu(x)", "y = Abs(x)", data=tmp_path / "data")
    assert "on sample2.np" in outcome.reason


def test_a_folder_may_hold_a_file_for_each_input(check, tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match="holds no"):
        check(FIXED, "y = Relu(x)", "y = Relu(x)", data=tmp_path / "data")
    np.save(tmp_path / "data" / "x", SAMPLES)
    np.save(tmp_path / "data" / "gain", [2])
    assert check(FIXED, "y = Relu(x)", "y = Relu(x)", data=tmp_path / "data").runs == 3


def test_answers_that_the_source_does_not_give_are_not_the_conversions_fault(check_with):
    outcome = check_with(**{"x": X, "k": K, "out:y": X + 0.01})
    assert (outcome.status, outcome.culprit.stage) == ("mismatch", "answers")
    with pytest.raises(InputError, match="Did you mean 'y'"):
        check_with(**{"x": X, "k": K, "out:yy": X})


def test_answers_check_the_reader_of_a_framework_that_is_not_run(tmp_path):
    source, data = tmp_path / "net.prototxt", tmp_path / "data.npz"
    source.write_text("""input: "x" input_shape { dim: 1 dim: 2 }
        layer { name: "y" type: "ReLU" bottom: "x" top: "y" relu_param { negative_slope: 0.1 } }""")

    def outcome(**arrays):
        np.savez(data, x=SAMPLES, **arrays)
        return graphport.convert(source, tmp_path / "out.onnx", data=data).report.verification

    assert not outcome().reader_checked
    checked = outcome(**{"out:y": np.where(SAMPLES < 0, SAMPLES / 10, SAMPLES)})
    assert checked.reader_checked
    assert "does not check the reader" not in checked.summary()
    with pytest.raises(graphport.VerificationError, match="the fault lies in reading the source"):
        outcome(**{"out:y": np.maximum(SAMPLES, 0)})


def test_answers_stand_in_for_a_source_that_does_not_load(write, tmp_path):
    np.savez(tmp_path / "data.npz", **{"x": SAMPLES, "gain": [1], "out:y": -SAMPLES})
    source, right, wrong = (write(f"g {FIXED} {{ y = {op}(x) }}") for op in ("Unheard", "Neg", "Abs"))
    outcome = verify(source, right, data=tmp_path / "data.npz")
    assert (outcome.status, outcome.reference) == ("verified", "the given answers")
    assert verify(source, wrong, data=tmp_path / "data.npz").status == "mismatch"
    assert "--data" not in verify(source, right).reason
