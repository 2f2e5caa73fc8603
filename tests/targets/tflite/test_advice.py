"""What the user is told of nodes that have no builtin, and of what keeps a delegate away."""

import pytest

from graphport.errors import UnsupportedError
from support.lite import Lite
from support.lite_examples import from_shorthand

QUANTIZED = "q = QuantizeLinear(x, #0.1, #int8:0); a = DequantizeLinear(q, #0.1, #int8:0)"


def refusal(text):
    with pytest.raises(UnsupportedError) as caught:
        Lite(from_shorthand(text))
    return str(caught.value).splitlines()[:-1]


def test_a_node_that_only_follows_from_another_is_not_named():
    lines = refusal("g (float[2] x) => (float[2] y) { t = my.Layer(x); y = Relu(t) }")
    assert lines == ["1 node has no form among TFLite's builtins:", "  my.Layer 't'"]


def test_each_node_with_a_fault_of_its_own_is():
    assert refusal("g (float[2,2,2,2] x) { t = Det(x); y = Det(t) }")[0].startswith("2 nodes have")


def test_every_node_without_a_rule_is_named_even_where_shapes_are_lost():
    body = " ".join(f"a{n} = my.Layer(t{n}) b{n} = Relu(a{n}) t{n + 1} = Det(b{n})" for n in range(25))
    lines = refusal(f"g (float[2] t0) => (float[2] t25) {{ {body} }}")
    assert lines[1:] == [line for n in range(25) for line in (f"  my.Layer 'a{n}'", f"  Det 't{n + 1}'")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g (float[2] x) { y = Cast<to=8>(x) }", "is not a tensor of a type that TFLite has"),
        ("g (float[2] x) { y = Cast<to=13>(x) }", "it has no kernel for uint64"),
        ("g (uint64[2] x, uint64[2] z) { y = Div(x, z) }", "it has no kernel for uint64"),
        ("g (float[1] x) { y = Expand(x, #[3000000000]) }", "has a size beyond the 32 bits"),
    ],
)
def test_the_reason_is_given(text, words):
    assert words in refusal(text)[1]


@pytest.mark.parametrize(
    ("text", "warnings"),
    [
        ("g (float[2,3] x) { y = Sin(x) }", []),
        (f"g (float[2,3] x) {{ {QUANTIZED}; y = Transpose(a) }}", []),
        (
            "g (float[n,3,m] x, float[2,k] u) { y = Sin(x); y1 = Sin(u) }",
            ["with --input x=1,3,<size> --input u=2,<size>"],
        ),
        (
            "g (float[4] x, bool[4] m) { y = Compress(x, m) }",
            ["NPU delegates away, from WHERE 'y' on.", "int64, in which WHERE 'y' compute."],
        ),
        (
            "g (int64[3] i, float[2] x) { y = Gather(x, i) }",
            ["the type of 'i'. Narrow it with --io-type int32."],
        ),
        ("g (float[2,3,2,3,2] x) { y = CumSum(x, #1) }", ["which CUMSUM 'y' exceed."]),
        ("g (float[n,3,2,3,2] x) { y = CumSum(x, #1) }", ["x=1,3,2,3,2", "may let more axes merge."]),
        ("g (float[2,3,2,3,2] x) { y = Transpose(x) }", ["does each Transpose in steps of rank 4."]),
        (
            f"g (float[2,3] x) {{ {QUANTIZED}; b = Sin(a); c = Cos(b); d = Sin(c); y = Cos(d) }}",
            ["but SIN 'b', COS 'c', SIN 'd' and 1 more compute in float, which an NPU cannot."],
        ),
    ],
)
def test_warnings(text, warnings):
    said = Lite(from_shorthand(text)).warnings
    assert len(said) == len(warnings), said
    for sentence, words in zip(said, warnings, strict=True):
        assert sentence.endswith(words)
