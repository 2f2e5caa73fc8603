"""The user's own inputs."""

import numpy as np
import pytest

from graphport.errors import InputError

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
