"""What survives the way through, and how large models are stored."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphport
from graphport.targets.onnx.writer import file
from support import assert_same, op_counts, optimized, parse, run

DENSE = """g (float[n,200] x, float[100,200] W, float[100] B) => (float[n,100] y) {
    t = Transpose(W)
    p = MatMul(x, t)
    y = Add(p, B)
}"""


def rewritten(model):
    return graphport.optimize(model, verify=False).to_proto()


def test_unknown_operators_pass_through_untouched():
    model = parse("""g (float[2] x) => (float[2] y) <float[2] a> {
        i = Identity(x)
        a = my.domain.Counter<steps = [1, 2], word = "é", rate = 0.25>(i, , x)
        b = my.domain.Counter<steps = [1, 2], word = "é", rate = 0.25>(i, , x)
        y = Add(a, b)
    }""")
    odd = [
        helper.make_attribute("blob", b"\xff\x00"),
        helper.make_attribute("none", [], attr_type=onnx.AttributeProto.FLOATS),
    ]
    model.graph.node[1].attribute.extend(odd)
    after = rewritten(model)
    assert op_counts(after) == {"Counter": 2, "Add": 1}
    assert list(after.graph.node[0].input) == ["x", "", "x"]
    assert after.graph.node[0].attribute == model.graph.node[1].attribute
    assert after.opset_import == model.opset_import


def test_metadata_and_names_are_kept():
    model = parse(DENSE)
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = (
        "maker",
        "about",
        3,
        "inside",
    )
    helper.set_model_props(model, {"labels": "a,b"})
    model.graph.input[0].doc_string = "features"
    model.graph.node.append(helper.make_node("Tanh", ["y"], ["z"], name="squash", doc_string="why"))
    model.graph.output[0].name = "z"
    after = optimized(model)
    assert (after.producer_name, after.doc_string, after.model_version) == ("maker", "about", 3)
    assert (after.graph.doc_string, after.metadata_props) == ("inside", model.metadata_props)
    assert (after.graph.input, after.graph.output) == (model.graph.input, model.graph.output)
    assert after.graph.node[-1] == model.graph.node[-1]


def test_a_sparse_initializer_is_read():
    model = parse("g (float[2,2] x) => (float[2,2] y) { y = Max(x, s) }")
    values, places = (
        numpy_helper.from_array(np.array([3], np.float32), "s"),
        numpy_helper.from_array(np.array([2])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    optimized(model)


@pytest.mark.parametrize("code", ["BFLOAT16", "INT4", "FLOAT8E4M3FN", "STRING", "BOOL"])
def test_rare_element_types_keep_their_contents(code, tmp_path):
    code = getattr(onnx.TensorProto, code)
    array = np.resize(np.array([1, 0, 1]), 3001)
    array = (
        array.astype(str).astype(object)
        if code == onnx.TensorProto.STRING
        else array.astype(helper.tensor_dtype_to_np_dtype(code))
    )
    output = helper.make_tensor_value_info("y", code, array.shape)
    node = helper.make_node("Keep", ["w"], ["y"], domain="my")
    graph = helper.make_graph([node], "g", [], [output], [numpy_helper.from_array(array, "w")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("my", 1)]),
        tmp_path / "a.onnx",
    )
    graphport.convert(tmp_path / "a.onnx", tmp_path / "b.onnx", verify=False)
    assert onnx.load(tmp_path / "b.onnx").graph.initializer == graph.initializer


def test_a_model_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MAX_SINGLE_FILE_BYTES", 50_000)
    monkeypatch.setattr(file, "CHUNK_BYTES", 5_000)
    path = tmp_path / "net.onnx"
    for text in (DENSE, DENSE.replace("W", "V")):
        model = parse(text)
        assert graphport.convert(model, path).report.verification.status == "verified"
        assert path.stat().st_size < 2000
        assert len(list(tmp_path.iterdir())) == 2  # the first model's data went with it
        assert_same(model, path)
    graphport.convert(path, path)
    assert_same(model, path)


def test_the_same_input_gives_the_same_bytes_and_a_second_run_changes_nothing(tmp_path):
    onnx.save(parse(DENSE), tmp_path / "a.onnx")
    for source, name in (("a", "b"), ("a", "c"), ("b", "d")):
        graphport.convert(tmp_path / f"{source}.onnx", tmp_path / f"{name}.onnx", verify=False)
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in "bcd"}) == 1


def test_a_scan_body_copies_an_input_that_it_gives_back():
    optimized("""g (float[3] first, float[4,3] rows) => (float[3] total, float[4,3] again) {
        total, again = Scan(first, rows) <num_scan_inputs = 1,
                body = b (float[3] s, float[3] x) => (float[3] t, float[3] u) {
            t = Add(s, x)
            u = Identity(x)
        }>
    }""")


def test_a_loop_without_states_keeps_its_blank_condition():
    optimized("""g (float[4,3] x) => (float[4,3] y) <int64 trips = {4}> {
        y = Loop(trips, "") <body = b (int64 i, bool go) => (bool go, float[3] row) {
            picked = Gather(x, i)
            row = Softmax(picked)
        }>
    }""")


def test_the_body_of_an_unknown_operator_keeps_its_constants():
    after = rewritten(
        parse("""g (float[2] x) => (float[2] y) <float half = {0.5}> {
        a = my.domain.Map<body = b (float[2] s) => (float[2] t) <float bias = {0.5}> { t = Add(s, bias) }>(x)
        y = Mul(a, half)
    }""")
    )
    body = after.graph.node[0].attribute[0].g
    assert [tensor.name for tensor in body.initializer] == body.node[0].input[1:]
    assert [tensor.name for tensor in after.graph.initializer] == after.graph.node[1].input[1:]


def test_a_sequence_is_copied_where_identity_takes_none():
    after = rewritten(
        parse(
            """g (float[2] x) => (seq(float[2]) y, seq(float[2]) z) {
        y = SequenceConstruct(x, x)
        z = SequenceConstruct(x, x)
    }""",
            13,
        )
    )
    onnx.checker.check_model(after, full_check=True)
    np.testing.assert_array_equal(run(after, {"x": np.ones(2, np.float32)})["z"], np.ones((2, 2)))
