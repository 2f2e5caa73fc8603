"""TFLite files as results and as references."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import graphport
from graphport import readers
from graphport.formats import tflite
from graphport.verify import Subject, verify
from graphport.verify.tflite_edits import packed
from support.tflite_files import File

pytest.importorskip("ai_edge_litert")

RANDOM = np.random.default_rng(0)
DEPTH, CHANNELS = 4, 16
SIGNATURE = f"g (float[1,{CHANNELS},12,12] x) => (float[1,{CHANNELS},12,12] y)"


@pytest.fixture
def quantized(write):
    """Convolutions between quantize/dequantize pairs."""
    weights = {
        "s": np.array(0.03, np.float32),
        "z": np.array(-3, np.int8),
        "ws": np.array(0.0012, np.float32),
    }
    layers = []
    for n in range(DEPTH):
        weights[f"w{n}"] = RANDOM.integers(-127, 128, (CHANNELS, CHANNELS, 3, 3), np.int8)
        layers.append(f"""k{n} = DequantizeLinear(w{n}, ws) d{n} = DequantizeLinear(q{n}, s, z)
            c{n} = Conv<pads=[1,1,1,1]>(d{n}, k{n}) q{n + 1} = QuantizeLinear(c{n}, s, z)""")
    body = f"q0 = QuantizeLinear(x, s, z) {' '.join(layers)} y = DequantizeLinear(q{DEPTH}, s, z)"
    return write(f"{SIGNATURE} {{ {body} }}", weights)


def converted(source, **keywords):
    path = source.path.with_suffix(".tflite")
    return path, graphport.convert(source.path, path, require_verified=True, **keywords).report.verification


def edited(path, change):
    """A copy of a file after `change(model, graph)`."""
    model = tflite.schema().ModelT.InitFromPackedBuf(bytearray(path.read_bytes()), 0)
    change(model, model.subgraphs[0])
    copy = path.with_name(f"{change.__name__}.tflite")
    copy.write_bytes(packed(model))
    return Subject(copy, "tflite")


def operators(model, graph, name):
    number = getattr(tflite.schema().BuiltinOperator, name)
    return [op for op in graph.operators if model.operatorCodes[op.opcodeIndex].builtinCode == number]


@pytest.mark.parametrize(
    "keywords", [{}, {"io_type": "int8"}, {"io_type": "uint8", "io_layout": "channels-last"}], ids=str
)
def test_int8_is_verified_layer_by_layer(quantized, keywords):
    _, outcome = converted(quantized, **keywords)
    assert outcome.errors[0].absolute > 0
    assert "layer by layer" in outcome.summary()


@pytest.mark.parametrize("factor", [0.9, 1.03, 1.005, 0.999])
def test_a_wrong_scale_in_one_int8_layer_is_found(quantized, factor):
    def rescale(model, graph):
        for index in operators(model, graph, "CONV_2D")[2].inputs[1:]:
            graph.tensors[index].quantization.scale = graph.tensors[index].quantization.scale * factor

    outcome = verify(quantized, edited(converted(quantized)[0], rescale))
    assert outcome.status == "mismatch"
    assert (outcome.parting.operator, outcome.parting.counterpart) == ("CONV_2D", "q3")


@pytest.mark.parametrize("source_is_tflite", [False, True])
def test_a_scale_that_is_half_a_percent_off_in_the_last_layer_is_found(quantized, source_is_tflite):
    def rescale(model, graph):
        for index in operators(model, graph, "CONV_2D")[-1].inputs[1:]:
            graph.tensors[index].quantization.scale = graph.tensors[index].quantization.scale * 1.005

    right = converted(quantized)[0]
    wrong = edited(right, rescale)
    other = Subject(right, "tflite") if source_is_tflite else quantized
    assert verify(other, wrong).status == "mismatch"
    assert verify(wrong, other).status == "mismatch"


def binary_layer(write, operator, step):
    """An operator between quantizers whose steps are powers of two, so that many results are ties."""
    weights = {"s": np.array(1 / 32, np.float32), "t": np.array(step, np.float32), "z": np.array(0, np.int8)}
    body = f"""p = QuantizeLinear(a, s, z) q = QuantizeLinear(b, s, z) c = DequantizeLinear(p, s, z)
        d = DequantizeLinear(q, s, z) e = {operator}(c, d) r = QuantizeLinear(e, t, z) y = DequantizeLinear(r, t, z)"""
    return write(f"g (float[16,16] a, float[16,16] b) => (float[16,16] y) {{ {body} }}", weights)


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "MatMul"])
def test_ties_in_an_integer_kernel_neither_alarm_nor_hide_a_wrong_scale(write, operator):
    def rescale(_, graph):
        operand = graph.tensors[graph.operators[-2].inputs[0]].quantization
        operand.scale = operand.scale * np.float32(1.005)

    source = binary_layer(write, operator, step=1 / 16)
    path, outcome = converted(source)
    assert "layer by layer" in outcome.summary()
    assert verify(source, edited(path, rescale)).status == "mismatch"


def test_a_saturated_code_that_differs_everywhere_is_no_mismatch(write):
    weights = {
        "s": np.array(1 / 32, np.float32),
        "z": np.array(0, np.int8),
        "t": np.array(1 / 64, np.float32),
    }
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) e = Sigmoid(d)
        r = QuantizeLinear(e, t, z) y = DequantizeLinear(r, t, z)"""
    _, outcome = converted(write(f"g (float[400] x) => (float[400] y) {{ {body} }}", weights))
    assert "layer by layer" in outcome.summary()


