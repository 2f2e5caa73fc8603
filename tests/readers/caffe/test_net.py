"""How layers are put together: inputs, phases, blobs written in place, cuts, and mistakes in the definition."""

import numpy as np
import pytest

from graphport.errors import InputError
from support import caffe_numpy
from support.caffe_files import assert_computes, input_layer, read_net, text_layer

X = np.array([[-1.0, 2.0, -3.0], [4.0, -5.0, 6.0]])
INPUT = input_layer("x", X.shape)


def times(factor, bottom, top, rest="", **name):
    return text_layer("Power", bottom, top, f"power_param {{ scale: {factor} }} {rest}", **name)


def input_shapes(model):
    return {value.name: value.shape for value in model.graph.inputs}


@pytest.mark.parametrize(
    "declaration",
    [
        "input: 'a' input: 'b' input_dim: [1, 2, 3, 4, 1, 2, 3, 4]",
        "input: 'a' input_shape { dim: [1, 2, 3, 4] } input: 'b' input_shape { dim: [1, 2, 3, 4] }",
        text_layer("Input", "", "a b", "input_param { shape { dim: [1, 2, 3, 4] } }"),
    ],
)
def test_the_three_ways_to_declare_inputs(declaration, tmp_path):
    model = read_net(tmp_path, declaration + text_layer("Eltwise", "b a", "y"))
    assert list(input_shapes(model).items()) == [("a", (1, 2, 3, 4)), ("b", (1, 2, 3, 4))]


def test_v1_layers(tmp_path):
    text = """input: "x" input_shape { dim: [2, 3] }
        layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "fc" blobs_lr: [1, 2] weight_decay: [1, 0]
                 param: "w" inner_product_param { num_output: 3 bias_term: false } }
        layers { name: "again" type: 14 bottom: "fc" top: "again"
                 param: "w" inner_product_param { num_output: 3 bias_term: false } }
        layers { name: "size" type: ABSVAL bottom: "again" top: "y" }"""
    matrix = np.arange(9.0).reshape(3, 3)
    assert_computes(read_net(tmp_path, text, {"fc": [matrix]}), {"x": X}, {"y": abs(X @ matrix.T @ matrix.T)})


@pytest.mark.parametrize(
    ("rules", "runs"),
    [
        ("include { phase: TEST }", True),
        ("include { phase: TRAIN }", False),
        ("exclude { phase: TEST }", False),
        ("exclude { phase: TRAIN }", True),
        ("include { phase: TRAIN } include { stage: 'deploy' }", True),
        ("include { phase: TEST stage: 'val' }", False),
        ("include { not_stage: 'deploy' }", False),
        ("include { min_level: 1 }", False),
        ("include { max_level: -1 }", False),
        ("include { min_level: 0 max_level: 0 }", True),
    ],
)
def test_phase_and_stage_rules(rules, runs, tmp_path):
    text = "state { stage: 'deploy' }" + INPUT + times(2, "x", "y") + times(3, "y", "y", rules)
    text += text_layer("Unheard", "y", "z", "include { phase: TRAIN }")
    assert_computes(read_net(tmp_path, text), {"x": X}, {"y": X * (6 if runs else 2)})


def data_layer(phase):
    rest = f"include {{ phase: {phase} }} transform_param {{ scale: 0.5 }} data_param {{ source: 'db' }}"
    return text_layer("Data", "", "x label", rest)


@pytest.mark.parametrize("data", [data_layer("TRAIN") + data_layer("TEST"), data_layer("TRAIN")])
def test_a_training_net_becomes_one_for_inference(data, tmp_path):
    text = data + times(2, "x", "scores") + times(3, "x", "box") + text_layer("Slice", "label", "class place")
    text += text_layer("Accuracy", "scores class", "accuracy") + text_layer(
        "EuclideanLoss", "box place", "l2"
    )
    text += text_layer(
        "SoftmaxWithLoss", "scores class", "loss", "loss_weight: 2 loss_param { ignore_label: 9 }"
    )
    with pytest.raises(InputError, match=r"'x' has no shape.*--input x="):
        read_net(tmp_path, text)
    model = read_net(tmp_path, text, inputs={"x": ("n", 3)})
    assert list(input_shapes(model)) == ["x"]
    assert_computes(model, {"x": X}, {"box": 3 * X, "loss": caffe_numpy.softmax(2 * X, 1)})
    for news in ("transform_param (scale)", "'loss' holds probabilities", "'accuracy' of type Accuracy"):
        assert any(news in warning for warning in model.warnings)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("MemoryData", "memory_data_param { batch_size: 1 channels: 2 height: 3 width: 4 }"),
        (
            "DummyData",
            "dummy_data_param { num: 1 channels: 2 height: 3 width: 4 data_filler { type: 'gaussian' } }",
        ),
    ],
)
def test_data_layers_that_state_their_shape(kind, parameters, tmp_path):
    model = read_net(tmp_path, text_layer(kind, "", "x label", parameters) + times(2, "x", "y"))
    assert input_shapes(model) == {"x": (1, 2, 3, 4)}


def test_outputs_are_the_blobs_that_nothing_reads_after_their_last_write(tmp_path):
    text = INPUT + times(2, "x", "b") + times(3, "x", "a") + text_layer("ReLU", "a", "a")
    text += text_layer("Unheard", "x", "quiet") + text_layer("Silence", "quiet", "", name="silence")
    assert_computes(read_net(tmp_path, text), {"x": X}, {"b": 2 * X, "a": np.maximum(3 * X, 0)})


