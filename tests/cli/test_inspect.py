"""`graphport inspect` and `graphport rules`"""

import json
import runpy
from pathlib import Path

import pytest

from graphport.api.pipeline import families
from graphport.report.rules import describe
from support import assert_table_is_current

NET = """g (float[n,2,5,5] x, float[4,2,3,3] W, float[36,7] V) => (float[n,7] y) {
    c = Conv(x, W)
    f = Flatten(c)
    y = MatMul(f, V)
}"""
IMAGE_TO_LOGITS = {"inputs": ["image"], "outputs": ["logits"]}


def test_inspect_counts_parameters_and_multiply_adds(command):
    found = json.loads(command("inspect in.onnx --json --input x=2,2,5,5", NET).out)
    assert found["outputs"] == [{"name": "y", "type": "float32", "shape": [2, 7]}]
    assert found["operators"] == {"Conv": 1, "Flatten": 1, "MatMul": 1}
    assert found["parameters"] == 72 + 252
    assert found["multiply_adds"] == 2 * (36 * 18 + 252)
    assert found["blockers"] == {"onnx": "", "tflite": ""}


def test_inspect_gives_a_formula_for_symbolic_sizes(command):
    shown = command("inspect in.onnx", NET).out
    assert "float32[n,2,5,5]" in shown
    assert "Multiply-adds: 900*n" in shown


def test_inspect_says_what_blocks_a_target(command):
    found = json.loads(
        command("inspect in.onnx --json", "g (float[2] x) => (float[2] y) { y = my.Mystery(x) }").out
    )
    assert found["unknown_operators"] == ["my.Mystery"]
    assert found["blockers"]["onnx"] == ""
    assert "Mystery" in found["blockers"]["tflite"]


def test_inspect_lists_the_layers_that_cannot_be_read(command):
    Path("net.prototxt").write_text(
        'input: "x" input_shape { dim: 1 } layer { name: "a" type: "Odd" bottom: "x" top: "y" }'
    )
    done = command("inspect net.prototxt")
    assert done.status == 0
    assert "Operators in the file (1 nodes):\n  Odd  1" in done.out
    assert "Odd" in done.out.partition("To any format")[2]


@pytest.mark.parametrize(
    ("source", "own", "signatures"),
    [
        ("frozen.pb", "Conv2D", {}),
        ("saved_model_folder", None, {"serving_default": IMAGE_TO_LOGITS}),
        ("frozen.tflite", "CONV_2D", {"serving_default": IMAGE_TO_LOGITS}),
    ],
)
def test_inspect_in_other_formats(command, tmp_path, source, own, signatures):
    runpy.run_path(str(Path(__file__).parents[1] / "docs" / "tensorflow.py"))["prepare"](tmp_path)
    assert command("convert frozen.pb -o frozen.tflite --no-verify").status == 0
    found = json.loads(command(f"inspect {source} --json --input image=1,224,224,3").out)
    assert found["inputs"] == [{"name": "image", "type": "float32", "shape": [1, 224, 224, 3]}]
    assert found["signatures"] == signatures
    assert own in found["source_operators"] if own else found["source_operators"] == {}
    assert found["multiply_adds"] == 28 * 28 * 3 * 2


def test_rules_shows_each_identity_and_whether_it_is_exact(command):
    lines = [" ".join(line.split()) for line in command("rules").out.splitlines()]
    assert "cancel_negations exact Neg(Neg(x)) = x, and Not(Not(x)) = x" in lines
    listed = {entry["name"]: entry["accuracy"] for entry in json.loads(command("rules --json").out)}
    assert listed["fuse_gemm"] == "rounding"


def test_the_table_of_rules_is_current():
    lines, family = [], None
    for entry in describe(families()):
        if entry.family != "plugin" and not entry.required:
            if entry.family != family:
                lines += ["", f"## {entry.family}", "", "| Rule | Result | Identity |", "| --- | --- | --- |"]
            family, identity = entry.family, entry.identity.replace("|", r"\|").replace("*", r"\*")
            lines.append(f"| `{entry.name}` | {entry.accuracy} | {identity} |")
    assert_table_is_current("rules.md", "rules", "\n".join(lines))
