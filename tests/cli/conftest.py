from types import SimpleNamespace

import onnx
import pytest

from graphport.cli import main
from support import parse


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, with the model of `text` in `in.onnx`."""
    monkeypatch.chdir(tmp_path)

    def call(line, text=None, opset=17):
        if text is not None:
            onnx.save(parse(text, opset), "in.onnx")
        status = main(line.split())
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return call
