"""`--input-datatype`: a promise about an input, for streamlining and for verification."""

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper

import graphport
from graphport.cli import main
from graphport.ops import op, placeholder
from support.quantized import (
    IMAGE,
    activation,
    annotated,
    assert_executes_alike,
    conv,
    datatypes,
    feed,
    model_of,
    network,
)


def image_network(x):
    return activation(conv(op("Div", x, 256)), 2**-8)


def test_the_first_layer_becomes_integer_and_is_verified_on_such_inputs(tmp_path, capsys):
    source, output = tmp_path / "net.onnx", tmp_path / "finn.onnx"
    onnx.save(network(image_network), source)
    command = ["convert", str(source), "-o", str(output), "--streamline", "--require-verified"]
    assert main(command) == 0
    assert datatypes(onnx.load(output))["Conv"] == ["FLOAT32"]
    assert "--input-datatype" in "".join(capsys.readouterr())
    assert main([*command, "--input-datatype", "x=uint8"]) == 0
    after = onnx.load(output)
    assert ModelWrapper(after).get_tensor_datatype("x") == "UINT8"
    assert datatypes(after)["Conv"][0].startswith("INT")
    assert_executes_alike(onnx.load(source), after, feeds=feed(after))
    # The thresholds are whole now, so the two agree only on inputs that keep the promise.
    assert graphport.compare(source, output, input_datatypes={"x": "UINT8"}).status == "verified"


@pytest.mark.parametrize(("datatype", "result"), [("BIPOLAR", "INT"), ("INT32", "INT"), ("FLOAT32", "FLOAT")])
def test_it_overrides_the_file_and_leaves_a_loaded_model_alone(datatype, result):
    loaded = graphport.load(network(lambda x: image_network(annotated(x, "UINT4"))))
    after = graphport.optimize(graphport.load(loaded, input_datatypes={"x": datatype}), streamline=True)
    assert after.report.verification.status == "verified"
    assert ModelWrapper(after.to_proto()).get_tensor_datatype("x") == datatype
    assert datatypes(after.to_proto())["Conv"][0].startswith(result)
    assert ModelWrapper(loaded.to_proto()).get_tensor_datatype("x") == "UINT4"


def test_it_holds_with_another_batch_size_and_at_a_cut(tmp_path):
    model, output = network(image_network), tmp_path / "out.onnx"
    inner = next(node.output[0] for node in model.graph.node if node.op_type == "Div")
    for name, shape in (("x", (3, *IMAGE[1:])), (inner, None)):
        options = {"inputs": {name: shape}, "input_datatypes": {name: "INT4"}}
        graphport.convert(model, output, streamline=True, require_verified=True, **options)
        assert ModelWrapper(str(output)).get_tensor_datatype(name) == "INT4"


@pytest.mark.parametrize(("datatype", "value"), [("UINT8", 256), ("UINT8", 0.5), ("BIPOLAR", 0)])
def test_data_that_breaks_the_promise_is_refused(datatype, value, tmp_path):
    x = np.ones(IMAGE, np.float32)
    x[0, 1, 2, 3] = value
    np.savez(tmp_path / "data.npz", x=x)
    options = {"input_datatypes": {"x": datatype}, "data": tmp_path / "data.npz"}
    with pytest.raises(graphport.InputError, match=f"'x' holds {value} in the given data"):
        graphport.convert(network(image_network), tmp_path / "out.onnx", streamline=True, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("UINT8", "write NAME=DATATYPE"),
        ("image=UINT8", "no input of this name"),
        ("x=BYTE", "choose INTn or UINTn"),
        ("x=INT33", "1 to 32 bits"),
        ("ids=UINT8", "this input is int64"),
    ],
)
def test_a_wrong_flag_is_refused(text, message):
    x, ids = placeholder("x", np.float32, IMAGE), placeholder("ids", np.int64, (2,))
    model = model_of([x, ids], op("Gather", image_network(x), ids, axis=1))
    with pytest.raises(graphport.InputError, match=message):
        graphport.load(model, input_datatypes=text)
