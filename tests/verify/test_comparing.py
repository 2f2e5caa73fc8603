"""`graphport compare`"""

import json
from pathlib import Path

import numpy as np
import pytest

import graphport
from graphport.cli import main

DIFFERING = Path(__file__).parents[3] / "shared" / "topics" / "differ"
WEIGHTS = {"w": np.random.default_rng(0).standard_normal((4, 3, 1, 1), np.float32)}
SOURCE = """g (float[N,3,H,W] x) => (float[N,4,H,W] y, float[N,4,1,1] mean) {
    c = Conv(x, w) r = Relu(c) y = Tanh(r) mean = GlobalAveragePool(y) }"""
# As another tool might write it: other names, fixed sizes, channels last, the outputs swapped.
FOREIGN = """g (float[1,5,6,3] input) => (float[1,4,1,1] o0, float[1,5,6,4] o1) {
    t0 = Transpose<perm=[0,3,1,2]>(input) t1 = Conv(t0, w) t2 = Relu(t1) t3 = Tanh(t2)
    o1 = Transpose<perm=[0,2,3,1]>(t3) o0 = GlobalAveragePool(t3) }"""


def test_inputs_and_outputs_are_paired_across_names_orders_and_layouts(write):
    outcome = graphport.compare(write(SOURCE, WEIGHTS).path, write(FOREIGN, WEIGHTS).path)
    assert outcome.status == "verified"
    assert "input 'input' was taken for 'x'" in outcome.notes
    assert "output 'o1' was taken to be channels-last" in outcome.notes


def test_the_command_exits_3_and_names_the_first_tensor_that_differs(write, capsys):
    first, second = (
        str(write(text, WEIGHTS).path) for text in (SOURCE, FOREIGN.replace("Relu", "LeakyRelu"))
    )
    assert main(["compare", first, first]) == 0
    capsys.readouterr()
    assert main(["compare", first, second]) == 3
    assert "They first differ at tensor 't2'" in " ".join(capsys.readouterr().out.split())
    assert main(["compare", first, second, "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["parting"]["counterpart"] == "r"


def test_the_flags_for_reading_choose_a_part_of_the_first_model(write, tmp_path):
    source, out, cut = str(write(SOURCE, WEIGHTS).path), str(tmp_path / "out.onnx"), ["--output", "r"]
    assert main(["convert", source, "-o", out, *cut]) == 0
    assert main(["compare", source, out, *cut]) == 0


def test_models_in_memory_are_compared(write):
    model = graphport.load(write(SOURCE, WEIGHTS).path)
    assert graphport.compare(model, graphport.optimize(model, verify=False)).status == "verified"


def test_models_with_other_inputs_are_refused(write):
    one = write("g (float[2] x) => (float[2] y) { y = Neg(x) }").path
    two = write("g (float[2] x, float[2] z) => (float[2] y) { y = Sub(z, x) }").path
    with pytest.raises(graphport.InputError, match="only one has the input 'z'"):
        graphport.compare(one, two)


def test_a_comparison_that_cannot_be_made_is_no_success(write):
    path = str(write("g (float[1001] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }").path)
    assert main(["compare", path, path]) == 3


@pytest.mark.parametrize("folder", sorted(DIFFERING.glob("*/")), ids=lambda folder: folder.name)
def test_the_shared_pairs_differ_in_either_order(folder):
    first, second = (str(next(folder.glob(f"{name}.*"))) for name in ("first", "second"))
    assert graphport.compare(first, second).status == "mismatch"
    assert main(["compare", second, first]) == 3
    assert main(["compare", first, first]) == 0
