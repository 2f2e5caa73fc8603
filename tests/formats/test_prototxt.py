import pytest

from graphport.errors import InputError
from graphport.formats import prototxt

CLEAN = 'layer {\n  name: "größe#1"\n  dim: 16\n  dim: -2\n  eps: 0.5\n  on: true\n  pool: AVE\n}\n'


def contents(net):
    layer = net.message("layer")
    found = layer.text("name"), layer.integers("dim"), layer.number("eps"), layer.flag("on")
    return *found, layer.choice("pool", ["MAX", "AVE"]), list(net.unread())


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", ' # a { and a "\n').encode(),
        "# 卷积层\n".encode("gbk") + CLEAN.encode(),
        CLEAN.replace('"', "'").replace(" {", ": {").encode(),
        rb"""layer<name:"gr\303\266" '\xc3\x9fe#1';dim:[0x10,- 2],dim:[] eps:5e-1f on:t pool:1>""",
        b'layer: [{ name: "gr\\u00f6\\u00dfe#1" dim: 020 eps: .5 dim: -2 on: True pool: AVE }]',
    ],
)
def test_every_syntax_variant_reads_as_the_clean_file(saved, tmp_path):
    (tmp_path / "net").write_bytes(saved)
    assert contents(prototxt.read(tmp_path / "net")) == ("größe#1", [16, -2], 0.5, True, "AVE", [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n\nb {\n c: 1\n", "line 3: the block that opens here has no closing '}'"),
        ("a {\n}\n}", "line 3: expected the name of a field, found '}'"),
        ("a <\n}", "line 2: expected the name of a field"),
        ("a: 1\nb 2", "line 2: expected ':' or '{' after 'b', found '2'"),
        ("a:", "line 1: expected a value for 'a', found the end of the file"),
        ("a: [1 2]", "line 1: expected ',' or ']'"),
        ('\na: "open\nb: 1', "line 2: a string lacks its closing quote"),
        ('a: "\\U99999999"', "line 1: a string .* bad escape"),
        ("a {" * 100_000, "nested more than 64 deep"),
    ],
    ids=range(9),
)
def test_a_syntax_error_gives_its_line(text, message):
    with pytest.raises(InputError, match=message):
        prototxt.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nn: 1.5", r"n \(line 2\) must be a 32-bit integer, not '1.5'"),
        ("n: 4294967296", "32-bit"),
        ("n: '1'", "without quotes"),
        ("n { }", "not a block"),
        ("n: 1\nn: 1", r"n \(line 2\) is given 2 times"),
        ("m: 1", "n is missing"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        prototxt.parse(text).integer("n")


def test_a_message_knows_what_was_not_read():
    net = prototxt.parse("a { b: 1\n c: 2 d: 3 }\n e { f: 4 } g: 5")
    net.message("a").integer("b")
    net.ignore("g")
    assert list(net.unread(but=["d"])) == ["a.c (line 2)", "e (line 3)"]
