"""From TFLite to TFLite: nothing is lost and nothing grows. LiteRT and the schema's own classes are the judges."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import graphport
from graphport.verify import sequences
from support.tflite_files import File, interpreter, invoke

SHARED = Path(__file__).parents[4] / "shared"
NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
RNG = np.random.default_rng(0)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def unpacked(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def kinds(path):
    model = unpacked(path)
    codes = [
        c.customCode.decode() if c.customCode else NAMES.get(max(c.builtinCode, c.deprecatedBuiltinCode), "?")
        for c in model.operatorCodes or ()
    ]
    return Counter(codes[op.opcodeIndex] for graph in model.subgraphs for op in graph.operators or ())


def float_operators(path):
    types = (schema.TensorType.FLOAT32, schema.TensorType.FLOAT16)
    return sum(
        any(index >= 0 and graph.tensors[index].type in types for index in (*op.inputs, *op.outputs))
        for graph in unpacked(path).subgraphs
        for op in graph.operators or ()
    )


def interface(path):
    model = unpacked(path)

    def described(graph, index):
        tensor = model.subgraphs[graph].tensors[index]
        codes = tensor.quantization
        vectors = (tensor.shape, tensor.shapeSignature, codes and codes.scale, codes and codes.zeroPoint)
        return tensor.name, tensor.type, [[] if each is None else list(each) for each in vectors]

    main = model.subgraphs[0]
    return {
        "ends": [[described(0, index) for index in ends] for ends in (main.inputs, main.outputs)],
        "signatures": [
            (
                s.signatureKey,
                [(e.name, described(s.subgraphIndex, e.tensorIndex)) for e in (*s.inputs, *s.outputs)],
            )
            for s in model.signatureDefs or ()
        ],
        "metadata": {
            entry.name: bytes(model.buffers[entry.buffer].data)
            for entry in model.metadata or ()
            if entry.name != b"min_runtime_version"
        },
        "packed": packed(path),
    }


def packed(path):
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_no_worse(source, result):
    assert interface(result) == interface(source)
    assert kinds(result).total() <= kinds(source).total()
    assert float_operators(result) <= float_operators(source)
    assert result.stat().st_size <= max(1.02 * source.stat().st_size, source.stat().st_size + 1000)


def revised(source, **flags):
    result = graphport.convert(source, source.with_name("result.tflite"), **flags)
    if not flags:
        assert_no_worse(source, result.path)
    return result.path, result.report


def like(graph, x, **fields):
    return graph.tensor(shape=graph.graph.tensors[x].shape, **fields)


def wasteful(graph, x, **fields):
    """Three operators that one can do."""
    for kind in ("NEG", "NEG"):
        x = graph.add(kind, [x], [like(graph, x)])
    return graph.add("TANH", [x], [like(graph, x, **fields)])


def add_metadata(file, name, data=b"what it says"):
    file.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
    file.model.metadata = [*(file.model.metadata or ()), schema.MetadataT(name, len(file.model.buffers) - 1)]


def described_file(folder):
    file = File()
    x = file.main.input(floats(1, 4, 4, 3), name="serve_x:0")
    pool = schema.Pool2DOptionsT(1, 2, 2, 2, 2)
    y = file.main.add("MAX_POOL_2D", [x], [file.main.tensor(shape=(1, 2, 2, 3))], pool)
    file.main.output(y := wasteful(file.main, y, name="call:0"))
    file.signature("classify", file.main, {"image": x}, {"scores": y})
    add_metadata(file, "TFLITE_METADATA")
    with zipfile.ZipFile(path := file.save(folder), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return path


def around(kind, **keywords):
    file = File()
    x = wasteful(file.main, file.main.input(floats(2, 6)))
    file.main.output(
        wasteful(file.main, file.main.add(kind, [x], [like(file.main, x, name="inner")], **keywords))
    )
    return file


def svdf_file():
    file = File()
    graph = file.main
    x = wasteful(graph, graph.input(floats(2, 6)))
    weights = [graph.constant(floats(*shape)) for shape in ((4, 6), (4, 3), (2,))]
    state = graph.tensor(shape=(2, 12), isVariable=True)
    y = graph.add(
        "SVDF", [x, *weights, state], [graph.tensor(shape=(2, 2), name="y")], schema.SVDFOptionsT(2)
    )
    graph.output(wasteful(graph, y))
    return file


def counter_file(step="ADD"):
    """Two signatures share a variable and a matrix."""
    file = File()
    matrix = file.main.constant(floats(64, 64) / 8)
    shared = file.main.graph.tensors[matrix].buffer
    reading, start = file.subgraph(), file.subgraph()

    def handle(graph):
        return graph.add("VAR_HANDLE", [], [graph.tensor("RESOURCE")], schema.VarHandleOptionsT("", "total"))

    start.add("ASSIGN_VARIABLE", [handle(start), start.constant(floats(1, 64))], [])
    for key, graph in (("add", file.main), ("read", reading)):
        x = graph.input(floats(1, 64))
        graph.add("CALL_ONCE", [], [], schema.CallOnceOptionsT(start.index))
        old = graph.add("READ_VARIABLE", [variable := handle(graph)], [like(graph, x)])
        weights = graph.tensor(shape=(64, 64), buffer=shared)
        y = graph.add("FULLY_CONNECTED", [x, weights, -1], [like(graph, x)], schema.FullyConnectedOptionsT())
        y = wasteful(graph, y)
        if key == "add":
            graph.add("ASSIGN_VARIABLE", [variable, graph.add(step, [old, y], [like(graph, x)])], [])
        else:
            y = graph.add("MUL", [old, y], [like(graph, x)])
        graph.output(y)
        file.signature(key, graph, {"x": x}, {"y": y})
    return file


@pytest.mark.parametrize(
    "source",
    sorted(path for top in ("cases", "topics") for path in (SHARED / top).rglob("*.tflite")),
    ids=lambda path: path.parent.name,
)
def test_no_shared_model_gets_worse(source, tmp_path):
    case = source.with_name("case.json")
    if case.exists() and "refuse" in json.loads(case.read_text()):
        pytest.skip("it must be refused")
    assert_no_worse(source, graphport.convert(source, tmp_path / "result.tflite", verify=False).path)


def test_names_key_metadata_and_labels_survive_a_rewrite(tmp_path):
    result, report = revised(described_file(tmp_path))
    assert kinds(result) == {"MAX_POOL_2D": 1, "TANH": 1}
    assert (report.verification.status, report.warnings) == ("verified", [])
    assert (report.before.nodes, report.after.nodes) == (4, 2)


def test_a_loaded_model_is_edited_too(tmp_path):
    source = svdf_file().save(tmp_path)
    graphport.save(graphport.load(source), tmp_path / "result.tflite")
    assert kinds(tmp_path / "result.tflite") == {"SVDF": 1, "TANH": 2}


def test_a_flag_that_changes_an_input_says_that_the_metadata_is_stale(tmp_path):
    source = described_file(tmp_path)
    result, report = revised(source, io_layout="channels-first")
    before, after = interface(source), interface(result)
    assert (after["metadata"], after["packed"]) == (before["metadata"], before["packed"])
    assert after["signatures"][0][0] == b"classify"
    assert after["ends"][0][0][0] == b"serve_x:0"
    assert any("TFLITE_METADATA" in warning and "inputs" in warning for warning in report.warnings)


def test_a_rebuilt_file_keeps_its_interface(tmp_path):
    source = described_file(tmp_path)
    result, report = revised(source, rebuild=True)
    assert interface(result) == interface(source)
    assert not report.warnings


def test_rebuilding_takes_fused_operators_apart_and_says_so(tmp_path):
    result, report = revised(svdf_file().save(tmp_path), rebuild=True)
    assert "SVDF" not in kinds(result)
    assert any("no longer has SVDF" in warning for warning in report.warnings)


def test_a_custom_operator_stays_while_the_graph_around_it_is_optimized(tmp_path):
    source = around("Secret", custom=b"abc").save(tmp_path)
    result, report = revised(source)
    assert kinds(result) == {"Secret": 1, "TANH": 2}
    assert bytes(unpacked(result).subgraphs[0].operators[1].customOptions) == b"abc"
    assert report.verification.status == "unverified"
    assert "custom operator Secret" in report.verification.reason
    assert "2 verified alone" in report.verification.reason


def test_a_builtin_of_the_future_stays(tmp_path):
    file = around("EXP")
    file.model.operatorCodes[3] = schema.OperatorCodeT(127, None, 1, 9000)
    result, report = revised(file.save(tmp_path))
    assert kinds(result) == {"?": 1, "TANH": 2}
    assert report.verification.status == "unverified"


def test_a_file_with_unknown_options_is_copied(tmp_path):
    file = around("GELU", options=schema.GeluOptionsT(True))
    file.main.graph.operators[3].builtinOptionsType = 250
    result, report = revised(source := file.save(tmp_path), verify=False)
    assert result.read_bytes() == source.read_bytes()
    assert "newer than the installed LiteRT" in report.warnings[0]


def test_a_memory_plan_keeps_its_graph(tmp_path):
    add_metadata(file := around("EXP"), "OfflineMemoryAllocation")
    result, report = revised(source := file.save(tmp_path))
    assert result.read_bytes() == source.read_bytes()
    assert "OfflineMemoryAllocation" in report.warnings[0]


def test_state_is_carried_as_in_the_source(tmp_path):
    source = svdf_file().save(tmp_path)
    result, report = revised(source)
    assert kinds(result) == {"SVDF": 1, "TANH": 2}
    assert "state was carried" in report.verification.summary()
    both = interpreter(source), interpreter(result)
    for step in range(4):
        expected, got = (invoke(lite, {"x": floats(2, 6) + step}) for lite in both)
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_signatures_share_their_weights_and_variables(tmp_path):
    source = counter_file().save(tmp_path)
    result, report = revised(source)
    assert "NEG" not in kinds(result)
    assert "all 2 signatures" in report.verification.summary()
    both = interpreter(source), interpreter(result)
    for key in ("read", "add", "add", "read"):
        expected, got = (lite.get_signature_runner(key)(x=floats(1, 64))["y"] for lite in both)
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_wrong_state_that_only_another_signature_shows_is_found(tmp_path):
    right, wrong = counter_file().save(tmp_path), counter_file("SUB").save(tmp_path, "wrong.tflite")
    feeds = {"add": [], "read": []}
    assert sequences.first_difference(right, right, feeds) is None
    assert "'y' of 'read'" in sequences.first_difference(right, wrong, feeds)


def test_one_signature_can_be_picked(tmp_path):
    result, report = revised(counter_file().save(tmp_path), signature="read")
    assert list(interpreter(result).get_signature_list()) == ["read"]
    assert kinds(result)["CALL_ONCE"] == 1
    assert report.verification.status == "verified"


def test_renaming_applies_to_every_signature(tmp_path):
    result, report = revised(counter_file().save(tmp_path), rename={"x": "frame"})
    assert [each["inputs"] for each in interpreter(result).get_signature_list().values()] == [["frame"]] * 2
    assert report.verification.status == "verified"


def test_a_cut_keeps_a_fused_operator(tmp_path):
    result, report = revised(svdf_file().save(tmp_path), inputs=["t3"], outputs=["y"])
    assert kinds(result) == {"SVDF": 1}
    assert [[tensor[0] for tensor in ends] for ends in interface(result)["ends"]] == [[b"t3"], [b"y"]]
    assert report.verification.status == "verified"


def test_weights_are_halved_around_a_fused_operator(tmp_path):
    result, _ = revised(counter_file().save(tmp_path), float16_weights=True)
    assert (kinds(result)["DEQUANTIZE"], kinds(result)["READ_VARIABLE"]) == (2, 2)


def test_an_operator_that_would_grow_stays_and_the_user_is_told(tmp_path):
    file = File()
    graph = file.main
    x = wasteful(graph, graph.input(floats(6, 4)))
    rows = [graph.tensor(shape=(4,)) for _ in range(6)]
    graph.output(*graph.add("UNPACK", [x], rows, schema.UnpackOptionsT(6, 0)))
    result, report = revised(file.save(tmp_path))
    assert kinds(result) == {"UNPACK": 1, "TANH": 1}
    assert "Kept as in the source: 1 UNPACK" in report.warnings[0]


def test_shared_weights_are_not_copied_to_fold_a_factor(tmp_path):
    file = File()
    shared = file.main.graph.tensors[file.main.constant(floats(64, 64))].buffer
    for factor, graph in enumerate((file.main, file.subgraph()), 2):
        x, weights = graph.input(floats(1, 64)), graph.tensor(shape=(64, 64), buffer=shared)
        y = graph.add("FULLY_CONNECTED", [x, weights, -1], [like(graph, x)], schema.FullyConnectedOptionsT())
        graph.output(y := graph.add("MUL", [y, graph.constant(float(factor))], [like(graph, x)]))
        file.signature(f"times_{factor}", graph, {"x": x}, {"y": y})
    _, report = revised(file.save(tmp_path))
    assert "bytes in place of" in report.warnings[0]


@pytest.mark.parametrize("scaled", [False, True])
def test_sparse_weights_stay_sparse(scaled, tmp_path):
    file = File()
    graph = file.main

    def vector(values):
        return schema.Int32VectorT(list(values))

    rows = schema.DimensionMetadataT(schema.DimensionType.DENSE, 8)
    columns = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR, 0, 1, vector(range(9)), 1, vector(range(8))
    )
    sparse = graph.constant(
        floats(8), shape=(8, 8), sparsity=schema.SparsityParametersT([0, 1], None, [rows, columns])
    )
    x, weights = graph.input(floats(1, 8)), graph.add("DENSIFY", [sparse], [graph.tensor(shape=(8, 8))])
    y = graph.add("FULLY_CONNECTED", [x, weights, -1], [like(graph, x)], schema.FullyConnectedOptionsT())
    y = graph.add("MUL", [y, graph.constant(3.0)], [like(graph, x)]) if scaled else y
    graph.output(wasteful(graph, y))
    result, report = revised(file.save(tmp_path))
    assert (kinds(result)["DENSIFY"], kinds(result)["NEG"]) == (1, 0)
    assert bool(report.warnings) == scaled


def test_the_body_of_a_loop_is_optimized(tmp_path):
    file = File()
    test, body = file.subgraph(), file.subgraph()

    def states(graph):
        return graph.input(np.zeros((), np.int32), hasRank=True), graph.input(floats(2, 3), hasRank=True)

    count, _ = states(test)
    test.output(test.add("LESS", [count, test.constant(3)], [test.tensor(bool)]))
    count, x = states(body)
    body.output(body.add("ADD", [count, body.constant(1)], [body.tensor(np.int32)]), wasteful(body, x))
    graph = file.main
    x = graph.input(floats(2, 3))
    ends = [graph.tensor(np.int32), like(graph, x)]
    graph.output(graph.add("WHILE", [graph.constant(0), x], ends, schema.WhileOptionsT(1, 2))[1])
    result, report = revised(file.save(tmp_path))
    assert kinds(result) == {"WHILE": 1, "LESS": 1, "ADD": 1, "TANH": 1}
    assert report.verification.status == "verified"


def test_a_size_of_one_behind_an_operator_of_varying_size_is_not_trusted(tmp_path):
    file = File()
    graph = file.main
    mask = graph.add("GREATER", [graph.input(floats(7)), graph.constant(0.0)], [graph.tensor(bool, (7,))])
    found = graph.add(
        "UNIQUE",
        [graph.add("CAST", [mask], [graph.tensor(shape=(7,))])],
        [graph.tensor(shape=(1,)), graph.tensor(np.int32, (7,))],
        schema.UniqueOptionsT(schema.TensorType.INT32),
    )[0]
    graph.output(
        graph.add("SUM", [found, graph.constant([0])], [like(graph, found)], schema.ReducerOptionsT(True))
    )
    result, _ = revised(file.save(tmp_path), verify=False)
    assert invoke(interpreter(result), {"x": np.arange(-3, 4, dtype=np.float32)})[0].tolist() == [1]


@pytest.mark.parametrize("kind", ["GATHER", "GATHER_ND"])
def test_indices_get_no_guard_against_what_the_source_forbids(kind, tmp_path):
    file = File()
    table, indices = file.main.constant(floats(5, 3)), file.main.input(np.zeros((2, 1), np.int32))
    file.main.output(
        file.main.add(kind, [table, indices], options=schema.GatherOptionsT() if kind == "GATHER" else None)
    )
    source = file.save(tmp_path)
    assert kinds(revised(source, rebuild=True)[0]) == {kind: 1}
    assert not graphport.load(source).to_proto().graph.quantization_annotation


def test_integer_inputs_are_joined_as_they_are(tmp_path):
    file = File()
    graph, grid = file.main, (0.1, -128)
    parts = [graph.input(RNG.integers(-128, 128, (1, 3), np.int8), grid) for _ in range(2)]
    joined = graph.add(
        "CONCATENATION", parts, [graph.tensor(np.int8, (1, 6), grid)], schema.ConcatenationOptionsT(1)
    )
    graph.output(graph.add("TANH", [joined], [graph.tensor(np.int8, (1, 6), (1 / 128, 0))]))
    result, _ = revised(source := file.save(tmp_path), rebuild=True)
    assert kinds(result) == {"CONCATENATION": 1, "TANH": 1}
    assert interface(result)["ends"] == interface(source)["ends"]


def test_a_block_operator_is_not_multiplied_through_forks(tmp_path):
    file = File()
    graph = file.main

    def conv(x):
        weights = [graph.constant(RNG.standard_normal(s, np.float32) / 3) for s in ((8, 1, 1, 8), (8,))]
        return graph.add("CONV_2D", [x, *weights], [like(graph, x)], schema.Conv2DOptionsT(0, 1, 1))

    x = conv(graph.input(floats(1, 3, 3, 8)))
    for _ in range(4):
        x = graph.add("ADD", [x, conv(graph.add("TANH", [conv(x)], [like(graph, x)]))], [like(graph, x)])
    x = graph.add("DEPTH_TO_SPACE", [x], [graph.tensor(shape=(1, 6, 6, 2))], schema.DepthToSpaceOptionsT(2))
    weights = [graph.constant(floats(*shape)) for shape in ((2, 1, 1, 2), (2,))]
    graph.output(graph.add("CONV_2D", [x, *weights], [like(graph, x)], schema.Conv2DOptionsT(0, 1, 1)))
    assert kinds(revised(source := file.save(tmp_path), rebuild=True)[0]) == kinds(source)


def test_the_page_shows_the_rewritten_parts(tmp_path):
    revised(svdf_file().save(tmp_path), report=tmp_path / "page.html")
    assert "SVDF" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_integer_ends_keep_a_fused_operator(io_type, tmp_path):
    file = File()
    graph, grid = file.main, (0.02, 3)
    x = graph.add("QUANTIZE", [graph.input(floats(2, 6), name="x")], [graph.tensor(np.int8, (2, 6), grid)])
    features = graph.constant(RNG.integers(-99, 99, (4, 6), np.int8), (0.01, 0))
    times = graph.constant(RNG.integers(-999, 999, (4, 3), np.int16), (0.001, 0))
    bias = graph.constant(np.zeros(4, np.int32), (1e-6, 0))
    state = graph.tensor(np.int16, (2, 12), (0.001, 0), isVariable=True)
    y = graph.add(
        "SVDF",
        [x, features, times, bias, state],
        [graph.tensor(np.int8, (2, 4), grid)],
        schema.SVDFOptionsT(1, 1),
    )
    graph.output(graph.add("DEQUANTIZE", [y], [graph.tensor(shape=(2, 4), name="y")]))
    result, report = revised(file.save(tmp_path), io_type=io_type)
    assert kinds(result) == ({"SVDF": 1} if io_type == "int8" else {"SVDF": 1, "QUANTIZE": 2})
    (first,), (last,) = interface(result)["ends"]
    assert (first[0], last[0], first[2][3]) == (b"x", b"y", [3 if io_type == "int8" else 131])
    assert report.verification.status == "verified"
    assert not any("stays as it is" in warning for warning in report.warnings)


def test_another_layout_applies_to_every_signature(tmp_path):
    file = File()
    for key, graph in (("first", file.main), ("second", file.subgraph())):
        x = graph.input(floats(1, 4, 6, 3))
        y = graph.add(
            "MAX_POOL_2D", [x], [graph.tensor(shape=(1, 2, 3, 3))], schema.Pool2DOptionsT(1, 2, 2, 2, 2)
        )
        graph.output(y)
        file.signature(key, graph, {"x": x}, {"y": y})
    result, report = revised(source := file.save(tmp_path), io_layout="channels-first")
    assert report.verification.status == "verified"
    for key in ("first", "second"):
        expected = interpreter(source).get_signature_runner(key)(x=floats(1, 4, 6, 3))["y"]
        got = interpreter(result).get_signature_runner(key)(x=floats(1, 4, 6, 3).transpose(0, 3, 1, 2).copy())
        np.testing.assert_array_equal(got["y"], expected.transpose(0, 3, 1, 2))


def test_narrow_ends_keep_a_custom_operator(tmp_path):
    file = File()
    x = file.main.input(np.zeros(3, np.int64))
    file.main.output(file.main.add("Secret", [x], [file.main.tensor(np.int64, (3,))]))
    result, _ = revised(file.save(tmp_path), io_type="int32", verify=False)
    assert kinds(result) == {"Secret": 1, "CAST": 2}
    assert [ends[0][1] for ends in interface(result)["ends"]] == [schema.TensorType.INT32] * 2


@pytest.mark.parametrize(("kind", "dtype"), [("CONV_2D", np.int8), ("FULLY_CONNECTED", np.uint8)])
def test_the_old_dynamic_range_kernels_stay(kind, dtype, tmp_path):
    file = File()
    graph = file.main
    shape, options = (
        ((8, 1, 1, 8), schema.Conv2DOptionsT(0, 1, 1))
        if kind == "CONV_2D"
        else ((8, 8), schema.FullyConnectedOptionsT())
    )
    x, weights = (
        graph.input(floats(*shape)),
        graph.constant(RNG.integers(0, 256, shape).astype(dtype), (0.01, 0)),
    )
    graph.output(graph.add(kind, [x, weights, graph.constant(floats(8))], [like(graph, x)], options))
    result, report = revised(source := file.save(tmp_path))
    assert (result.read_bytes(), report.warnings) == (source.read_bytes(), [])
