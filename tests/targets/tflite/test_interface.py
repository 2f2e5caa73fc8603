"""The inputs and outputs of a TFLite file."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import InputError
from graphport.graph import Graph, Model
from graphport.ops import op, placeholder
from support.lite import Lite
from support.lite_examples import from_shorthand


def io_types(lite):
    details = (lite.main.tensors[index] for index in (*lite.main.inputs, *lite.main.outputs))
    return {tensor.name.decode(): {0: "float32", 2: "int32", 4: "int64"}[tensor.type] for tensor in details}


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ("seq(float[2]) x", "is not a tensor"),
        ("string[2] x", "is of string"),
        ("float[3000000000] x", "Input 'x' has a size beyond the 32 bits"),
        ("float[] x", "needs the rank of input 'x'"),
    ],
)
def test_inputs_that_tflite_cannot_take(declared, words):
    with pytest.raises(InputError, match=words):
        Lite(f"g ({declared}, float u) => (float y) {{ y = Neg(u) }}")


def test_a_default_becomes_a_constant():
    lite = Lite(from_shorthand("g (float[2] x, float[2] u = {1, 2}) { y = Add(x, u) }"))
    assert lite.run({"x": np.ones(2, np.float32)})["y"].tolist() == [2, 3]


def test_the_state_of_a_training_step_stays_an_input():
    state = placeholder("w", np.float32, [2])
    step = Model(Graph([state], [op("Neg", state)]), ("w/next",), {}, {"w": np.ones(2, np.float32)})
    step.state = {"w": "w/next"}
    assert [x.name for x in transform(step, Options(), "tflite").graph.inputs] == ["w"]


@pytest.mark.parametrize(
    ("text", "narrowed"),
    [
        ("g (int64[2] i, float[3] x) { y = Gather(x, i) }", {"i": "int32", "x": "float32", "y": "float32"}),
        ("g (float[3] x) { y = ArgMax(x); y1 = Neg(x) }", {"x": "float32", "y": "int32", "y1": "float32"}),
    ],
)
def test_only_io_type_int32_narrows_and_only_int64(text, narrowed):
    assert io_types(Lite(from_shorthand(text), io_type="int32")) == narrowed
    assert io_types(Lite(from_shorthand(text))) == {
        k: v.replace("int32", "int64") for k, v in narrowed.items()
    }


@pytest.mark.parametrize(
    ("text", "copies"),
    [
        ("g (float[2] x) { y = Neg(x) }", {}),
        ("g (float[2] x) => (float[2] x) {}", {}),
        ("g (float[2] x) { y = Identity(x) }", {"RESHAPE": 1}),
        ("g (float[n,m] x) { y = Identity(x) }", {"RESHAPE": 1, "SHAPE": 1}),
        ("g (float[2] x) => (float[2] y) <float[2] y = {1, 2}> {}", {"RESHAPE": 1}),
        ("g (float[2] x) { y = DequantizeLinear(#int8:[1,2], #0.5) }", {"RESHAPE": 1}),
        (
            """g (float[2] x, bool c) { t = Neg(x); y1 = Abs(t)
            y = If(c) <then_branch=a () => (float[2] r) { r = Identity(t) },
            else_branch=b () => (float[2] s) { s = Abs(x) }> }""",
            {"RESHAPE": 1},
        ),
    ],
)
def test_an_output_is_copied_only_if_it_has_no_tensor_of_its_own(text, copies):
    counts = Lite(from_shorthand(text)).checked().counts
    assert {name: count for name, count in counts.items() if name in ("RESHAPE", "SHAPE")} == copies


def test_states_that_a_loop_swaps_are_copied():
    text = """g (float[2] x, float[2] u, int64 n) { y, y1 = Loop(n, "", x, u) <body=
        b (int64 i, bool c, float[2] p, float[2] q) => (bool d, float[2] q, float[2] p) { d = Identity(c) }> }"""
    feeds = {"x": np.float32([1, 2]), "u": np.float32([3, 4]), "n": np.array(3)}
    assert Lite(from_shorthand(text)).checked(feeds).counts["RESHAPE"] >= 2


def test_a_seed_is_written_only_if_the_source_has_one():
    def seeds(attribute):
        lite = Lite(from_shorthand(f"g (float x) {{ y = RandomUniform<shape=[3]{attribute}>() }}"))
        return lite.main.operators[0].builtinOptions.seed, lite.main.operators[0].builtinOptions.seed2

    assert seeds("") == (0, 0) != seeds(", seed=0.")


@pytest.mark.parametrize(("name", "code", "holder"), [("float8e4m3fn", 17, "float32"), ("int4", 22, "int8")])
def test_a_short_type_is_held_in_a_wider_one_with_a_warning(name, code, holder):
    lite = Lite(f"g ({name}[3] x) => ({name}[3] y) {{ f = Cast<to=1>(x) n = Neg(f) y = Cast<to={code}>(n) }}")
    x = np.array([-7, 0, 3], holder)
    lite.assert_gives({"y": -x}, {"x": x})
    assert [warning.split(",")[0] for warning in lite.warnings] == [
        f"'{n}' is {holder} in the file" for n in "xy"
    ]


def test_an_output_that_is_a_sequence_is_refused():
    with pytest.raises(InputError, match="Output 'y' is not a tensor"):
        Lite("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }")


@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_a_constant_output_states_its_scale(io_type):
    text = "g () { y = DequantizeLinear(#int8:[3,-4], #0.5, #int8:1) }"
    lite = Lite(from_shorthand(text), io_type=io_type)
    codes = lite.main.tensors[lite.main.outputs[0]].quantization
    interpreter = Interpreter(model_content=lite.content)
    interpreter.allocate_tensors()
    interpreter.invoke()
    got = interpreter.get_tensor(lite.main.outputs[0])
    assert got.dtype == io_type
    assert ((got - codes.zeroPoint) * codes.scale).tolist() == [1, -2.5]
