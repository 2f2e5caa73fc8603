"""Moving a result into place, under the rule of Windows that a mapped file can be neither moved nor replaced."""

import gc
import mmap
import os
import weakref
from pathlib import Path

import onnx
import pytest

import graphport
from support import assert_same, parse

NET = """g (float[1,64] x, float[64,64] W, float[64] S) => (float[1,64] y) {
    m = MatMul(x, W)
    s = Mul(m, S)
    y = Relu(s)
}"""


@pytest.fixture(autouse=True)
def like_windows(monkeypatch):
    alive, replace = weakref.WeakSet(), Path.replace

    class Mapping(mmap.mmap):
        def __init__(self, descriptor, *_, **__):
            self.file = os.fstat(descriptor)
            alive.add(self)

    def strict_replace(file, target):
        involved = [path.stat() for path in (file, target) if path.exists()]
        if any(os.path.samestat(mapping.file, stat) for mapping in alive for stat in involved):
            raise PermissionError(13, "Access is denied")
        return replace(file, target)

    monkeypatch.setattr(mmap, "mmap", Mapping)
    monkeypatch.setattr(Path, "replace", strict_replace)
    gc.disable()  # so that no collection helps by chance
    yield
    gc.enable()


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_model_is_converted_in_place(tmp_path, suffix):
    path = tmp_path / f"net{suffix}"
    graphport.save(parse(NET), path)
    report = graphport.convert(path, path, report=tmp_path / "page.html").report
    assert report.verification.status == "verified"
    assert graphport.compare(parse(NET), path).status == "verified"


def test_a_model_is_saved_in_place(tmp_path):
    onnx.save(parse(NET), path := tmp_path / "net.onnx")
    graphport.save(path, path)
    assert_same(parse(NET), path)