@pytest.mark.parametrize("kind", ["Split", "Flatten", "Concat", "Slice", "Reshape", "Dropout"])
def test_a_write_in_place_reaches_the_blobs_that_share_its_memory(kind, tmp_path):
    parameters = "reshape_param { shape { dim: -1 } }" if kind == "Reshape" else ""
    text = INPUT + times(2, "x", "a") + times(3, "a", "before") + text_layer(kind, "a", "view", parameters)
    text += text_layer("ReLU", "view", "view") + times(3, "a", "after")
    seen = X if kind == "Dropout" else np.maximum(X, 0)  # Dropout copies
    model = read_net(tmp_path, text, outputs=("before", "after", "a"))
    assert_computes(model, {"x": X}, {"before": 6 * X, "after": 6 * seen, "a": 2 * seen})


def test_an_input_that_is_rewritten_keeps_its_name(tmp_path):
    model = read_net(tmp_path, INPUT + times(2, "x", "x"))
    assert_computes(model, {"x": X}, {"x_out": 2 * X})
    assert "'x_out'" in model.warnings[0]


def test_a_cut_leaves_out_layers_that_are_not_supported(tmp_path):
    text = INPUT + text_layer("Unheard", "x", "a") + times(5, "a", "a") + times(2, "a", "b")
    model = read_net(tmp_path, text + text_layer("Unheard", "b", "c"), inputs={"a": (2, 3)}, outputs=("b",))
    assert_computes(model, {"a": X}, {"b": 2 * X})


def test_a_cut_without_a_shape_takes_that_of_the_blob(tmp_path):
    text = INPUT + text_layer("Tile", "x", "a", "tile_param { tiles: 2 }") + times(2, "a", "b")
    assert input_shapes(read_net(tmp_path, text, inputs={"a": None})) == {"a": (2, 6)}


def test_a_bottom_that_nothing_makes_can_be_fed(tmp_path):
    assert_computes(read_net(tmp_path, times(2, "x", "y"), inputs={"x": (2, 3)}), {"x": X}, {"y": 2 * X})


def test_const_pins_an_input(tmp_path):
    text = INPUT + input_layer("c", X.shape) + text_layer("Eltwise", "x c", "y")
    assert_computes(read_net(tmp_path, text, consts={"c": 7}), {"x": X}, {"y": X + 7})


def test_a_layer_in_phase_train_normalizes_by_the_batch(tmp_path):
    model = read_net(
        tmp_path, INPUT + text_layer("BatchNorm", "x", "y", "phase: TRAIN"), {"y": [X[0], X[0], [1.0]]}
    )
    assert_computes(model, {"x": X}, {"y": caffe_numpy.batch_norm(X, X.mean(0), X.var(0))})


def test_all_unsupported_layers_are_listed_at_once(tmp_path):
    text = INPUT + text_layer("Foo", "x", "a") + times(2, "a", "b")
    text += text_layer("Python", "b", "c", "python_param { module: 'os' layer: 'Bar' }")
    with pytest.raises(
        InputError, match=r"'a' of type Foo \(line 2\)\n.*'c' of type Python:Bar \(line 4\)\n.*--plugin"
    ):
        read_net(tmp_path, text)


def test_all_unknown_fields_are_listed_at_once(tmp_path):
    text = INPUT + text_layer("ReLU", "x", "a", "relu_param { tilt: 1 engine: CUDNN }")
    text += text_layer(
        "Reshape", "a", "b", "reshape_param { shape { dim: -1 order: 2 } } quantize { bits: 8 }"
    )
    with pytest.raises(InputError) as raised:
        read_net(tmp_path, text)
    assert str(raised.value).splitlines()[1:-1] == [
        "  relu_param.tilt (line 2) in layer 'a' of type ReLU (line 2)",
        "  reshape_param.shape.order (line 3) in layer 'b' of type Reshape (line 3)",
        "  quantize (line 3) in layer 'b' of type Reshape (line 3)",
    ]


def test_a_block_of_another_type_is_ignored_with_a_warning(tmp_path):
    model = read_net(tmp_path, INPUT + text_layer("AbsVal", "x", "y", "power_param { scale: 2 }"))
    assert_computes(model, {"x": X}, {"y": abs(X)})
    assert "has a power_param" in model.warnings[0]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "no layers"),
        ("net: 'train.prototxt' base_lr: 0.1", {}, "solver"),
        ("precision: HALF " + INPUT, {}, r"unknown field precision \(line 1\)"),
        (INPUT + "layers { type: RELU }", {}, "both `layer` and"),
        ("layers { layer { type: 'relu' } }", {}, "V0"),
        ("input: 'x' input_dim: [1, 2] " + times(2, "x", "y"), {}, "four input_dim"),
        (input_layer("x", (0, 3)) + times(2, "x", "y"), {}, "--input x="),
        (INPUT + INPUT, {}, "declared twice"),
        (INPUT + times(2, "x", "conv1") + times(2, "conv_1", "y"), {}, "'conv_1'. Did you mean 'conv1'"),
        (INPUT + times(2, "x", "y") + times(3, "x", "y"), {}, "'y' exists already"),
        (INPUT + times(2, "x", "y", "include { } exclude { }"), {}, "both include and exclude"),
        (INPUT + times(2, "x", "y", "include { phaze: TRAIN }"), {}, "phaze"),
        (INPUT + times(2, "x", "y", name="twice"), {"outputs": ("twice",)}, "a layer, whose top is 'y'"),
        (INPUT + times(2, "x", "y"), {"inputs": {"z": None}}, "no blob 'z'"),
    ],
)
def test_a_faulty_definition_is_refused(text, options, cause, tmp_path):
    with pytest.raises(InputError, match=f"net.prototxt: .*{cause}"):
        read_net(tmp_path, text, **options)
