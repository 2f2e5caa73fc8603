"""`--input` with another size than the file fixes. The answer is always that of the source, run on each sample."""

import contextlib

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import graphport
from graphport.api.formats import from_proto
from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import InputError, VerificationError
from graphport.readers.resizing import ways
from support import feeds_for, op_counts, parse, run
from support.caffe_files import input_layer, text_layer, write_net
from support.lite import Lite
from support.models import to_proto
from support.tensorflow_graphs import const, node, placeholder
from support.tflite_files import File, interpreter, invoke
from trust.judging import run_tflite

#: `{b}` is the batch that the model was exported with. Every input and output has it first.
ANY_BATCH = {
    "flatten": """g (float[{b},3,2,2] x, float[12,5] W) => (float[{b},5] y) <int64[2] s = {{{b},-1}}> {{
        f = Reshape(x, s)  y = MatMul(f, W) }}""",
    "channel shuffle": """g (float[{b},6,2,2] x) => (float[{b},6,2,2] y)
        <int64[5] s = {{{b},2,3,2,2}}, int64[4] t = {{{b},-1,2,2}}> {{
        a = Reshape(x, s)  c = Transpose<perm = [0,2,1,3,4]>(a)  y = Reshape(c, t) }}""",
    "windows with a mask": """g (float[{b},4,4,3] x, float[1,4,4,4] Mask) => (float[{b},16,3] y)
        <int64[6] s = {{{b},2,2,2,2,3}}, int64[3] w = {{-1,4,3}}, int64[4] m = {{{b},4,4,4}},
        int64[3] n = {{-1,4,4}}, int64[3] t = {{{b},16,3}}> {{
        a = Reshape(x, s)  c = Transpose<perm = [0,1,3,2,4,5]>(a)  q = Reshape(c, w)
        k = Transpose<perm = [0,2,1]>(q)  d = MatMul(q, k)  e = Reshape(d, m)  f = Add(e, Mask)
        h = Reshape(f, n)  p = Softmax(h)  o = MatMul(p, q)  y = Reshape(o, t) }}""",
    "time-major heads": """g (float[{b},5,6] x, float[6,6] W) => (float[{b},5,6] y)
        <int64[3] s = {{5,-1,3}}, int64[2] r = {{-1,6}}, int64[3] t = {{5,{b},6}}> {{
        a = Transpose<perm = [1,0,2]>(x)  c = Reshape(a, s)  q = Transpose<perm = [1,0,2]>(c)
        k = Transpose<perm = [1,2,0]>(c)  d = MatMul(q, k)  p = Softmax(d)  o = MatMul(p, q)
        e = Transpose<perm = [1,0,2]>(o)  f = Reshape(e, r)  h = Gemm(f, W)  i = Reshape(h, t)
        y = Transpose<perm = [1,0,2]>(i) }}""",
    "class token": """g (float[{b},3,4] x, float[1,1,4] Token) => (float[{b},4,4] y) <int64[3] s = {{{b},1,4}}> {{
        t = Expand(Token, s)  y = Concat<axis = 1>(t, x) }}""",
    "first state": """g (float[{b},5,3] x, float[1,12,3] W, float[1,12,4] R, float[1,1,4] H) => (float[{b},4] y)
        <int64[3] s = {{1,{b},4}}, int64[2] t = {{{b},4}}> {{
        a = Transpose<perm = [1,0,2]>(x)  h = Expand(H, s)
        all, last = GRU<hidden_size = 4>(a, W, R, "", "", h)  y = Reshape(last, t) }}""",
    "resize": """g (float[{b},2,2,2] x) => (float[{b},2,3,5] y) <int64[4] s = {{{b},2,3,5}}> {{
        y = Resize<mode = "linear">(x, "", "", s) }}""",
    "slice": """g (float[{b},6] x) => (float[{b},3] y) <int64[2] s = {{0,1}}, int64[2] e = {{{b},4}}> {{
        y = Slice(x, s, e) }}""",
    "expand": """g (float[{b},1,3] x) => (float[{b},2,3] y) <int64[3] s = {{{b},2,3}}> {{ y = Expand(x, s) }}""",
    "computed target": """g (float[{b},2,3] x) => (float[{b},6] y) <int64[1] i = {{0}}, int64[1] r = {{-1}}> {{
        s = Shape(x)  n = Gather(s, i)  t = Concat<axis = 0>(n, r)  y = Reshape(x, t) }}""",
    "list of chunks": """g (float[{b},4] x) => (float[{b},2] y) <int64 n = {{2}}, int64 i = {{1}}> {{
        parts = SplitToSequence<axis = 1>(x, n)  p = SequenceAt(parts, i)  y = Sin(p) }}""",
    "type of the data": """g (float[{b},3] x) => (float[{b},3] y) <int64 two = {{2}}> {{
        k = CastLike(two, x)  s = CastLike(x, x)  y = Mul(s, k) }}""",
    "loop": """g (float[{b},3] x) => (float[{b},3] y) <int64 n = {{3}}, int64[2] s = {{{b},3}}, bool go = {{1}}> {{
        z = ConstantOfShape(s)
        y = Loop(n, go, z) <body = f (int64 i, bool c, float[{b},3] h) => (bool d, float[{b},3] k) {{
            d = Identity(c)  u = Sin(h)  v = Reshape(x, s)  k = Add(u, v) }}> }}""",
}
#: Each works along the batch axis, which for one sample does no harm.
ONE_SAMPLE = {
    "squeezed": """g (float[1,3,1] x) => (float[1,3] y) <int64[1] a = {0}> {
        s = Squeeze(x)  p = Softmax<axis = 0>(s)  y = Unsqueeze(p, a) }""",
    "first row": """g (float[1,3] x, float[3,2] W) => (float[1,2] y) <int64 i = {0}, int64[2] s = {1,2}> {
        v = Gather(x, i)  p = MatMul(v, W)  y = Reshape(p, s) }""",
    "mean of all": "g (float[1,3,2] x) => (float[1,3,2] y) { m = ReduceMean(x)  y = Sub(x, m) }",
    "merged with channels": """g (float[1,3,4] x, float[3,1] B) => (float[1,12] y)
        <int64[2] s = {3,4}, int64[2] t = {1,12}> { a = Reshape(x, s)  c = Add(a, B)
        p = Softmax<axis = 0>(c)  y = Reshape(p, t) }""",
    "both sides of a product": """g (float[1,3] x) => (float[1,3,3] y) <int64[1] a = {0}> {
        p = Gemm<transA = 1>(x, x)  y = Unsqueeze(p, a) }""",
    "flipped copy": """g (float[1,2,4] x, float[2,2,1] W) => (float[1,2,4] y) { n = Neg(x)
        both = Concat<axis = 0>(x, n)  c = Conv(both, W)  y = ReduceMax<axes = [0]>(c) }""",
    "assignment": """g (float[1,3,2] x) => (float[1,3,2] y) <int64[1,2] i = {0,1}> {
        u = GatherND(x, i)  v = Sin(u)  y = ScatterND(x, i, v) }""",
    "choice by the data": """g (float[1,3] x) => (float[1,3] y) <float z = {0}> {
        m = ReduceSum<keepdims = 0>(x)  c = Greater(m, z)
        y = If(c) <then_branch = t () => (float[1,3] a) { a = Sin(x) },
            else_branch = e () => (float[1,3] b) { b = Neg(x) }> }""",
}