def test_a_zero_point_that_is_off_by_one_is_found(quantized):
    def shift(model, graph):
        written = graph.tensors[operators(model, graph, "QUANTIZE")[0].outputs[0]].quantization
        written.zeroPoint = written.zeroPoint + 1

    assert verify(quantized, edited(converted(quantized)[0], shift)).status == "mismatch"


def test_differences_are_not_judged_by_an_operator_that_only_repeats_the_codes(write, tmp_path):
    """The Mul changes the scale alone. Each of the two tensors has the other's name in the ONNX model."""
    file, codes = File(), np.zeros((16, 16), np.int8)
    graph = file.main
    a, b = (graph.input(codes, (1 / 32, 0), name=name) for name in "ab")
    total, half = (
        graph.tensor(np.int8, codes.shape, (s, 0), name=n) for n, s in [("u", 1 / 16), ("v", 1 / 32)]
    )
    graph.add("ADD", [a, b], [total])
    graph.add("MUL", [total, graph.constant(np.int8(64), (1 / 128, 0))], [half])
    graph.output(graph.add("DEQUANTIZE", [half], [graph.tensor(shape=codes.shape, name="y")]))

    weights = {name: np.array(n, np.float32) for name, n in {"s": 1 / 32, "t": 1 / 16, "k": 0.5}.items()}
    body = """c = DequantizeLinear(a, s, z) d = DequantizeLinear(b, s, z) e = Add(c, d) v = QuantizeLinear(e, t, z)
        f = DequantizeLinear(v, t, z) m = Mul(f, k) u = QuantizeLinear(m, s, z) y = DequantizeLinear(u, s, z)"""
    text = f"g (int8[16,16] a, int8[16,16] b) => (float[16,16] y) {{ {body} }}"
    result = write(text, weights | {"z": np.array(0, np.int8)})
    assert "layer by layer" in verify(Subject(file.save(tmp_path), "tflite"), result).summary()


def test_a_file_that_writes_a_variable_says_why_the_reader_goes_unchecked(tmp_path):
    file, x = File(), np.float32([1, 2, 3])
    graph, first = file.main, file.subgraph()
    options = tflite.schema().VarHandleOptionsT("", "total")
    first_handle, handle = (g.add("VAR_HANDLE", [], [g.tensor("RESOURCE")], options) for g in (first, graph))
    first.add("ASSIGN_VARIABLE", [first_handle, first.constant(x)], [])
    graph.add("CALL_ONCE", [], [], tflite.schema().CallOnceOptionsT(first.index))
    total = graph.add(
        "ADD", [graph.add("READ_VARIABLE", [handle], [graph.tensor(shape=[3])]), graph.input(x)]
    )
    graph.add("ASSIGN_VARIABLE", [handle, total], [])
    graph.output(total)
    outcome = graphport.convert(file.save(tmp_path), tmp_path / "out.onnx").report.verification
    assert outcome.status == "verified"
    assert outcome.notes == ("this does not check the reader, since its variables became inputs and outputs",)


