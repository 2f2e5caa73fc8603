"""Which blobs a layer gets, and nets that come from a `.caffemodel` alone."""

import contextlib

import numpy as np
import pytest

from graphport.api.options import Options
from graphport.errors import InputError
from graphport.readers.caffe import read
from support import caffe_numpy
from support.caffe_files import (
    assert_computes,
    blob,
    field,
    input_layer,
    read_net,
    saved_layer,
    shape,
    text_layer,
    write_net,
)

X, W = np.arange(6.0).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(4, 3) / 10
INPUT = input_layer("x", X.shape)


def dense(top, rest="", outputs=4, **name):
    parameters = f"inner_product_param {{ num_output: {outputs} bias_term: false }} {rest}"
    return text_layer("InnerProduct", "x", top, parameters, **name)


@pytest.mark.parametrize(
    "stored",
    [
        saved_layer("other", blobs=[W + 1]) + saved_layer("y", blobs=[W]),
        saved_layer("y", blobs=[W.astype(np.float64)]),
        field(100, field(1, "y") + field(7, blob(W, old_shape=True))),
        field(
            100,
            field(1, "y") + field(7, field(7, shape(W.shape)) + b"".join(field(5, float(n)) for n in W.flat)),
        ),
        field(2, field(4, "y") + field(6, blob(W, old_shape=True))),
        field(2, field(1, field(1, "y") + field(50, blob(W, old_shape=True)))),
    ],
    ids=["among others", "double", "old shape", "not packed", "V1", "V0"],
)
def test_every_form_of_stored_blob(stored, tmp_path):
    (tmp_path / "w.bin").write_bytes(stored)
    model = read(write_net(tmp_path, INPUT + dense("y")), Options(weights=tmp_path / "w.bin"))
    assert_computes(model, {"x": X}, {"y": X @ W.T})


def test_weights_stay_in_the_mapped_file(tmp_path):
    matrix = read_net(tmp_path, INPUT + dense("y"), {"y": [W]}).graph.outputs[0].node.input(1).array
    while isinstance(matrix, np.ndarray):
        matrix = matrix.base
    assert len(matrix.obj) == (tmp_path / "net.caffemodel").stat().st_size


def test_the_weights_beside_the_definition_are_found_in_capitals_too(tmp_path):
    path = write_net(tmp_path, INPUT + dense("y"), {"y": [W]})
    (tmp_path / "net.caffemodel").rename(tmp_path / "net.CaffeMODEL")
    assert_computes(read(path, Options()), {"x": X}, {"y": X @ W.T})


def test_layers_of_one_name_get_their_blobs_in_order(tmp_path):
    path = write_net(tmp_path, INPUT + dense("a", name="fc") + dense("b", name="fc"))
    (tmp_path / "net.caffemodel").write_bytes(saved_layer("fc", blobs=[W]) + saved_layer("fc", blobs=[-W]))
    assert_computes(read(path, Options()), {"x": X}, {"a": X @ W.T, "b": -X @ W.T})


def test_a_shared_blob_needs_one_owner_in_the_file_even_if_that_is_cut_off(tmp_path):
    text = INPUT + dense("a", "param { name: 'w' }") + dense("b", "param { name: 'w' }")
    assert_computes(read_net(tmp_path, text, {"b": [W]}, outputs=("a",)), {"x": X}, {"a": X @ W.T})


def test_only_permissive_sharing_reshapes(tmp_path):
    text = INPUT + dense("y", "param { name: 'w' share_mode: PERMISSIVE }")
    weights = {"y": [W.reshape(2, 6)]}
    assert_computes(read_net(tmp_path, text, weights), {"x": X}, {"y": X @ W.T})
    with pytest.raises(InputError, match="must have shape"):
        read_net(tmp_path, text.replace("PERMISSIVE", "STRICT"), weights)


def test_blobs_in_the_definition(tmp_path):
    text = INPUT + text_layer("Scale", "x", "y", "blobs { shape { dim: 3 } data: [1, 2, 3] }")
    assert_computes(read_net(tmp_path, text), {"x": X}, {"y": X * [1, 2, 3]})