def shapes_of(model, size, axis=0):
    shapes = {i.name: [dim.dim_value for dim in i.type.tensor_type.shape.dim] for i in model.graph.input}
    return {name: (*shape[:axis], size, *shape[axis + 1 :]) for name, shape in shapes.items()}


def resized(model, inputs):
    options = Options(inputs=inputs)
    result = to_proto(transform(from_proto(model, options), options))
    onnx.checker.check_model(result, full_check=True)
    return result


def stacked(model, runs, axis=0):
    """Feeds for so many runs of the source in one, and their answers."""
    feeds = [feeds_for(model, seed) for seed in range(runs)]
    answers = [run(model, feed) for feed in feeds]
    return ({k: np.concatenate([row[k] for row in rows], axis) for k in rows[0]} for rows in (feeds, answers))


def assert_gives(model, feed, expected):
    for name, got in run(model, feed).items():
        assert got.shape == expected[name].shape
        np.testing.assert_allclose(got, expected[name], atol=1e-4)


def assert_batches(model, old):
    feed, expected = stacked(model, 3)
    for size in ("batch", 3 * old):
        assert_gives(resized(model, shapes_of(model, size)), feed, expected)
        Lite(model, inputs=shapes_of(model, size)).assert_gives(expected, feed)
    first = ({name: array[:1] for name, array in arrays.items()} for arrays in (feed, expected))
    assert_gives(resized(model, shapes_of(model, "?" if old == 1 else 1)), *first)


