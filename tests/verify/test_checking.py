"""Verification as a part of `convert`: references, planted wrong rules, and flags that change inputs and outputs."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import graphport
from graphport import readers
from graphport.api import pipeline
from graphport.cli import main
from graphport.errors import VerificationError
from graphport.ops import op
from graphport.rules import NO_MATCH, rule

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.standard_normal((3, 3, 1, 1), np.float32), "b": np.float32([0.1, 0.2, 0.3])}
NETWORK = """g (float[1,3,3,3] x, bool flag) => (float[1,3,3,3] y) {
    i = Identity(x)
    j = Identity(i)
    c = Conv(j, w, b)
    k = Identity(c)
    t = Transpose<perm=[0,1,3,2]>(k)
    y = If(flag) <
        then_branch = one () => (float[1,3,3,3] p) { p = Tanh(t) },
        else_branch = other () => (float[1,3,3,3] q) { q = Softplus(t) }>
}"""


def drop_the_bias(node):
    return op("Conv", *node.inputs[:2], **node.attributes) if node.optional(2) else NO_MATCH


def swap_the_permutation(node):
    return (
        op("Transpose", node.input(0), perm=(0, 3, 2, 1)) if node.attr("perm") == (0, 1, 3, 2) else NO_MATCH
    )


def spoil_one_branch(node):
    return op("Relu", node.input(0))


@pytest.fixture
def plant(own_rules):
    """Registers a rule for the length of a test."""
    return lambda function, root: rule(root, exact=True, ties=True)(function)


@pytest.mark.parametrize(
    ("wrong", "root", "tensor"),
    [
        (drop_the_bias, "Conv", "c"),
        (swap_the_permutation, "Transpose", "t"),
        (spoil_one_branch, "Softplus", "y"),
    ],
)
def test_a_wrong_rule_is_caught_and_named(write, plant, tmp_path, capsys, wrong, root, tensor):
    plant(wrong, root)
    out = tmp_path / "out.onnx"
    words = ["convert", str(write(NETWORK, WEIGHTS).path), "-o", str(out)]
    assert main(words) == 3
    message = " ".join(capsys.readouterr().err.split())
    assert f"{wrong.__name__} at {root}" in message
    assert f"--skip {wrong.__name__}" in message
    assert f"They first differ at tensor '{tensor}'" in message
    assert "seed 0" in message
    assert not out.exists()
    assert main([*words, "--skip", wrong.__name__, "--require-verified"]) == 0
    assert main([*words, "--no-verify"]) == 0


def test_a_model_in_memory_is_verified_too(write, plant):
    model = onnx.load(write(NETWORK, WEIGHTS).path)
    assert graphport.optimize(model).report.verification.status == "verified"
    plant(drop_the_bias, "Conv")
    with pytest.raises(VerificationError, match="drop_the_bias"):
        graphport.optimize(model)


def test_a_crash_in_the_search_for_the_rule_leaves_the_mismatch(write, plant, tmp_path, monkeypatch):
    def crash_if_cut_short(source, options, target, journal):
        if journal.limit:
            raise RuntimeError("a step stumbles")
        return transform(source, options, target, journal)

    transform = pipeline.transform
    monkeypatch.setattr(pipeline, "transform", crash_if_cut_short)
    plant(drop_the_bias, "Conv")
    with pytest.raises(VerificationError, match="They first differ at tensor 'c'"):
        graphport.convert(write(NETWORK, WEIGHTS).path, tmp_path / "out.onnx")


def test_a_fault_of_the_reader_is_told_from_one_of_a_rule(write, tmp_path, monkeypatch):
    source, misread = (write(NETWORK.replace("Tanh", name), WEIGHTS).path for name in ("Tanh", "Sigmoid"))
    reader = readers.named("onnx")
    wrong = replace(reader, read=lambda _, options: reader.read(misread, options))
    monkeypatch.setitem(readers.PLUGINS, "onnx", wrong)
    with pytest.raises(VerificationError, match="the fault lies in reading the source"):
        graphport.convert(source, tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("keywords", "obstacle"),
    [
        ({"consts": {"flag": False}}, None),
        ({"inputs": ["x=1,3,3,3"]}, None),
        ({"inputs": ["x=1,3,5,5"]}, "input 'x' was given another shape"),
        ({"inputs": ["c"]}, "'c' is not an input of its file"),
        ({"outputs": ["t"]}, "'t' is not an output of its file"),
    ],
)
def test_the_source_file_serves_unless_it_was_cut(write, tmp_path, keywords, obstacle):
    outcome = graphport.convert(
        write(NETWORK, WEIGHTS).path, tmp_path / "out.onnx", **keywords
    ).report.verification
    reference = "the literal import of the source" if obstacle else "the source in ONNX Runtime"
    assert (outcome.status, outcome.reference) == ("verified", reference)
    assert outcome.notes == ((f"this does not check the reader, since {obstacle}",) if obstacle else ())


def test_frozen_initializers_are_not_varied(write, tmp_path):
    source = write("g (float[3] x, float[3] b) => (float[3] y) { n = Neg(b) y = Mul(x, n) }", WEIGHTS).path
    for freeze in (False, True):
        graphport.convert(source, tmp_path / "out.onnx", freeze_initializers=freeze, require_verified=True)


def test_what_cannot_be_verified_is_written_with_a_warning(write, tmp_path, capsys):
    source = write("g (float[1001] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }").path
    out, data = tmp_path / "out.onnx", tmp_path / "data.npz"
    words = ["convert", str(source), "-o", str(out)]
    assert main([*words, "--require-verified"]) == 3
    assert not out.exists()
    capsys.readouterr()
    assert main([*words, "-q"]) == 0
    assert out.exists()
    assert "Warning: Could not verify, because" in capsys.readouterr().err
    np.savez(data, x=np.arange(1001.0), s=[7, 143])
    assert main([*words, "--require-verified", "--data", str(data)]) == 0
