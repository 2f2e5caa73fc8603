"""The public door for layers, as docs/caffe.md describes it."""

import re

import numpy as np
import pytest

from graphport.caffe import InputError, layer, op
from graphport.cli import main
from graphport.readers.caffe.registry import LAYER_TYPES
from support import run
from support.caffe_files import assert_computes, input_layer, read_net, text_layer, write_net
from support.docs import DOCS

X = np.arange(-2, 6, dtype=np.float32).reshape(1, 2, 2, 2)
INPUT = input_layer("x", X.shape)


@pytest.fixture(autouse=True)
def built_in_layers_are_restored():
    built_in = dict(LAYER_TYPES)
    yield
    LAYER_TYPES.clear()
    LAYER_TYPES.update(built_in)


def test_the_example_in_the_docs_works_from_the_command_line(tmp_path):
    example = re.search("```python\n(.*?)```", (DOCS / "caffe.md").read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "plugin.py").write_text(example[1])
    net = write_net(
        tmp_path, INPUT + text_layer("ChannelGain", "x", "y", "gain_param { limit: 9 }"), {"y": [[2, 3]]}
    )
    words = ["convert", str(net), "-o", str(tmp_path / "net.onnx")]
    assert main(words) == 2
    assert main([*words, "--plugin", str(tmp_path / "plugin.py")]) == 0
    assert run(tmp_path / "net.onnx", {"x": X})["y"].ravel().tolist() == [-4, -2, 0, 2, 6, 9, 9, 9]


@pytest.mark.parametrize("kind", ["ReLU", "MyLoss"])
def test_a_registered_type_wins_over_the_built_in_meaning(kind, tmp_path):
    layer(kind)(lambda layer: op("Neg", layer.bottom))
    assert_computes(read_net(tmp_path, INPUT + text_layer(kind, "x", "y")), {"x": X}, {"y": -X})


def test_a_python_layer_is_registered_by_its_class(tmp_path):
    @layer("Python:Times", block="python_param")
    def times(layer):
        return op("Mul", layer.bottom, float(layer.parameters.text("param_str")))

    text = INPUT + text_layer(
        "Python", "x", "y", "python_param { module: 'absent' layer: 'Times' param_str: '3' }"
    )
    assert_computes(read_net(tmp_path, text), {"x": X}, {"y": 3 * X})


def test_a_top_must_be_float32(tmp_path):
    layer("Positive")(lambda layer: op("Greater", layer.bottom, 0))
    with pytest.raises(InputError, match=r"layer 'y'.*type bool"):
        read_net(tmp_path, INPUT + text_layer("Positive", "x", "y"))