@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("name", ANY_BATCH)
def test_a_batch_equals_its_samples(name, old):
    assert_batches(parse(ANY_BATCH[name].format(b=old)), old)


@pytest.mark.parametrize("name", ONE_SAMPLE)
def test_what_one_sample_did_alone_stays_within_each(name):
    assert_batches(parse(ONE_SAMPLE[name]), 1)


@pytest.mark.parametrize(
    "name", ["flatten", "channel shuffle", "time-major heads", "windows with a mask", "type of the data"]
)
def test_a_symbolic_batch_costs_no_arithmetic_on_sizes(name):
    model = parse(ANY_BATCH[name].format(b=1))
    assert not op_counts(resized(model, shapes_of(model, "batch"))).keys() & {"Shape", "Loop", "Expand"}


@pytest.mark.parametrize("steps", [None, 0, 2])
def test_a_loop_of_zero_steps_keeps_room_for_the_batch(steps):
    given, stored = (", int64 n", "") if steps is not None else ("", "<int64 n = {0}>")
    model = parse(f"""g (float[1,2] x{given}) => (float[m,1,2] y) {stored} {{
        last, y = Loop(n, "", x) <body = f (int64 i, bool c, float[1,2] h) => (bool d, float[1,2] k, float[1,2] u) {{
            d = Identity(c)  k = Sin(h)  u = Cos(h) }}> }}""")
    feed = {"x": np.ones((3, 2), np.float32)} | ({} if steps is None else {"n": np.array(steps)})
    expected = {"y": run(model, feed | {"x": feed["x"][:1]})["y"].repeat(3, axis=1)}
    assert_gives(resized(model, {"x": ("batch", 2)}), feed, expected)
    ((y,),) = run_tflite(Lite(model, inputs={"x": ("batch", 2)}).content, [feed], ["y"])
    np.testing.assert_allclose(y, expected["y"], atol=1e-6, strict=True)


def test_other_sizes_may_be_symbolic():
    model = parse("""g (float[1,n,6] x) => (float[1,m] y) <int64[4] s = {1,0,2,3}, int64[2] t = {1,-1}> {
        a = Reshape(x, s)  c = Transpose<perm = [2,0,1,3]>(a)  y = Reshape(c, t) }""")
    x = np.arange(90, dtype=np.float32).reshape(3, 5, 6)
    expected = np.concatenate([run(model, {"x": row[None]})["y"] for row in x])
    assert_gives(resized(model, {"x": ("batch", "n", 6)}), {"x": x}, {"y": expected})


LSTM = """g (float[{steps},1,3] x, float[1,16,3] W, float[1,16,4] R, float[1,1,4] H) => (float[1,1,4] y) {{
    all, y = LSTM<hidden_size = 4>(x, W, R, "", "", H, H) }}"""


@pytest.mark.parametrize("size", [3, "n"])
def test_time_major_data_has_its_batch_second(size):
    model = parse(LSTM.format(steps=5))
    assert_gives(resized(model, shapes_of(model, size, axis=1)), *stacked(model, 3, axis=1))


@pytest.mark.parametrize("steps", [1, 5])
def test_a_first_axis_of_steps_is_no_batch(steps):
    longer = parse(LSTM.format(steps=7))
    feed = feeds_for(longer)
    assert_gives(resized(parse(LSTM.format(steps=steps)), {"x": (7, 1, 3)}), feed, run(longer, feed))


def test_a_size_that_is_called_a_length_is_no_batch():
    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Softmax<axis = 0>(x) }")
    y = run(resized(model, {"x": ("length", 3)}), {"x": np.ones((4, 3), np.float32)})["y"]
    np.testing.assert_allclose(y, np.full((4, 3), 0.25))


