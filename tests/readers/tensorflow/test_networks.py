"""What whole networks come to: which operators are left, and plug-ins."""

import re
import runpy

import numpy as np
import pytest

from graphport.errors import InputError
from graphport.readers.tensorflow.registry import OPERATORS
from graphport.tensorflow import operator
from support import op_counts, run
from support.docs import DOCS
from support.tensorflow_graphs import TextGraph, computed, converted, floats, node, placeholder, tf, weights

SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}
VALID = {"strides": [1, 1, 1, 1], "padding": "VALID"}


def counts(folder, *results, **keywords):
    graph = TextGraph(results, symbolic=True)
    return op_counts(converted(folder, graph.text, outputs=graph.outputs, **keywords))


def test_a_channels_last_network_is_transposed_at_its_inputs_and_outputs_alone(tmp_path):
    first = tf.Relu(tf.BiasAdd(tf.Conv2D(floats(1, 8, 8, 3), weights(3, 3, 3, 4), **SAME), weights(4)))
    second = tf.Mul(weights(4), tf.DepthwiseConv2dNative(first, weights(3, 3, 4, 1), **SAME))
    gated = tf.Mul(second, tf.Sigmoid(tf.Mean(second, [1, 2], keep_dims=True)))
    pooled = tf.MaxPool(tf.ConcatV2((first, gated), -1), ksize=[1, 2, 2, 1], **VALID)
    graph = TextGraph([tf.Softmax(pooled)], symbolic=True)
    kept, changed = (
        converted(tmp_path, graph.text, io_layout=layout) for layout in ("keep", "channels-first")
    )
    kinds = [each.op_type for each in kept.graph.node]
    assert (kinds[0], kinds.count("Transpose"), kinds.count("Add")) == ("Transpose", 2, 0)
    assert "Transpose" not in op_counts(changed)
    (got,) = run(changed, {name: x.transpose(0, 3, 1, 2) for name, x in graph.feeds.items()}).values()
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1), *run(kept, graph.feeds).values(), atol=1e-6)


def test_a_dilated_1d_convolution_is_one_conv(tmp_path):
    blocks = tf.ExpandDims(tf.SpaceToBatchND(floats(2, 9, 3), [2], [[2, 3]]), 1)
    conv = tf.Squeeze(tf.Conv2D(blocks, tf.ExpandDims(weights(3, 3, 4), 0), **VALID), squeeze_dims=[-3])
    y = tf.BiasAdd(tf.BatchToSpaceND(conv, [2], [[0, 1]]), weights(4))
    assert counts(tmp_path, y) == {"Conv": 1, "Transpose": 2}


def test_a_kernel_from_run_time_costs_one_transpose(tmp_path):
    kernel = tf.Reshape(floats(108), [3, 3, 3, 4])
    assert counts(tmp_path, tf.Conv2D(floats(1, 8, 8, 3), kernel, **SAME)) == {
        "Conv": 1,
        "Reshape": 1,
        "Transpose": 3,
    }


def test_a_constant_of_one_repeated_value_stays_small(tmp_path):
    tensor = "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 100000000 } } float_val: 2 }"
    text = f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}'
    assert converted(tmp_path, text).ByteSize() < 1000


@pytest.fixture
def registry():
    before = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(before)


def test_the_plugin_of_the_manual_works(registry, tmp_path):
    (code,) = re.findall(
        r"```python\n(from graphport.tensorflow.*?)```",
        (DOCS / "tensorflow.md").read_text(encoding="utf-8"),
        re.DOTALL,
    )
    (tmp_path / "plugin.py").write_text(code)
    runpy.run_path(str(tmp_path / "plugin.py"))
    text = placeholder("x", 2) + node("y", "ScaledTanh", "x", scale=3.0)
    np.testing.assert_allclose(
        computed(tmp_path, text, {"x": [0.5, -1]})["y"], 3 * np.tanh([0.5, -1]), rtol=1e-5
    )


def test_a_plugin_with_several_results_must_name_them(registry, tmp_path):
    text = placeholder("x", 1) + node("y", "Twice", "x")
    operator("Twice")(lambda node: node.inputs * 2)
    with pytest.raises(InputError, match="outputs="):
        converted(tmp_path, text)
    operator("Twice", outputs=("a", "b"))(lambda node: node.inputs * 2)
    assert computed(tmp_path, text, {"x": [4.0]}) == {"y": 4, "y:1": 4}
