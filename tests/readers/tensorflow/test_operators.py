"""Every operator against TensorFlow's recorded answers, with sizes known and unknown."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphport.errors import InputError
from graphport.readers.tensorflow.library import CALLS
from graphport.readers.tensorflow.registry import OPERATORS, STRUCTURE
from support import assert_table_is_current, run
from support.tensorflow_answers import answers, key_of
from support.tensorflow_examples import EXAMPLES, NEED_SIZES
from support.tensorflow_files import write_checkpoint
from support.tensorflow_graphs import TextGraph, converted, fed, floats, tf, weights


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("results", EXAMPLES, ids=key_of)
def test_example_matches_tensorflow(results, symbolic, tmp_path):
    graph = TextGraph(results, symbolic=symbolic)
    if symbolic and results in NEED_SIZES:
        with pytest.raises(InputError, match="--input"):
            converted(tmp_path, graph.text, outputs=graph.outputs)
        return
    checkpoint = write_checkpoint(tmp_path / "checkpoint", graph.variables) if graph.variables else None
    got = run(converted(tmp_path, graph.text, outputs=graph.outputs, weights=checkpoint), graph.feeds)
    expected = answers()[key_of(results)]
    assert list(got) == list(expected)
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind == "f":
            ordinary = np.abs(array[np.abs(array) < np.finfo(array.dtype).max])
            np.testing.assert_allclose(got[name], array, 0, 2e-5 * ordinary.max(initial=0), err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], array, err_msg=name)


def results_of(folder, *results):
    graph = TextGraph(results, symbolic=True)
    return list(run(converted(folder, graph.text, outputs=graph.outputs), graph.feeds).values()), graph


@pytest.mark.parametrize("start", [-2, -4, -5, -9, 7])
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_backward_slice_of_an_unknown_size_clamps_as_python_does(start, is_fed, tmp_path):
    x = floats(4, 2)
    part = tf.StridedSlice(x, fed([start]) if is_fed else [start], [0], [-1], end_mask=1)
    (whole, got), _ = results_of(tmp_path, tf.Identity(x), part)
    np.testing.assert_array_equal(got, whole[start::-1], strict=True)


def test_blocks_return_from_the_batch_whatever_made_it(tmp_path):
    x = floats(3)
    batch = tf.Fill([2, 1, 1], tf.Max(x, [0]))
    (given, got), _ = results_of(tmp_path, tf.Identity(x), tf.BatchToSpaceND(batch, [2], [[0, 0]]))
    np.testing.assert_array_equal(got, np.full((1, 2, 1), given.max()), strict=True)


@pytest.mark.parametrize("other", [(3, 2), (5, 3, 2), (4, 5, 3, 2)])
def test_ellipses_of_different_lengths_broadcast(other, tmp_path):
    a, b = floats(4, 5, 2, 3), floats(*other)
    product = tf.Einsum((a, b), equation="...ij,...jk->...ik")
    graph = TextGraph([tf.Identity(a), tf.Identity(b), product], symbolic=True)
    model = converted(tmp_path, graph.text, outputs=graph.outputs)
    onnx.checker.check_model(model, full_check=True)
    first, second, got = run(model, graph.feeds).values()
    np.testing.assert_allclose(got, first @ second, atol=1e-5)


POOLING = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
PADDINGS = [[0, 0], [2, 1], [0, 3], [0, 0]]
SAMPLINGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def bilinear(how):
    return lambda x: (y := tf.ResizeBilinear(x, [9, 3], **how), tf.ResizeBilinearGrad(y, x, **how))


def nearest(how):
    return lambda x: (
        y := tf.ResizeNearestNeighbor(x, [9, 3], **how),
        tf.ResizeNearestNeighborGrad(y, [4, 5], **how),
    )


def mirroring(mode):
    return lambda x: (y := tf.MirrorPad(x, PADDINGS, mode=mode), tf.MirrorPadGrad(y, PADDINGS, mode=mode))


def pooling_unknown_channels(x):
    channels = tf.Reshape(x, fed([2, 4, 5, 3]))
    y = tf.AvgPool(channels, **POOLING)
    return y, tf.AvgPoolGrad(tf.Shape(channels), y, **POOLING)


@pytest.mark.parametrize(
    "pair",
    [
        *(resizing(how) for resizing in (bilinear, nearest) for how in SAMPLINGS),
        *map(mirroring, ("REFLECT", "SYMMETRIC")),
        pooling_unknown_channels,
    ],
)
def test_a_gradient_is_the_adjoint_of_its_operator(pair, tmp_path):
    x = floats(2, 4, 5, 3)
    y, back = pair(x)
    graph = TextGraph([tf.Mul(y, y), tf.Mul(x, back)])
    forward, backward = run(converted(tmp_path, graph.text, outputs=graph.outputs), graph.feeds).values()
    np.testing.assert_allclose(backward.sum(), forward.sum(), rtol=1e-5)


# TensorFlow runs what follows only on a GPU, or no longer at all, so it is checked against identities.


@pytest.mark.parametrize("kind", ["Conv2D", "DepthwiseConv2dNative"])
def test_dilated_gradients_are_the_adjoints_of_the_convolution(kind, tmp_path):
    sliding = {"strides": [1, 2, 1, 1], "padding": "SAME", "dilations": [1, 2, 3, 1]}
    x, kernel = floats(2, 6, 7, 3), weights(3, 2, 3, 2)
    y = getattr(tf, kind)(x, kernel, **sliding)
    of_x = getattr(tf, f"{kind}BackpropInput")(tf.Shape(x), kernel, y, **sliding)
    of_kernel = getattr(tf, f"{kind}BackpropFilter")(x, [3, 2, 3, 2], y, **sliding)
    products, _ = results_of(tmp_path, tf.Mul(y, y), tf.Mul(x, of_x), tf.Mul(kernel, of_kernel))
    np.testing.assert_allclose([each.sum() for each in products], products[0].sum(), rtol=1e-5)


@pytest.mark.parametrize("kind", ["AvgPool", "Conv2D", "DepthwiseConv2dNative", "MaxPool"])
def test_channels_first_is_channels_last_transposed(kind, tmp_path):
    x, is_pool = floats(2, 6, 7, 3), kind.endswith("Pool")
    rest = () if is_pool else (weights(3, 2, 3, 2),)

    def layer(x, order, **layout):
        sizes = {"strides": [1, 2, 3, 1]} | ({"ksize": [1, 3, 4, 1]} if is_pool else {})
        ordered = {name: [numbers[axis] for axis in order] for name, numbers in sizes.items()}
        return getattr(tf, kind)(x, *rest, padding="SAME", **ordered, **layout)

    order = [0, 3, 1, 2]
    (last, first), _ = results_of(
        tmp_path, layer(x, range(4)), layer(tf.Transpose(x, order), order, data_format="NCHW")
    )
    np.testing.assert_allclose(first, last.transpose(order), atol=1e-6)


def test_retired_operators_equal_their_successors(tmp_path):
    x, (mean, variance, offset, scale) = floats(1, 2, 2, 3), (weights(3, low=0.1) for _ in range(4))
    settings = {"variance_epsilon": 0.1, "scale_after_normalization": True}
    old = tf.BatchNormWithGlobalNormalization(x, mean, variance, offset, scale, **settings), tf.TopK(x, k=2)
    new = tf.FusedBatchNorm(x, scale, offset, mean, variance, epsilon=0.1, is_training=False), tf.TopKV2(x, 2)
    results, _ = results_of(tmp_path, *old, *new)
    for before, after in zip(results[:2], results[2:], strict=True):
        np.testing.assert_array_equal(before, after)


def test_random_operators_have_their_distributions(tmp_path):
    shape = tf.Shape(floats(100, 100))
    draws = tf.RandomUniform(shape, dtype=np.float32), tf.RandomStandardNormal([100, 100], dtype=np.float32)
    (uniform, normal, whole), _ = results_of(tmp_path, *draws, tf.RandomUniformInt(shape, -2, 3))
    assert uniform.shape == normal.shape == whole.shape == (100, 100)
    assert 0 <= uniform.min() < uniform.max() < 1
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std()], [0.5, 0, 1], atol=0.1)
    assert set(whole.ravel()) == {-2, -1, 0, 1, 2}


def test_every_operator_has_a_test():
    """The plain form of a write shares its handler with the resource form, and so does a reference."""
    files = [*Path(__file__).parent.rglob("*.py")]
    words = set(re.findall(r"\w+", "".join(file.read_text(encoding="utf-8") for file in files)))
    words |= {op for results in EXAMPLES for op in re.findall(r'op: "(\w+)"', TextGraph(results).text)}
    ours = {name: entry for name, entry in OPERATORS.items() if ".operators." in entry.module}
    tested = {entry.handler for name, entry in ours.items() if name in words}
    assert [name for name, entry in ours.items() if entry.handler not in tested] == []


def test_the_table_of_operators_is_current():
    families = defaultdict(list)
    for name, entry in OPERATORS.items():
        if not name.startswith("_"):
            family = "control flow" if ".control." in entry.module else entry.module.rpartition(".")[2]
            families[family].append(name)
    families["control flow"] = {*families["control flow"], *STRUCTURE, *CALLS}
    rows = [
        f"| {family.capitalize()} | {', '.join(sorted(names))} |"
        for family, names in sorted(families.items())
    ]
    count = sum(map(len, families.values()))
    assert_table_is_current(
        "tensorflow.md", "operators", "\n".join([f"| Family | {count} operators |", "| --- | --- |", *rows])
    )
