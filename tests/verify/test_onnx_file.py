"""Large weights stay on disk, also in a model that is changed for a closer look."""

import numpy as np
import onnx
import pytest

from graphport.verify import Subject, verify
from graphport.verify.onnx_file import OnnxFile

WEIGHTS = {"w": np.random.default_rng(0).standard_normal((300, 300), np.float32)}
TEXT = "g (float[1,300] x) => (float[1,300] y) {{ m = MatMul(x, w) r = {}(m) y = Neg(r) }}"


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_referred_to_and_still_run(write, external):
    source, result = write(TEXT.format("Relu"), WEIGHTS), write(TEXT.format("Abs"), WEIGHTS)
    if external:
        onnx.save(onnx.load(source.path), source.path, save_as_external_data=True, location="weights")
    file = OnnxFile(source.path)
    assert file.model.ByteSize() < 1000
    assert np.array_equal(file.default("w"), WEIGHTS["w"])
    assert verify(source, result).parting.tensor == "r"


@pytest.mark.parametrize(
    ("external", "linked"), [(False, ["model"]), (True, ["model"]), (True, ["model", "weights"])]
)
def test_a_model_behind_a_link_is_looked_into(write, tmp_path, external, linked):
    """As in the Hugging Face cache, where each file is a link into another folder."""
    source, result = write(TEXT.format("Relu"), WEIGHTS), write(TEXT.format("Abs"), WEIGHTS)
    snapshot, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    snapshot.mkdir()
    blobs.mkdir()
    onnx.save(onnx.load(source.path), snapshot / "model", save_as_external_data=external, location="weights")
    for name in linked:
        (snapshot / name).symlink_to((snapshot / name).rename(blobs / f"0a1b{name}"))
    assert verify(Subject(snapshot / "model", "onnx"), result).parting.tensor == "r"