def test_inputs_and_outputs_that_share_a_name_are_all_checked_in_litert(tmp_path):
    def saved(name, last):
        file = File()
        a, b = (file.main.input(np.float32([1, 2]), name="t") for _ in range(2))
        results = (file.main.add(kind, [a, b], [file.main.tensor(name="t")]) for kind in (last, "SUB"))
        file.main.output(*results)
        return file.save(tmp_path, name)

    source = saved("source.tflite", "MUL")
    outcome = graphport.convert(source, tmp_path / "out.onnx").report.verification
    assert (outcome.status, outcome.reference) == ("verified", "the source in LiteRT")
    assert graphport.compare(source, saved("other.tflite", "ADD")).status == "mismatch"


def test_dynamic_range_error_neither_alarms_nor_hides_a_fault(write):
    codes = RANDOM.integers(-127, 128, (64, 64), np.int8)
    text, scale = "g (float[2,64] x) => (float[2,64] y) { y = Gemm<transB=1>(x, w) }", np.float32(0.01)
    exact, off = (write(text, {"w": codes * scale * np.float32(factor)}) for factor in (1, 1.001))

    def quantize_the_weights(model, graph):
        tensor = graph.tensors[operators(model, graph, "FULLY_CONNECTED")[0].inputs[1]]
        tensor.type, tensor.quantization = (
            tflite.schema().TensorType.INT8,
            tflite.schema().QuantizationParametersT(),
        )
        tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [0]
        model.buffers[tensor.buffer].data = codes.view(np.uint8).ravel()

    source = edited(converted(exact)[0], quantize_the_weights)
    outcome = verify(source, exact)
    assert outcome.status == "verified"
    assert outcome.errors[0].relative > 0.001
    assert verify(source, off).status == "mismatch"


def test_random_operators_get_the_same_draws_in_both_runtimes(write):
    body = "a = RandomNormalLike<scale=2.0>(x) b = RandomUniformLike<low=-1.0>(x) t = Mul(a, x) y = Add(t, b)"
    assert converted(write(f"g (float[N,5] x) => (float[N,5] y) {{ {body} }}"))[1].status == "verified"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_file_name_that_is_not_utf8_is_no_mismatch(write, tmp_path):
    source = write("g (float[5] x) => (float[5] y) { y = Tanh(x) }")
    result = graphport.convert(source.path, tmp_path / os.fsdecode(b"\xe9.tflite"))
    assert result.report.verification.status == "verified"


def test_a_size_that_became_fixed_is_a_mismatch(write):
    def fix_the_sizes(_, graph):
        for tensor in graph.tensors:
            tensor.shapeSignature = None

    source = write("g (float[N,5] x) => (float[N,5] y) { y = Tanh(x) }")
    assert verify(source, edited(converted(source)[0], fix_the_sizes)).status == "mismatch"


def test_narrowed_integers_and_half_weights_are_allowed_for(write):
    table = {
        "table": RANDOM.standard_normal((300, 8), np.float32),
        "w": RANDOM.standard_normal((8, 400), np.float32),
    }
    source = write("g (int64[9] ids) => (float[9,400] y) { e = Gather(table, ids) y = MatMul(e, w) }", table)
    _, outcome = converted(source, io_type="int32", float16_weights=True)
    assert "lossy" in outcome.summary()


def test_compare_takes_a_file_that_only_litert_can_read(write, monkeypatch):
    def refuse(path, _):
        raise graphport.InputError(f"{path} is not supported")

    source = write("g (float[5] x) => (float[5] y) { y = Tanh(x) }")
    path, _ = converted(source)
    monkeypatch.setitem(readers.PLUGINS, "tflite", replace(readers.named("tflite"), read=refuse))
    assert graphport.compare(path, source.path).status == "verified"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(graphport.InputError, match="not supported"):
        graphport.compare(source.path, path)


def test_a_nan_that_vanishes_inside_the_source_is_no_mismatch(write):
    body = "s = Sqrt(x) m = ReduceMax<axes=[1]>(s) y = Relu(m)"
    outcome = converted(write(f"g (float[3,8] x) => (float[3,1] y) {{ {body} }}"))[1]
    assert outcome.status == "verified"
