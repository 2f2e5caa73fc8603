"""`graphport convert A B C --out-dir DIR`"""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import onnx
import pytest

from graphport.api.batch import convert_all
from graphport.api.options import Options
from support import assert_same, parse

MODELS = {
    "a/model.onnx": "g (float[2] x) => (float[2] y) { i = Identity(x) y = Relu(i) }",
    "b/model.onnx": "g (float[2] x) => (float[2] y) { y = Neg(x) }",
    "third.onnx": "g (float[2] x) => (float[2] y) { y = Tanh(x) }",
}
SOURCES = " ".join(MODELS)


@pytest.fixture(autouse=True)
def zoo(command):
    for name, text in MODELS.items():
        Path(name).parent.mkdir(exist_ok=True)
        onnx.save(parse(text), name)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_bad_model_does_not_stop_the_rest(command, jobs):
    Path("bad.onnx").write_text("not a model")
    done = command(f"convert bad.onnx {SOURCES} --out-dir out --to onnx --jobs {jobs}")
    assert done.status == 2
    assert "bad.onnx is not an ONNX model" in done.err
    assert [line.split()[0] for line in done.out.splitlines() if "verified" in line] == [
        str(Path(n)) for n in MODELS
    ]
    for name, text in zip(("a-model", "b-model", "third"), MODELS.values(), strict=True):
        assert_same(parse(text), f"out/{name}.onnx")


def test_a_worker_that_dies_does_not_stop_the_rest(command, own_rules):
    Path("deadly.py").write_text(
        "import os\nfrom graphport.rules import rule\n@rule('Neg', exact=True)\ndef die(node):\n    os._exit(9)\n"
    )
    done = command(f"convert {SOURCES} --out-dir out --jobs 2 --plugin deadly.py --no-verify --json")
    assert done.status == 1
    assert [model["status"] for model in json.loads(done.out)["models"]] == ["done", "crashed", "done"]


def test_workers_that_are_spawned_load_the_plugins(command, own_rules, monkeypatch):
    """Windows and macOS do not fork, so a worker inherits no rule."""
    spawning = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))
    monkeypatch.setattr("graphport.api.batch.ProcessPoolExecutor", spawning)
    Path("mine.py").write_text(
        "from graphport.rules import rule\n@rule('Neg', exact=True)\ndef drop(node):\n    return node.input(0)\n"
    )
    done = command("convert b/model.onnx --out-dir out --jobs 2 --plugin mine.py --no-verify --json")
    assert "drop" in json.loads(done.out)["models"][0]["rewrites"]


def test_an_interrupted_run_does_not_work_off_its_queue():
    outputs = [Path(f"{number}.onnx") for number in range(200)]
    attempts = convert_all([Path("third.onnx")] * 200, outputs, Options(verify=False), 2, prepare=int)
    assert next(attempts).status == "done"
    attempts.close()
    assert not outputs[-1].exists()


def test_to_tflite(command):
    assert command("convert third.onnx --out-dir out --to tflite").status == 0
    assert command("compare third.onnx out/third.tflite").status == 0


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (f"{SOURCES} -o out.onnx", "--out-dir"),
        ("third.onnx --out-dir .", "overwrite"),
        ("third.onnx third.onnx --out-dir out", "2 sources"),
    ],
)
def test_nothing_is_overwritten_by_accident(command, words, named):
    done = command(f"convert {words}")
    assert done.status == 2
    assert named in done.err