def test_a_dropped_batch_axis_comes_back_and_an_unchanged_input_is_shared():
    model = parse(
        """g (float[1,3] x, float[1,3] w) => (float y) { p = Mul(x, w)  y = ReduceSum<keepdims = 0>(p) }"""
    )
    x, w = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[1, 0, 2]])
    assert_gives(resized(model, {"x": ("batch", 3)}), {"x": x, "w": w}, {"y": np.float32([7, 16])})


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("g (float[2,3] x) => (float[2,3] y) { y = Softmax<axis = 0>(x) }", "Softmax 'y'"),
        ("g (float[2,3] x, float[2,3] W) => (float[2,3] y) { y = Add(x, W) }", "Add 'y'"),
        ("g (float[2,3] x) => (float[3,2] y) <int64[2] s = {3,2}> { y = Reshape(x, s) }", "Reshape 'y'"),
        ("g (float[1,3] x) => (int64[2,n] y) { y = NonZero(x) }", "NonZero 'y'"),
        ("g (float[1,3] x) => (float[1,3] y) { y = my.Own(x) }", "Own 'y'"),
        (
            "g (float[1,3] x) => (float[1,3] y) { r = RandomNormal<shape = [1,3]>()  y = Add(x, r) }",
            "RandomNormal 'r'",
        ),
    ],
)
@pytest.mark.parametrize("size", ["batch", 4])
def test_a_batch_that_cannot_be_shown_right_is_refused(text, culprit, size):
    with pytest.raises(InputError, match=f"the batch on axis 0 cannot go .* because {culprit}"):
        resized(parse(text), {"x": (size, 3)})


def reshapes(*targets):
    lists = ", ".join(f"int64[{t.count(',') + 1}] s{at} = {{{t}}}" for at, t in enumerate(targets))
    nodes = " ".join(f"r{at + 1} = Reshape(r{at}, s{at})" for at in range(len(targets)))
    ranks = ",".join("?" for _ in targets[-1].split(","))
    return parse(f"g (float[1,3,4,8] r0) => (float[{ranks}] r{len(targets)}) <{lists}> {{ {nodes} }}")


@pytest.mark.parametrize(
    ("targets", "shape"),
    [
        (["-1,96"], (1, 3, 8, 8)),
        (["1,-1,4,8"], (1, 3, 8, 8)),
        (["1,3,4,8"], (1, 3, 8, 4)),
        (["1,96"], (1, 3, "h", "w")),
        (["1,3,-1", "1,3,4,8"], (1, 3, 8, 4)),
        (["1,3,-1", "1,3,-1,8"], (1, 3, 4, 16)),
        (["-1,96"], ("batch", 3, 8, 8)),
    ],
)
def test_another_height_does_not_pass_a_reshape_that_would_scramble_it(targets, shape):
    with pytest.raises(InputError, match=f"Reshape 'r{len(targets)}'"):
        resized(reshapes(*targets), {"r0": shape})


@pytest.mark.parametrize(
    ("target", "is_right"),
    [("n, rest, four, four", False), ("n, rest, h, four", False), ("n, rest, h, w", True)],
)
def test_a_target_that_is_partly_computed_is_checked_too(target, is_right):
    model = parse(f"""g (float[n,3,4,4] x) => (float[?,?,?,?] y) <int64[1] rest = {{-1}}, int64[1] four = {{4}}> {{
        n = Shape<end = 1>(x)  h = Shape<start = 2, end = 3>(x)  w = Shape<start = 3>(x)
        t = Concat<axis = 0>({target})  y = Reshape(x, t) }}""")
    x = np.ones((2, 3, 8, 8), np.float32)
    with contextlib.nullcontext() if is_right else pytest.raises(InputError, match="Reshape 'y'"):
        assert_gives(resized(model, {"x": ("n", 3, 8, 8)}), {"x": x}, {"y": x})


def test_swapped_sizes_do_not_reach_the_weights_of_a_flattened_image():
    model = parse("g (float[1,2,4] x, float[8,3] W) => (float[1,3] y) { f = Flatten(x)  y = MatMul(f, W) }")
    with pytest.raises(InputError, match="MatMul 'y'"):
        resized(model, {"x": (1, 4, 2)})


@pytest.mark.parametrize("targets", [["1,3,-1"], ["1,0,0,2,4"], ["1,3,-1", "1,3,-1,8"]])
def test_another_height_passes_a_reshape_that_takes_it_up(targets):
    x = np.arange(288, dtype=np.float32).reshape(2, 3, 6, 8)
    (y,) = run(resized(reshapes(*targets), {"r0": (2, 3, "h", 8)}), {"r0": x}).values()
    assert y.shape[:2] == (2, 3)
    np.testing.assert_array_equal(y.ravel(), x.ravel())


