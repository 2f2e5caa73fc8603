"""One small example of each fault that the searches found."""

import resource

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

import graphport
from graphport.graph.schemas import NEWEST_OPSET
from graphport.ops import constant, op
from support import assert_same, feeds_for, op_counts, optimized, parse, run
from support.lite import Lite
from support.quantized import annotated, floats, network, quant
from trust.judging import run_onnx, run_tflite

needs_opset_29 = pytest.mark.skipif(NEWEST_OPSET < 29, reason="this onnx has no opset 29")


def converted(model, **keywords):
    return graphport.optimize(model, verify=False, **keywords).to_proto()


def assert_same_in_tflite(text, folder, opset=17):
    model = parse(text, opset)
    feed = feeds_for(model)
    expected = run(model, feed)
    content = graphport.convert(model, folder / "out.tflite", verify=False).path.read_bytes()
    for got, wanted in zip(run_tflite(content, [feed], list(expected))[0], expected.values(), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_casts_to_different_types_are_not_shared(tmp_path):
    text = "g (float[9] x) => (int64[9] y, bool[9] z) { y = Cast<to = 7>(x)  z = Cast<to = 9>(x) }"
    assert_same_in_tflite(text, tmp_path)


def test_an_empty_slice_of_an_axis_of_one_stays_empty():
    optimized("g (float[1,3] x) => (float[0,3] y) <int64[1] one = {1}> { y = Slice(x, one, one) }")


def test_a_scan_may_pass_its_slices_on():
    optimized("""g (float s, float[3] x) => (float t, float[3] y) {
        t, y = Scan(s, x) <num_scan_inputs = 1, body = b (float a, float i) => (float c, float j) {
            c = Add(a, i)  j = Identity(i) }> }""")


def test_a_loop_of_an_old_opset_keeps_one_state():
    text = """g (float[2] x, int64 n) => (float[m,2] y) <bool go = {1}> {
        t, y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] u, float[2] v) {
            d = Identity(c)  u = Identity(s)  v = Sin(s) }> }"""
    optimized(text, 10)


def test_crossed_bounds_of_a_clip_survive_an_old_opset():
    optimized(
        "g (float[9] x) => (float[9] y) <float a = {1}, float b = {0}> { y = Clip(x, a, b) }", to_opset=9
    )


@needs_opset_29
@pytest.mark.parametrize(("shape", "flips"), [("4", 0), ("4", 1), ("2,5,4", 0), ("2,4,5", 1)])
def test_a_gemm_may_have_any_rank(shape, flips):
    text = f"""g (float[{shape}] x, float[3,4] W, float[3] C) => (float[] y) {{
        y = Gemm<transA = {flips}, transB = 1, alpha = 2.0, beta = 0.5>(x, W, C) }}"""
    feed = feeds_for(model := parse(text, 29))
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(run(converted(model, opset=17), feed)["y"], expected, atol=1e-5)


def test_what_the_runtime_gets_wrong_is_not_folded():
    text = """g (float[1,1,2,2] x) => (float[1,1,2,2] y) <float[1,1,2,2] w = {3, 3, 3, 3}> {
        m = MeanVarianceNormalization(w)  y = Add(x, m) }"""
    assert "MeanVarianceNormalization" in op_counts(converted(parse(text)))


def test_a_function_may_need_a_newer_opset_than_its_model():
    text = """<ir_version: 8, opset_import: ["": 13, "f": 1]> g (float[3] x) => (float[3] y) { y = f.F(x) }
        <domain: "f", opset_import: ["": 14]> F (a) => (b) { b = HardSwish(a) }"""
    assert_same(parse("g (float[3] x) => (float[3] y) { y = HardSwish(x) }"), converted(parse(text)))


def test_names_that_are_not_utf8_are_escaped(tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { inner = Sin(x)  y = Cos(inner) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString().replace(b"inner", b"inn\xe9r"))
    result = graphport.load(tmp_path / "model.onnx").to_proto()
    assert result.graph.node[0].output == ["inn\\xe9r"]
    assert_same(model, result)


def test_an_empty_input_of_axes_reduces_them_all(tmp_path):
    assert_same_in_tflite("g (float[2,3] x, int64[0] a) => (float[1,1] y) { y = ReduceSum(x, a) }", tmp_path)


def test_a_node_that_is_too_new_for_its_model_asks_for_an_opset(tmp_path):
    text = "g (int8[2,3] x, float[3] S) => (float[2,3] y) { y = DequantizeLinear(x, S) }"
    with pytest.raises(graphport.InputError, match=r"states opset 11.*--opset"):
        graphport.convert(parse(text, 11), tmp_path / "out.onnx", verify=False)
    assert_same(parse(text, 11), converted(parse(text, 11), opset=13))


def test_the_rows_of_non_zero_are_not_assumed_for_a_scalar():
    optimized("g (bool x) => (int64[2] y) { n = NonZero(x)  y = Shape(n) }")


def test_a_file_for_each_tensor_does_not_use_up_the_descriptors(tmp_path):
    count = 300
    weights = "".join(f", float[2] W{n}" for n in range(count))
    steps = "".join(f"t{n + 1} = PRelu(t{n}, W{n}) " for n in range(count))
    text = f"g (float[2] t0{weights}) => (float[2] t{count}) {{ {steps} }}"
    path = tmp_path / "model.onnx"
    onnx.save(parse(text), path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        assert_same(parse(text), graphport.load(path).to_proto())
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a, b = Split<axis = 1>(x)  y = Concat<axis = 255>(a, b)", "Concat .*axis 255"),
        (
            "s = ReduceMax<axes = [0], keepdims = 0>(x) l = SequenceConstruct(x, s) y = ConcatFromSequence<axis=1>(l)",
            "rank",
        ),
        ("y = ReduceMax<axes = [0], keepdims = -5>(x)", "keepdims=-5"),
        ("y = Cast<to = 99>(x)", "element type 99"),
        ("y = Loop(, , x) <body = b (int64 i, bool c) => (bool c, float[2,4] x) {}>", "number of inputs"),
    ],
)
def test_an_invalid_node_is_named(nodes, cause):
    with pytest.raises(graphport.InputError, match=cause):
        converted(parse(f"g (float[2,4] x) => (float[2,4] y) {{ {nodes} }}"))


def test_a_bug_of_ours_is_not_blamed_on_a_valid_model(monkeypatch):
    monkeypatch.setattr("graphport.api.pipeline.run", lambda *_: [][0])
    with pytest.raises(IndexError):
        converted(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"))


@needs_opset_29
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Mod(x, x)",
        'y = ScatterElements<reduction = "mean">(x, i, x)',
        "e = Cast<to = 17>(x)  y = Cast<to = 1>(e)",
    ],
)
def test_a_newer_meaning_is_not_written_in_an_older_opset(nodes):
    with pytest.raises(graphport.InputError, match="Opset 18 cannot hold"):
        converted(parse(f"g (float[n] x, int64[n] i) => (float[n] y) {{ {nodes} }}", 29), opset=18)


