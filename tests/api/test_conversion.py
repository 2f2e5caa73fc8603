"""The Python API."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphport
from support import assert_same, op_counts, parse, run

NET = "g (float[n,4] x, float[4,3] W, float[3] B) => (float[n,3] y) { p = MatMul(x, W) s = Add(p, B) y = Relu(s) }"


def test_load_optimize_compare_save(tmp_path):
    proto = parse(NET)
    model = graphport.load(proto)
    better = graphport.optimize(model)
    assert better.report.verification.status == "verified"
    assert graphport.compare(model, better).status == "verified"
    graphport.save(better, tmp_path / "net.onnx")
    assert_same(proto, tmp_path / "net.onnx")
    assert op_counts(better.to_proto()) == {"Gemm": 1, "Relu": 1}


def test_optimize_never_changes_its_argument():
    proto = parse(NET)
    model = graphport.load(proto)
    before = model.to_proto()
    graphport.optimize(model, opset=11, verify=False)
    assert model.to_proto() == before
    assert op_counts(before) == {"MatMul": 1, "Add": 1, "Relu": 1}
    assert proto == parse(NET)


def test_load_takes_shapes_and_names():
    model = graphport.load(parse(NET), inputs={"s": ("rows", 3)}, outputs=["y"])
    assert (model.input_names, model.output_names) == (["s"], ["y"])
    assert run(model.to_proto(), {"s": -np.ones((1, 3), np.float32)})["y"].tolist() == [[0, 0, 0]]


def test_save_to_tflite_lowers_the_model(tmp_path):
    graphport.save(graphport.load(parse(NET)), tmp_path / "net.tflite")
    assert graphport.compare(parse(NET), tmp_path / "net.tflite").status == "verified"


def test_wrong_keywords_are_refused():
    with pytest.raises(TypeError, match="opsett"):
        graphport.optimize(parse(NET), opsett=13)
    with pytest.raises(graphport.InputError, match="channels-last"):
        graphport.optimize(parse(NET), io_layout="nhwc")


def test_help_loads_no_heavy_library():
    code = "import sys, graphport.cli; graphport.cli.main(['convert', '--help']); print(sorted(sys.modules))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "'click'" in loaded
    assert not any(f"'{name}'" in loaded for name in ("numpy", "onnx", "rich", "json", "difflib"))


def test_an_onnx_conversion_loads_nothing_of_the_other_formats(tmp_path):
    onnx.save(parse(NET), tmp_path / "in.onnx")
    code = (
        "import sys, graphport; graphport.convert('in.onnx', 'out.onnx', verify=False); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    parts = {part for module in done.stdout.split() for part in module.split(".")}
    assert "pipeline" in parts
    assert parts.isdisjoint(
        ["caffe", "tensorflow", "ai_edge_litert", "onnxruntime", "scipy", "rich", "verify"]
    )
