"""TensorFlow as the reference. These tests run only where it is installed."""

import importlib.util
import subprocess
import sys
from dataclasses import replace

import pytest

import graphport
from graphport import readers
from graphport.errors import VerificationError
from graphport.verify import Subject, verify

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 4 } } } } }
node { name: "y" op: "Tanh" input: "x" CONTROL attr { key: "T" value { type: DT_FLOAT } } }
"""
WRITE_FILE = """
node { name: "name" op: "Const" attr { key: "dtype" value { type: DT_STRING } }
       attr { key: "value" value { tensor { dtype: DT_STRING string_val: "PATH" } } } }
node { name: "write" op: "WriteFile" input: "name" input: "name" }
"""
SAVE = """
import sys, tensorflow as tf
module = tf.Module()
module.w = tf.Variable([[1.0, 2.0], [3.0, 5.0]])
module.f = tf.function(lambda x: {"y": x @ module.w}, input_signature=[tf.TensorSpec([None, 2], name="x")])
tf.saved_model.save(module, sys.argv[1], signatures=module.f)
"""


def test_a_saved_model_runs_in_a_process_of_its_own(tmp_path):
    subprocess.run([sys.executable, "-c", SAVE, tmp_path / "saved"], check=True, capture_output=True)
    outcome = graphport.convert(tmp_path / "saved", tmp_path / "out.onnx").report.verification
    assert (outcome.status, outcome.reference) == ("verified", "the source in TensorFlow")
    assert "tensorflow" not in sys.modules


def test_a_fault_of_the_reader_is_caught(tmp_path, monkeypatch):
    source, misread = tmp_path / "source.pbtxt", tmp_path / "misread.pbtxt"
    source.write_text(GRAPH.replace("CONTROL", ""))
    misread.write_text(source.read_text().replace("Tanh", "Softsign"))
    reader = readers.named("tensorflow")
    wrong = replace(reader, read=lambda _, options: reader.read(misread, options))
    monkeypatch.setitem(readers.PLUGINS, "tensorflow", wrong)
    with pytest.raises(VerificationError, match="the fault lies in reading the source"):
        graphport.convert(source, tmp_path / "out.onnx")


def test_a_graph_that_would_write_a_file_is_not_run(tmp_path, write):
    source, written = tmp_path / "source.pbtxt", tmp_path / "written"
    source.write_text(
        GRAPH.replace("CONTROL", 'input: "^write"') + WRITE_FILE.replace("PATH", written.as_posix())
    )
    twin = write("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
    outcome = verify(Subject(source, "tensorflow", twin=lambda: twin.path), twin)
    assert "its WriteFile node has effects outside the model" in outcome.reason
    assert not written.exists()