def test_an_old_hamming_window_keeps_its_coefficients():
    optimized("g (float[9] x) => (float[9] y) { n = Size(x)  w = HammingWindow(n)  y = Mul(x, w) }")


def test_a_pool_whose_last_window_is_left_out_passes_the_checker():
    text = """g (float[1,1,2] x) => (float[1,1,1] y) {
        y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) }"""
    onnx.checker.check_model(optimized(text, 22, to_opset=13), full_check=True)


@pytest.mark.parametrize("length", ["n", "2"])
def test_a_backward_slice_that_starts_before_its_axis_takes_the_first_element(length, tmp_path):
    assert_same_in_tflite(
        f"""g (float[{length},3] x) => (float[m,3] y)
            <int64[1] early = {{-5}}, int64[1] end = {{-2147483647}}, int64[1] axis = {{0}}, int64[1] back = {{-1}}> {{
            y = Slice(x, early, end, axis, back)
        }}""",
        tmp_path,
    )


def test_quantized_weights_may_be_sliced_to_nothing(tmp_path):
    assert_same_in_tflite(
        """g (float[2,3] x) => (float[2,3] y) <int8[1,3] w = {1, 2, 3}, float step = {0.5}, int64[1] one = {1}> {
            real = DequantizeLinear(w, step)
            none = Slice(real, one, one)
            turned = Neg(none)
            y = Concat<axis = 0>(x, turned)
        }""",
        tmp_path,
    )


