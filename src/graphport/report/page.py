"""The report as one HTML file that needs nothing else.

All that comes from the model travels as JSON, and the script puts it into the page as text only.
"""

import base64
import hashlib
from collections import Counter
from importlib.resources import files
from typing import Any

from graphport.graph import Model, Node, Value
from graphport.graph.traversal import is_rewritten, sources
from graphport.report import to_json
from graphport.report.drawing import draw
from graphport.report.inspection import end_of
from graphport.report.summary import Report

MAX_ATTRIBUTE_CHARACTERS = 120


def page(report: Report, source: Model, result: Model) -> str:
    before, after = source.nodes(), result.nodes()
    kept = Counter(_identity(node) for node in after if not is_rewritten(node))
    changed = {node for node in after if is_rewritten(node)}
    for node in before:
        if kept[_identity(node)] > 0:
            kept[_identity(node)] -= 1
        else:
            changed.add(node)
    contents = {
        "report": report.as_dict(),
        "verdict": report.verification.summary() if report.verification else "Not verified (--no-verify).",
        "graphs": [_graph(source, before, changed), _graph(result, after, changed)],
    }
    template, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = to_json(contents).replace("<", "\\u003c")
    return template.format(style=style, script=script, digest=digest, data=data)


def _identity(node: Node) -> tuple[str, ...]:
    return node.kind, *sources(node)


def _graph(model: Model, nodes: list[Node], changed: set[Node]) -> dict[str, Any]:
    boxes = [_end(value.name or "", value, "input") for value in model.graph.inputs]
    numbers: dict[Value, int] = {value: number for number, value in enumerate(model.graph.inputs)}
    edges: dict[tuple[int, int], None] = {}

    def add(box: dict[str, Any], operands: list[Value]) -> None:
        edges.update(dict.fromkeys((numbers[value], len(boxes)) for value in operands if value in numbers))
        boxes.append(box)

    for node in nodes:
        add(_box(node, model, node in changed), list(node.operands()))
        numbers.update(dict.fromkeys(node.outputs, len(boxes) - 1))
    for name, value in zip(model.output_names, model.graph.outputs, strict=True):
        add(_end(name, value, "output"), [value])
    drawing = draw(len(boxes), list(edges))
    return {
        "boxes": [{**box, "at": place} for box, place in zip(boxes, drawing.places, strict=True)],
        "edges": [[*edge, drawing.bends.get(edge, [])] for edge in edges],
    }


def _end(name: str, value: Value, role: str) -> dict[str, Any]:
    facts = [["type", str(end_of(name, value))]]
    return {
        "title": role,
        "name": name,
        "label": "",
        "mark": "end",
        "sources": [f"{role} {name}"],
        "facts": facts,
    }


def _box(node: Node, model: Model, is_changed: bool) -> dict[str, Any]:
    def tensor(value: Value) -> str:
        return f"{value.name or ''} {end_of('', value)}{' constant' * value.is_stored}".strip()

    facts = [["reads", tensor(value)] for value in node.given] + [
        ["gives", tensor(value)] for value in node.outputs
    ]
    if not node.subgraphs:
        facts += [[name, str(value)[:MAX_ATTRIBUTE_CHARACTERS]] for name, value in node.attributes.items()]
    if node.graph is not None and node.graph is not model.graph:
        facts.append(["inside", node.graph.name or "a subgraph"])
    return {
        "title": node.op_type,
        "name": node.name or node.output.name or "",
        "label": node.label,
        "mark": "changed" if is_changed else "kept",
        "sources": sources(node),
        "facts": facts,
    }
