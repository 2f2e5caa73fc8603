"""Variables: restoring them from checkpoints and SavedModels, and graphs that write them."""

import numpy as np
import pytest

import graphport
from graphport.errors import InputError
from support import op_counts, run
from support.models import all_nodes
from support.tensorflow_files import binary, meta_graph, saver, write_checkpoint, write_saved_model
from support.tensorflow_graphs import (
    TextGraph,
    Variable,
    computed,
    const,
    converted,
    floats,
    node,
    placeholder,
    tf,
    variable,
)

LINE = (
    placeholder("x", None)
    + variable("w", [0.0])
    + variable("b", [0.0])
    + "".join(node(f"{name}/read", "ReadVariableOp", name) for name in "wb")
    + node("scaled", "Mul", "x", "w/read")
    + node("y", "AddV2", "scaled", "b/read")
)
CROSSED = LINE + saver({"w": "b", "b": "w"})  # a name is no guide to the key
TRAINED = {"b": [2.0], "w": [3.0]}
SIGNATURES = [
    ("half", {"in": "x:0"}, {"out": "scaled:0"}),
    ("serving_default", {"in": "x:0"}, {"out": "y:0"}),
]


def at_ten(source, folder, name="x", **keywords):
    graphport.convert(source, folder / "result.onnx", verify=False, **keywords)
    return {key: array.item() for key, array in run(folder / "result.onnx", {name: np.float32([10])}).items()}


def test_a_saved_model_has_the_names_of_its_signature(tmp_path):
    other = meta_graph(placeholder("x", 1), tags=["train"])
    saved = write_saved_model(tmp_path / "saved", [other, meta_graph(CROSSED, SIGNATURES)], TRAINED)
    assert at_ten(saved, tmp_path, "in") == {"out": 23}
    assert at_ten(saved / "saved_model.pb", tmp_path, "in", signature="half") == {"out": 20}
    assert at_ten(saved, tmp_path, "scaled", inputs={"scaled": None}) == {"out": 13}


def test_several_signatures_need_a_choice(tmp_path):
    signatures = [(key, *SIGNATURES[0][1:]) for key in ("decode", "encode")]
    with pytest.raises(InputError, match=r"decode, encode.*--signature"):
        graphport.load(write_saved_model(tmp_path, [meta_graph(CROSSED, signatures)], TRAINED))


@pytest.mark.parametrize("name", ["model.ckpt-9.meta", "model.ckpt-9.index", "model.ckpt-9", ""])
def test_a_checkpoint_is_found_by_any_of_its_names(name, tmp_path):
    write_checkpoint(tmp_path / "run" / "model.ckpt-9", TRAINED)
    (tmp_path / "run" / "model.ckpt-9.meta").write_bytes(binary("MetaGraph", meta_graph(CROSSED)))
    assert at_ten(tmp_path / "run" / name, tmp_path) == {"y": 23}


def test_a_graph_takes_its_variables_from_the_weights_flag(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "model", TRAINED)
    assert computed(tmp_path, LINE, {"x": [10.0]}, weights=checkpoint)["y"] == 32
    assert computed(tmp_path, CROSSED, {"x": [10.0]}, weights=checkpoint)["y"] == 23


def test_a_variable_may_be_part_of_a_stored_tensor(tmp_path):
    text = LINE + saver({"w": "both", "b": "both"}, ["2 1,1", "2 0,1"])
    checkpoint = write_checkpoint(tmp_path / "model", {"both": [5.0, 7.0]})
    assert computed(tmp_path, text, {"x": [10.0]}, weights=checkpoint)["y"] == 75


def test_initializers_do_not_pass_for_trained_values(tmp_path):
    with pytest.raises(InputError, match=r"no stored value.*--weights"):
        converted(tmp_path, LINE)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [({"w": [1.0]}, "does not list it"), ({"w": [1.0], "b": [1.0, 2]}, "another model")],
)
def test_the_checkpoint_of_another_model_is_refused(tensors, message, tmp_path):
    with pytest.raises(InputError, match=message):
        converted(tmp_path, LINE, weights=write_checkpoint(tmp_path / "model", tensors))


def test_damaged_variables_fail_their_checksum(tmp_path):
    saved = write_saved_model(tmp_path, [meta_graph(CROSSED, SIGNATURES)], TRAINED)
    (saved / "variables" / "variables.data-00000-of-00001").write_bytes(np.float32([2, 4]).tobytes())
    with pytest.raises(InputError, match=r"'w'.*checksum"):
        graphport.load(saved)


def test_a_read_sees_a_write_only_if_it_waits_for_it(tmp_path):
    text = variable("v", 1.0) + const("one", 1.0) + node("bump", "AssignAddVariableOp", "v", "one")
    text += node("late", "ReadVariableOp", "v", "^bump") + node("early", "ReadVariableOp", "v")
    assert computed(tmp_path, text, {}, outputs=["late", "early"]) == {"late": 2, "early": 1, "v/next": 2}
    assert computed(tmp_path, text, {"v": 5.0}, outputs=["bump"]) == {"v/next": 6}