def test_a_scan_passes_on_slices_of_a_tensor_of_unknown_rank():
    text = """g (float[2] s, float[3,2] x, bool c) => (float[2] t, float[3,2] y) <int64[1] axes = {0}> {
        sizes = Shape(x)  kept = Greater(sizes, axes)  target = Compress(sizes, kept)
        z = If(c) <then_branch = a () => (float[3,2] p) { p = Reshape(x, target) },
                   else_branch = e () => (float[3,2] q) { q = Neg(x) }>
        t, y = Scan(s, z) <num_scan_inputs = 1, body = b (float[2] a, float[2] i) => (float[2] u, float[2] j) {
            u = Add(a, i)  j = Identity(i) }> }"""
    optimized(text, 24, to_opset=18, skip=("fold_constants",))


def test_a_pool_of_an_open_batch_has_the_size_that_an_older_opset_infers():
    text = """g (float[n,3,2] x) => (float[n,3,1] y) {
        y = MaxPool<ceil_mode = 1, kernel_shape = [2], pads = [1, 1], strides = [3]>(x) }"""
    onnx.checker.check_model(optimized(text, 23, to_opset=13), full_check=True)


def test_a_folded_tensor_is_rounded_as_its_annotation_says():
    def build(x):
        near = annotated(op("Mul", constant(floats([-2, 1, 3, -1])), 1 - 2**-12), "INT4")
        return op("Add", x, quant(near, mode="FLOOR"))

    with pytest.warns(UserWarning, match="will be rounded"):
        expected = execute_onnx(ModelWrapper(network(build, (4,))), {"x": floats([0] * 4)})["y0"]
    after = converted(network(build, (4,)), streamline=True, expand_qonnx=True)
    np.testing.assert_array_equal(run(after, {"x": floats([0] * 4)})["y0"], expected)


def test_int32_is_resized_in_tflite_only_by_picking(tmp_path):
    text = """g (int32[1,2,3,3] x) => (int32[1,2,6,6] y) <float[4] s = {1, 1, 2, 2}> {
        y = Resize<mode = "%s">(x, , s) }"""
    assert_same_in_tflite(text % "nearest", tmp_path)
    with pytest.raises(graphport.InputError, match="interpolates integers"):
        assert_same_in_tflite(text % "linear", tmp_path)


@pytest.mark.parametrize("arithmetic", ["Mul(r, S)", "Div(S, r)", "Softmax(r)"])
def test_litert_does_not_overwrite_a_forked_tensor_through_a_reshape(arithmetic, tmp_path):
    text = f"""g (float[2,6] x, float[3] S) => (float[3,4] y, float[2,6] z) <int64[2] rows = {{4,3}}> {{
        a = Exp(x)  forked = Add(a, x)
        r = Reshape(forked, rows)  m = {arithmetic}  y = Transpose(m)
        z = Sin(forked) }}"""
    assert_same_in_tflite(text, tmp_path)


