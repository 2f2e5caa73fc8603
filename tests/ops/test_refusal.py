"""A model that no input can run is refused by node, and one that runs never is."""

import pytest

import graphport
from graphport.errors import InputError
from support import feeds_for, run
from support.lite_examples import from_shorthand

ENDS = "g (float[2,3] a, float[n,4] b, float[1,4,3,3] x, float[2,3,1,1] W, float[3] V, bool c, int64[2,4] i)"
WRONG = "g () => (float[?,?] r) { r = MatMul(a, a) }"
RIGHT = "g () => (float[?,?] r) { r = Relu(a) }"
BODY = """g (int64 k, bool go, float[?,?] s) => (bool on, float[?,?] r) {
    on = Identity(go); f = Cast <to=1> (k); h = Add(a, f); r = MatMul(h, a) }"""


def model(body):
    return from_shorthand(f"{ENDS} {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Add(a, b)", "do not broadcast"),
        ("y = Add(b, i)", "mixes float32 and int64"),
        ("y = Where(c, a, b)", "do not broadcast"),
        ("y = MatMul(b, a)", "4 columns with 2 rows"),
        ("y = MatMul(x, W)", "3 columns with 1 rows"),
        ("y = Gemm <transB=1> (a, b)", "3 columns with 4 rows"),
        ("y = Gemm <transB=1> (a, a, V)", "does not broadcast to"),
        ('y = Einsum <equation="ij,kj->ik"> (a, b)', "sizes 3 and 4"),
        ("y = Conv(x, W)", "4 channels, but weights for 3"),
        ("y = ConvTranspose(x, W)", "4 channels, but weights for 2"),
        ("y = Conv(a, W)", "input has rank 2"),
        ("k = Pad(x, #[0,0,0,0,0,0,2,2]); y = Conv(x, k)", "larger than the input"),
        ("y = BatchNormalization(x, V, V, V, V)", "4 channels"),
        ("y = LayerNormalization(b, V)", "does not broadcast to"),
        ("y = QuantizeLinear(x, V)", "4 channels"),
        ("y = Concat <axis=0> (a, b)", "cannot join"),
        ("y = Concat <axis=0> (a, V)", "cannot join"),
        ("y = Reshape(a, #[4,-1])", "6 elements do not fill"),
        ("y = Reshape(b, #[0,5])", "number of elements"),
        ("y = Squeeze(a, #[1])", "has the size 3"),
        ("y = Transpose <perm=[0,2,1]> (a)", "permutation"),
        ("y = Flatten <axis=3> (a)", "outside rank"),
        ("y = Softmax <axis=2> (a)", "outside rank"),
        ("y = CumSum(a, #2)", "outside rank"),
        ("y, y1 = Split <axis=1> (a, #[2,2])", "splits 3 elements"),
        ("y = Expand(a, #[2,4])", "do not broadcast"),
        ("y = Gather(a, #[2])", "outside an axis of size 2"),
        ("y = GatherND(a, #[[1,3]])", "outside an axis of size 3"),
        ("y = GatherElements(a, i)", "reach past"),
        ("y = ScatterElements(a, i, a)", "do not belong together"),
        ("y = ScatterND(a, #[[0]], a)", "its updates"),
        ("y = DepthToSpace <blocksize=3> (x)", "do not divide"),
        ("y = Clip(a, V)", "single numbers"),
        ("y, y1 = TopK(a, #[4])", ""),
        ("y = ReverseSequence(a, #[1,1])", "3 sequences"),
        ("s = Unsqueeze(a, #[0]); y = RNN <hidden_size=2> (s, s, s)", "2 units"),
    ],
)
def test_sizes_that_do_not_fit(body, reason, tmp_path):
    source = model(body)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(source, feeds_for(source))
    with pytest.raises(InputError, match=f"{source.graph.node[-1].op_type} 'y' cannot run .*{reason}"):
        graphport.convert(source, tmp_path / "out.onnx", verify=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "body",
    [
        f"y = If(c) <then_branch={WRONG}, else_branch={WRONG}>",
        f"y = If(#bool:False) <then_branch={RIGHT}, else_branch={WRONG}>",
        f'y = Loop(#2, "", a) <body={BODY}>',
    ],
)
def test_a_subgraph_that_every_run_enters(body):
    with pytest.raises(InputError, match="MatMul 'r' cannot run"):
        graphport.optimize(model(body), verify=False)


@pytest.mark.parametrize(
    "body",
    [
        f"y = If(c) <then_branch={RIGHT}, else_branch={WRONG}>",
        f"y = If(#bool:True) <then_branch={RIGHT}, else_branch={WRONG}>",
        f'y = Loop("", c, a) <body={BODY}>',
        f'y = Loop(#0, "", a) <body={BODY}>',
        "unused = MatMul(a, a); y = Relu(a)",
        "y = MaxPool <kernel_shape=[4,4], strides=[2,2]> (x)",
        "y = MatMul(a, b)",
    ],
)
def test_what_some_input_runs_is_converted(body):
    assert graphport.optimize(model(body), verify=False).output_names == ["y"]


def test_a_declared_shape_behind_an_unknown_operator_may_be_stale():
    source = from_shorthand(
        "g (float[2,3] a) => (float[2,3] y) <float[9,9] t> { t = my.Layer(a); y = Add(t, a) }"
    )
    assert graphport.optimize(source, verify=False).output_names == ["y"]


def test_sizes_from_the_flag_are_blamed(tmp_path):
    with pytest.raises(InputError, match=r"sizes that --input gives, MatMul 'y'.*3 columns with 5 rows"):
        graphport.convert(model("y = MatMul(a, b)"), tmp_path / "out.tflite", inputs={"b": (5, 4)})


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_an_unknown_standard_operator(suffix, tmp_path):
    source = model("t = Neg(a); y = Rellu(t)")
    with pytest.raises(
        InputError, match=r"Rellu 'y' is no operator of the ONNX standard\. Did you mean 'Relu'"
    ):
        graphport.save(source, tmp_path / f"out{suffix}")
    graphport.convert(source, tmp_path / f"out{suffix}", outputs=["t"], verify=False)


def test_every_unknown_standard_operator_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Rellu 't' .*\n  Frob 'u' .*\n  Rellu 'y'"):
        graphport.save(model("t = Rellu(a); u = Frob(t); y = Rellu(u)"), tmp_path / "out.onnx")


def test_an_operator_that_onnx_runtime_adds_to_the_standard_domain():
    source = from_shorthand(
        "g (float[2,3] a, float[3] V) => (float[2,3] y) { y = SimplifiedLayerNormalization(a, V) }"
    )
    assert graphport.optimize(source).report.verification.status == "verified"