def test_plain_variables_are_updated_like_resources(tmp_path):
    text = variable("v", [4.0], "VariableV2") + variable("a", [1.0], "VariableV2") + const("half", 0.5)
    text += node("v/read", "Identity", "v") + node("loss", "Square", "v/read")
    text += node("train", "ApplyMomentum", "v", "a", "half", "v/read", "half")
    got = computed(tmp_path, text, {}, outputs=["loss", "train"])
    assert got == {"loss": 16, "train": 1.75, "v/next": 1.75, "a/next": 4.5}


def test_a_variable_with_a_random_initializer_must_be_fed(tmp_path):
    text = node("v", "VarHandleOp", dtype=np.float32, shape=(1,)) + const("shape", [1]) + const("one", [1.0])
    text += node("draw", "RandomUniform", "shape", dtype=np.float32) + node(
        "v/Assign", "AssignVariableOp", "v", "draw"
    )
    model = converted(tmp_path, text + node("train", "AssignSubVariableOp", "v", "one"), outputs=["train"])
    assert "v" not in {tensor.name for tensor in model.graph.initializer}
    assert run(model, {"v": np.float32([3])})["v/next"] == 2


def test_a_seed_that_nothing_draws_from_is_no_state(tmp_path):
    text = variable("seed_generator_state", [1]) + const("one", [1]) + placeholder("x", 1)
    text += node("bump", "AssignAddVariableOp", "seed_generator_state", "one") + node(
        "y", "Neg", "x", "^bump"
    )
    text += node("seed", "ReadVariableOp", "seed_generator_state")
    assert computed(tmp_path, text, {"x": [1.0]}, outputs=["y"]) == {"y": -1}
    assert computed(tmp_path, text, {"x": [1.0]}, outputs=["y", "seed"])["seed_generator_state/next"] == 2


def test_an_unknown_write_is_not_dropped(tmp_path):
    text = LINE + node("update", "ResourceApplyFtrl", "w") + node("train", "NoOp", "^update")
    with pytest.raises(InputError, match="ResourceApplyFtrl"):
        converted(tmp_path, text, outputs=["y", "train"])


def training_step():
    """Two convolutions that learn by Momentum to shrink their output."""
    shapes = {"k1": (3, 3, 2, 4), "k2": (2, 2, 4, 3)}
    kernels, slots = (
        {
            key: floats(*shape, low=-0.3, high=0.3, kind=Variable, name=key + end)
            for key, shape in shapes.items()
        }
        for end in ("", "/Momentum")
    )
    k1, k2 = (tf.ReadVariableOp(kernel) for kernel in kernels.values())
    x, same, strided = (
        floats(2, 6, 5, 2, name="x"),
        *({"strides": [1, s, s, 1], "padding": "SAME"} for s in (1, 2)),
    )
    hidden = tf.Tanh(tf.Conv2D(x, k1, **same))
    y = tf.Conv2D(hidden, k2, **strided)
    back = tf.TanhGrad(hidden, tf.Conv2DBackpropInput(tf.Shape(hidden), k2, y, **strided))
    gradients = (
        tf.Conv2DBackpropFilter(x, tf.Shape(k1), back, **same),
        tf.Conv2DBackpropFilter(hidden, tf.Shape(k2), y, **strided),
    )
    updates = (
        tf.ResourceApplyMomentum(kernels[key], slots[key], 0.01, gradient, 0.5)
        for key, gradient in zip(shapes, gradients, strict=True)
    )
    return TextGraph([tf.L2Loss(y), *updates])


def ten_steps(model, graph):
    state, losses = {}, []
    for _ in range(10):
        got = run(model, graph.feeds | state)
        state = {name: got[f"{name}/next"] for name in graph.variables}
        losses.append(got[graph.outputs[0]])
    return losses, state


def test_ten_steps_in_the_native_layout_match_ten_without(tmp_path):
    graph = training_step()
    kept, native = (
        converted(tmp_path, graph.text, outputs=graph.outputs, state_layout=layout)
        for layout in ("keep", "native")
    )
    (losses, state), (native_losses, native_state) = ten_steps(kept, graph), ten_steps(native, graph)
    assert losses[-1] < losses[0] / 2
    np.testing.assert_allclose(native_losses, losses, rtol=1e-5)
    for name, array in state.items():
        np.testing.assert_allclose(native_state[name], array.transpose(3, 2, 0, 1), atol=1e-6)
    transposed = {each.input[0] for each in all_nodes(native.graph) if each.op_type == "Transpose"}
    assert not transposed & graph.variables.keys()
    assert op_counts(native)["Transpose"] < op_counts(kept)["Transpose"]


def test_a_saved_model_of_tensorflow_2_needs_a_signature(tmp_path):
    saver = placeholder("saver_filename", 1)
    with pytest.raises(InputError, match=r"has no signature"):
        graphport.load(write_saved_model(tmp_path / "new", [meta_graph(saver + CROSSED)], TRAINED))
    assert graphport.load(
        write_saved_model(tmp_path / "old", [meta_graph(CROSSED)], TRAINED)
    ).output_names == ["y"]