def test_scales_by_axis_state_the_size_of_an_open_axis(tmp_path):
    text = """g (float[2,n] x) => (int8[2,n] y) <float[3] s = {0.1, 0.2, 0.3}, int8[3] z = {0, 0, 1}> {
        y = QuantizeLinear(x, s, z) }"""
    model, feed = parse(text, 17), {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    content = graphport.convert(model, tmp_path / "out.tflite", verify=False).path.read_bytes()
    np.testing.assert_array_equal(run_tflite(content, [feed], ["y"])[0][0], run(model, feed)["y"])


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_a_same_conv_transpose_with_output_padding_passes_the_checker(mode):
    optimized(f"""g (float[1,2,2,6] x, float[2,3,4,1] W) => (float[a,b,c,d] y) {{
        t = ConvTranspose<auto_pad = "{mode}", output_padding = [1,0], strides = [2,2]>(x, W)
        y = Relu(t) }}""")


def test_a_slice_of_no_axis_is_refused_where_its_bounds_are_attributes():
    model = parse("g (float[3] x) => (float[3] y) <int64[0] none = {}> { y = Slice(x, none, none) }", 17)
    with pytest.raises(graphport.InputError, match="slices no axis"):
        converted(model, opset=9, only=["fold_constants"])


def test_a_scale_of_another_type_is_refused_before_opset_23():
    text = (
        "g (float16[4] x) => (uint8[4] y) <float s = {0.11}, uint8 z = {3}> { y = QuantizeLinear(x, s, z) }"
    )
    with pytest.raises(graphport.InputError, match="type of its input"):
        converted(parse(text, 23), opset=21)


@pytest.mark.parametrize(
    ("target", "result"),
    [
        ("less, rest", "r = Reshape(x, t)  y = Transpose(r)"),
        ("less, rest", "r = Reshape(x, t)  y = Shape(r)"),
        ("less, rest", "f = Flatten<axis = 0>(x)  y = Reshape(f, t)"),
        ("rest, less", "f = Transpose(x)  r = Reshape(f, t)  y = Transpose(r)"),
        ("length, rest", "e = Slice(x, zero, less)  r = Reshape(e, t)  y = Shape(r)"),
    ],
)
def test_a_computed_zero_in_a_target_copies_a_size(target, result):
    returned = "int64[2] y" if "Shape(r)" in result else "float[p,q] y"
    model = parse(f"""g (float[n,6] x) => ({returned})
        <int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[1] rest = {{-1}}> {{
        length = Shape<end = 1>(x)  less = Sub(length, two)  t = Concat<axis = 0>({target})  {result} }}""")
    feeds = [feeds_for(model, sizes={"n": n}) for n in (2, 4)]
    for feed in feeds:
        optimized(model, feeds=feed)
    Lite(model).checked(*feeds)


def test_dequantized_weights_may_be_an_output_under_xnnpack():
    Lite("""g (float[2] x) => (float[2] y, float[2] z) <int8[2] w = {-3, 1}, float s = {0.5}> {
        y = DequantizeLinear(w, s)  z = Add(x, y) }""").checked()


def test_the_least_of_a_quantizers_codes():
    Lite("""g (float[4,3] x) => (int8[1,1] y) <float s = {0.05}, int8 z = {3}> {
        q = QuantizeLinear(x, s, z)  y = ReduceMin(q) }""").checked()


def test_a_clip_with_only_an_upper_bound_is_narrowed_whole():
    Lite("""g (float[4,3] x) => (int64[1,3] y) <int64 one = {1}> {
        i = ArgMax(x)  y = Clip(i, "", one) }""").checked()


def test_attention_gives_zeros_for_a_row_that_both_masks_hide():
    model = parse(
        """g (float[1,2,3,4] x, bool[3,3] mask) => (float[1,2,3,4] y) {
        y = Attention<is_causal = 1>(x, x, x, mask) }""",
        24,
    )
    Lite(model).checked(feeds_for(model) | {"mask": np.array([[0, 1, 1], [1, 1, 0], [0, 1, 1]], bool)})


def test_hardmax_of_dequantized_integers_keeps_its_one():
    model = parse("""g (uint8[3,n,m] q) => (float[3,n,m] y) <float s = {0.11}, uint8 z = {3}> {
        x = DequantizeLinear(q, s, z)  y = Hardmax<axis = 0>(x) }""")
    Lite(model).checked({"q": np.random.default_rng(0).integers(0, 9, (3, 6, 7)).astype(np.uint8)})


@pytest.mark.parametrize("kind", ["uint8", "int8", "int32"])
def test_integers_are_not_interpolated_with_another_rounding(kind):
    with pytest.raises(graphport.InputError, match="interpolates integers"):
        Lite(f"""g ({kind}[1,3,6,5] x) => ({kind}[1,3,9,5] y) <float[4] s = {{1, 1, 1.5, 1}}> {{
            y = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(x, "", s) }}""")


@pytest.mark.parametrize(
    ("opset", "tail", "moves_codes"),
    [
        (21, "t = Slice(d, axes, one)  y = Unsqueeze(t, axes)", True),
        (21, "y = MaxPool<kernel_shape = [2]>(d)", True),
        (19, "y = Unsqueeze(d, axes)", False),
        (
            21,
            "t = MaxPool<kernel_shape = [2]>(d)  r = QuantizeLinear(t, s, z)  y = DequantizeLinear(r, s, z)",
            False,
        ),
    ],
)
def test_moved_int8_codes_load_with_the_runtimes_optimizer(opset, tail, moves_codes):
    rank = "?,?,?,?" if "Unsqueeze" in tail else "?,?,?"
    text = f"""g (float[2,3,4] x) => (float[{rank}] y)
        <float s = {{0.1}}, int8 z = {{3}}, int64[1] axes = {{0}}, int64[1] one = {{1}}> {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  {tail} }}"""
    source = parse(text, 19)
    result, feed = optimized(source, to_opset=opset), feeds_for(source)
    assert (result.graph.node[1].op_type != "DequantizeLinear") == moves_codes
    ((got,),) = run_onnx(result, [feed], as_users_run=True)
    np.testing.assert_allclose(got, run(source, feed)["y"], atol=1e-6)


def test_a_quantizer_of_no_channels():
    model = parse("""g (float[0,2] x, float[0] P, uint8[0] Z) => (uint8[0,2] y) {
        y = QuantizeLinear<axis = 0>(x, P, Z) }""")
    assert "QUANTIZE" not in Lite(model).counts


def test_an_empty_tensor_may_take_any_empty_shape():
    text = "g (float[0,3] x) => (float[0,5] y) <int64[2] s = {0, 5}> { y = Reshape<allowzero = 1>(x, s) }"
    assert run(converted(parse(text)), {"x": np.zeros((0, 3), np.float32)})["y"].shape == (0, 5)


def test_codes_in_blocks_stay_in_their_shape():
    optimized(
        """g (int8[1,8] q) => (float[2,4] y) <int64[2] t = {2, 4}, float[1,1] s = {0.1}> {
        d = DequantizeLinear<axis = 1, block_size = 8>(q, s)  y = Reshape(d, t) }""",
        21,
    )


def test_a_quantizer_with_a_scale_of_zero_saturates():
    text = "g (float[20,3] x) => (int8[20,3] y) <float s = {0}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }"
    Lite(text).checked()


def test_scales_keep_their_rounding_between_large_offsets():
    optimized("""g (float[4,6] x) => (float[4,6] y) <float big = {1e9}, float s = {-0.1}> {
        a = Sub(x, big)  b = Div(a, s)  c = Mul(b, s)  y = Add(c, big) }""")


@pytest.mark.parametrize("order", ["0,2,1", "1,0,2"])
def test_a_transposed_matrix_times_a_vector_is_right_with_the_runtimes_optimizer(order):
    model = parse(f"""g (float[3,3,3] x, float[3] V) => (float[3,3] y, float[3,3,3] t) {{
        t = Transpose<perm = [{order}]>(x)  y = MatMul(t, V) }}""")
    feed = feeds_for(model)
    ((got, _),) = run_onnx(optimized(model), [feed], as_users_run=True)
    np.testing.assert_allclose(got, run(model, feed)["y"], atol=1e-5)


def test_a_result_without_elements_is_a_constant():
    text = "g (float[1,0,2] x, float[2,4] w) => (float[1,0,4] y) { y = MatMul(x, w) }"
    assert "MatMul" not in op_counts(optimized(text))


@pytest.mark.parametrize("between", ["Abs", "Identity"])
def test_offsets_keep_their_rounding_ahead_of_a_large_factor(between):
    text = f"""g (float[4] x) => (float[4] y) <float big = {{1e9}}, float one = {{1}}> {{
        a = Sub(x, one)  b = Add(a, one)  c = {between}(b)  y = Mul(c, big) }}"""
    optimized(text, feeds={"x": np.float32([1e-9, -3e-9, 2e-7, 0])})


@pytest.mark.parametrize("opset", [10, 11])
def test_a_quantized_convolution_with_a_float_bias_loads_at_an_old_opset(opset):
    model = parse("""g (uint8[1,3,2,2] q, float[4,3,1,1] W, float[4] B) => (uint8[1,4,2,2] y) <float s = {0.5}> {
        d = DequantizeLinear(q, s)  c = Conv(d, W, B)  y = QuantizeLinear(c, s) }""")
    result, feed = optimized(model, to_opset=opset), feeds_for(model)
    assert ("Sub" in op_counts(result)) == (opset == 10)
    ((got,),) = run_onnx(result, [feed], as_users_run=True)
    assert got.shape == (1, 4, 2, 2)