def test_a_tflite_file_takes_a_batch(tmp_path):
    file, x = File(), np.random.default_rng(0).standard_normal((3, 2, 3)).astype(np.float32)
    g = file.main
    flat = g.add("RESHAPE", [g.input(x[:1]), g.constant([1, -1])], [g.tensor(shape=(1, 6))])
    g.output(g.add("SOFTMAX", [flat], [g.tensor(shape=(1, 6))], schema.SoftmaxOptionsT(1.0)))
    path = file.save(tmp_path)
    result = graphport.convert(path, tmp_path / "out.onnx", inputs={"t0": ("batch", 2, 3)})
    assert "gets its answer from the source in LiteRT" in result.report.verification.summary()
    expected = np.concatenate([invoke(interpreter(path), {"t0": row[None]})[0] for row in x])
    np.testing.assert_allclose(*run(result.path, {"t0": x}).values(), expected, atol=1e-6)


def test_rounding_that_differs_between_runtimes_is_not_taken_for_mixed_samples(tmp_path):
    def layer(at):
        return f"""q{at} = QuantizeLinear(a{at}, s, z)  d{at} = DequantizeLinear(q{at}, s, z)
            i{at} = QuantizeLinear(W{at}, w, z)  k{at} = DequantizeLinear(i{at}, w, z)
            m{at} = MatMul(d{at}, k{at})  r{at} = QuantizeLinear(m{at}, t, z)
            a{at + 1} = DequantizeLinear(r{at}, t, z)"""

    weights, layers = ", ".join(f"float[64,64] W{at}" for at in range(5)), " ".join(map(layer, range(5)))
    text = f"""g (float[1,8,64] a0, {weights}) => (float[1,8,64] a5)
        <float s = {{0.5}}, float t = {{0.75}}, float w = {{0.25}}, int8 z = {{0}}> {{ {layers} }}"""
    (path := tmp_path / "one.tflite").write_bytes(Lite(text).content)
    result = graphport.convert(path, tmp_path / "out.tflite", inputs={"a0": (2, 8, 64)})
    assert "gets its answer from the source in LiteRT" in result.report.verification.summary()


def test_a_caffe_net_takes_a_batch(tmp_path):
    text = input_layer("x", (1, 2, 3))
    text += text_layer("Reshape", "x", "y", "reshape_param { shape { dim: [1, -1] } }")
    path = graphport.convert(write_net(tmp_path, text), tmp_path / "out.onnx", inputs={"x": (4, 2, 3)}).path
    x = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    assert_gives(path, {"x": x}, {"y": x.reshape(4, 6)})


def test_a_tensorflow_graph_takes_a_batch(tmp_path):
    text = placeholder("x", 1, 2, 3) + const("s", [1, -1]) + node("y", "Reshape", "x", "s")
    (path := tmp_path / "graph.pbtxt").write_text(text)
    result = graphport.convert(path, tmp_path / "out.onnx", inputs={"x": (-1, 2, 3)})
    x = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    assert_gives(result.path, {"x": x}, {"y": x.reshape(4, 6)})


@pytest.mark.parametrize(("old", "new"), [(1, "batch"), (1, 2), (3, 2), (2, 5)])
def test_verification_finds_samples_that_were_mixed(old, new, tmp_path, monkeypatch):
    onnx.save(parse(f"g (float[{old},3] x) => (float[{old},3] y) {{ y = Softmax(x) }}"), tmp_path / "in.onnx")
    arguments = tmp_path / "in.onnx", tmp_path / "out.onnx"
    verdict = graphport.convert(*arguments, inputs={"x": (new, 3)}).report.verification
    assert verdict.status == "verified"
    assert verdict.reader_checked
    assert "gets its answer from the source in ONNX Runtime" in verdict.summary()

    def mixing(_):
        yield ways.Way([0], [0], lambda x: [ways.op("Softmax", x, axis=0)])

    monkeypatch.setitem(ways.WAYS, "Softmax", mixing)
    with pytest.raises(VerificationError, match="another answer in a batch"):
        graphport.convert(*arguments, inputs={"x": (new, 3)})


def test_a_vector_of_quantized_weights_stays_a_vector(tmp_path):
    """As a matrix, ONNX Runtime's optimizer would fuse it into a product that rounds the other operand to 8 bits."""
    text = """g (float[1,1,5] x) => (float[1,1] y) <int8[5] q = {1,-2,3,4,5}, float step = {0.3}> {
        w = DequantizeLinear(q, step)  t = Transpose<perm = [1,0,2]>(x)  y = MatMul(t, w) }"""
    graphport.convert(parse(text, 21), tmp_path / "out.onnx", inputs={"x": (3, 1, 5)}, verify=False)
    assert [5] in [list(tensor.dims) for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer]