def test_a_blob_that_is_never_trained_comes_from_its_filler(tmp_path):
    x, ramp = X[None, None], np.array([0.25, 0.75, 0.75, 0.25])
    fields = (
        "num_output: 1 kernel_size: 4 stride: 2 weight_filler { type: 'bilinear' } bias_filler { value: 2 }"
    )
    text = input_layer("x", x.shape)
    text += text_layer(
        "Deconvolution", "x", "y", f"convolution_param {{ {fields} }}" + " param { lr_mult: 0 }" * 2
    )
    expected = caffe_numpy.deconvolution(x, np.outer(ramp, ramp)[None, None], stride=2) + 2
    assert_computes(read_net(tmp_path, text), {"x": x}, {"y": expected})
    for change in (("lr_mult: 0", "lr_mult: 1"), ("bilinear", "xavier")):
        with pytest.raises(InputError, match="--weights"):
            read_net(tmp_path, text.replace(*change))


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (None, r"needs 1 blob of shape \(4, 3\).*--weights"),
        ({"fc_1": [W]}, "has none for a layer of this name. Did you mean 'fc_1'"),
        ({"fc1": [W.T]}, r"must have shape \(4, 3\), but has \(3, 4\)"),
        (
            {"fc1": [W, W[0]]},
            r"needs 1 blob of shape \(4, 3\), but .* has 2 blobs of shapes \(4, 3\), \(3,\)",
        ),
    ],
)
def test_weights_that_are_missing_or_do_not_fit(weights, cause, tmp_path):
    with pytest.raises(InputError, match=f"layer 'fc1'.*{cause}"):
        read_net(tmp_path, INPUT + dense("fc1"), weights)


def test_blobs_for_a_layer_that_has_none_are_refused(tmp_path):
    with pytest.raises(InputError, match="needs no blobs"):
        read_net(tmp_path, INPUT + text_layer("ReLU", "x", "y"), {"y": [W]})


TRAIN_ONLY, IN_TRAINING = field(8, field(1, 0)), field(10, 0)
DENSE = field(117, field(1, 4) + field(2, 0))
DECLARED = field(3, "x") + field(8, shape(X.shape))
SNAPSHOT = b"".join(
    [
        saved_layer("data", "Data", [], ["x", "label"], rest=TRAIN_ONLY + field(107, field(1, "db"))),
        saved_layer("fc", "InnerProduct", ["x"], ["fc"], [W], DENSE + IN_TRAINING),
        saved_layer("relu", "ReLU", ["fc"], ["fc"], rest=field(123, field(1, 0.5))),
        saved_layer("fc_relu_0_split", "Split", ["fc"], ["fc_relu_0_split_0", "fc_relu_0_split_1"]),
        saved_layer("accuracy", "Accuracy", ["fc_relu_0_split_0", "label"], ["accuracy"]),
        saved_layer("loss", "SoftmaxWithLoss", ["fc_relu_0_split_1", "label"], ["loss"], rest=field(5, 1.0)),
    ]
)


def read_alone(folder, contents, **options):
    (folder / "alone.caffemodel").write_bytes(contents)
    return read(folder / "alone.caffemodel", Options(**options))


def test_a_snapshot_of_a_solver_converts_alone(tmp_path):
    model = read_alone(tmp_path, SNAPSHOT, inputs={"x": X.shape})
    assert_computes(model, {"x": -X}, {"loss": caffe_numpy.softmax(-0.5 * X @ W.T, 1)})


def test_a_v1_file_converts_alone(tmp_path):
    layer = field(2, "x") + field(3, "y") + field(4, "y") + field(5, 14) + field(6, blob(W, old_shape=True))
    model = read_alone(tmp_path, DECLARED + field(2, layer + field(17, field(1, 4) + field(2, 0))))
    assert_computes(model, {"x": X}, {"y": X @ W.T})


def test_the_field_numbers_of_forks_are_never_guessed(tmp_path):
    with pytest.raises(InputError, match=r"(?s)field number 149 in layer 'y'.*convert its \.prototxt"):
        read_alone(tmp_path, DECLARED + saved_layer("y", "ReLU", ["x"], ["y"], rest=field(149, field(1, 2))))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (SNAPSHOT[:-5], "damaged.*cut short"),
        (field(100, field(1, "y") + field(7, field(7, shape([9])) + field(5, 1.0))), r"\(9,\) but 1 values"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_caffemodel_is_named(contents, cause, tmp_path):
    with pytest.raises(InputError, match=f"alone.caffemodel.*{cause}"):
        read_alone(tmp_path, contents)


def test_no_flipped_bit_ends_in_another_exception(tmp_path):
    outcomes = []
    for position in range(len(SNAPSHOT)):
        damaged = bytearray(SNAPSHOT)
        damaged[position] ^= 1 << position % 8
        folder = tmp_path / str(position)  # a mapped file cannot be rewritten on every system
        folder.mkdir()
        with contextlib.suppress(InputError):
            outcomes.append(read_alone(folder, damaged, inputs={"x": X.shape}))
    assert 0 < len(outcomes) < len(SNAPSHOT)
