"""The examples of the rules, in `tests/passes/examples/*.txt`, and the ways to fork them.

An example is a heading and a graph in ONNX text:

    == merge_transposes -> Transpose=1          the rule fires, and these operators are left
    == not merge_transposes                     the rule must not fire
    == fuse_gelu opset=20 -> Gelu=1             with another opset than 17, or other options as name=value
"""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import helper

from support.models import parse


@dataclass
class Example:
    label: str
    rule: str
    fires: bool
    options: dict
    counts: dict | None
    model: onnx.ModelProto


def examples(folder=Path(__file__).parents[1] / "passes" / "examples"):
    for label, heading, text in blocks(folder):
        model = parse(text, heading.options.pop("opset", 17))
        yield Example(label, heading.rule, heading.fires, heading.options, heading.counts, model)


class Heading(NamedTuple):
    rule: str
    fires: bool
    options: dict
    counts: dict | None


def blocks(folder):
    """The label, the heading and the text of each example in a folder."""
    for file in sorted(folder.glob("*.txt")):
        for number, block in enumerate(
            re.split(r"^== ", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
        ):
            line, _, text = block.partition("\n")
            left, arrow, right = line.partition("->")
            name, *settings = left.removeprefix("not ").split()
            counts = _pairs(right.split()) if arrow else None
            heading = Heading(name, not left.startswith("not "), _pairs(settings), counts)
            yield f"{file.stem}-{number}-{name}", heading, text


def forks(model):
    """The model with each inner value, and each weight, also an output, read by another node, or read in an If."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    infos = [info for info in inferred.graph.value_info if info.type.tensor_type.HasField("shape")]
    infos += [
        helper.make_tensor_value_info(t.name, t.data_type, t.dims)
        for t in model.graph.initializer
        if t.name[0].isupper()
    ]
    for info in infos:
        for way in (_as_output, _read_again, _captured):
            copy = onnx.ModelProto()
            copy.CopyFrom(model)
            way(copy.graph, info)
            yield f"{info.name}{way.__name__}", copy


def _as_output(graph, info):
    graph.node.append(helper.make_node("Identity", [info.name], ["forked"]))
    graph.output.append(onnx.ValueInfoProto(name="forked", type=info.type))


def _read_again(graph, info):
    """Through an operator that no rule sees through, for any type and shape."""
    graph.node.append(helper.make_node("SequenceConstruct", [info.name], ["fork_list"]))
    graph.node.append(helper.make_node("ConcatFromSequence", ["fork_list"], ["forked"], axis=0, new_axis=1))
    rank = len(info.type.tensor_type.shape.dim) + 1
    graph.output.append(
        helper.make_tensor_value_info("forked", info.type.tensor_type.elem_type, [None] * rank)
    )


def _captured(graph, info):
    def branch(name):
        copy = helper.make_node("Identity", [info.name], [name])
        return helper.make_graph([copy], name, [], [onnx.ValueInfoProto(name=name, type=info.type)])

    graph.input.append(helper.make_tensor_value_info("fork_flag", onnx.TensorProto.BOOL, []))
    graph.node.append(
        helper.make_node(
            "If", ["fork_flag"], ["forked"], then_branch=branch("fork_a"), else_branch=branch("fork_b")
        )
    )
    graph.output.append(onnx.ValueInfoProto(name="forked", type=info.type))


def _pairs(words):
    return {
        key: ast.literal_eval(value or "True") for key, _, value in (word.partition("=") for word in words)
    }
