"""The report as one HTML file that needs nothing else.

All that comes from the model travels as JSON, and the script puts it into the page as text only.
"""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any

from graphport.graph import Model, Node, Value
from graphport.graph.traversal import is_rewritten, sources
from graphport.report import to_json
from graphport.report.drawing import draw
from graphport.report.inspection import summarize_tensor
from graphport.report.summary import Report
from graphport.report.text import NOT_VERIFIED, in_units
from graphport.rewrite.journal import Rewrite
from graphport.rewrite.registry import STEPS

MAX_ATTRIBUTE_CHARACTERS = 120
#: A constant of at most this many elements is shown with its contents.
MAX_SHOWN_ELEMENTS = 8

Box = dict[str, Any]


def page(report: Report, source: Model, result: Model, rewrites: Iterable[Rewrite]) -> str:
    rules_at: dict[str, dict[str, None]] = defaultdict(dict)
    for rewrite in rewrites:
        rules_at[rewrite.node][rewrite.rule] = None
    changed = _changed(source.nodes(), result.nodes())
    sides = report.before, report.after
    contents = {
        "report": report.as_dict(),
        "verdict": report.verification.summary() if report.verification else NOT_VERIFIED,
        "figures": {
            "Nodes": [f"{side.nodes:,}" for side in sides],
            "Transposes": [f"{side.transposes:,}" for side in sides],
            "Weights": [in_units(side.weight_bytes) for side in sides],
        },
        "identities": {name: STEPS[name].identity for name in report.rewrites if name in STEPS},
        "graphs": [_graph(model, changed, rules_at) for model in (source, result)],
    }
    script = _asset("pane.js") + _asset("page.js")
    return _asset("page.html").format(
        style=_asset("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=to_json(contents).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _changed(before: Sequence[Node], after: Sequence[Node]) -> set[Node]:
    """The nodes of the result that an edit made, and those of the source that have no twin among the others."""
    untouched = [node for node in after if not is_rewritten(node)]
    twins = Counter((node.kind, *sources(node)) for node in untouched)
    names = {node.name for node in untouched}
    changed = set(after) - set(untouched)
    # One layer of the source may be read as several nodes of a kind. The one that kept its name is the twin.
    for node in sorted(before, key=lambda node: node.name not in names):
        identity = node.kind, *sources(node)
        twins[identity] -= 1
        if twins[identity] < 0:
            changed.add(node)
    return changed


def _graph(model: Model, changed: set[Node], rules_at: Mapping[str, Iterable[str]]) -> dict[str, Any]:
    boxes = [_io_box(value.name or "", value, "input") for value in model.graph.inputs]
    makers = {value: number for number, value in enumerate(model.graph.inputs)}
    edges: dict[tuple[int, int], None] = {}

    def add(box: Box, operands: Iterable[Value]) -> None:
        edges.update(dict.fromkeys((makers[value], len(boxes)) for value in operands if value in makers))
        boxes.append(box)

    for node in model.nodes():
        box = {
            "title": node.op_type,
            "name": node.name or node.output.name or "",
            "label": node.label,
            "mark": "changed" if node in changed else "kept",
            "sources": sources(node),
            "facts": [*(["rule", rule] for rule in rules_at.get(node.label, ())), *_facts(node, model)],
        }
        add(box, node.operands())
        makers.update(dict.fromkeys(node.outputs, len(boxes) - 1))
    for name, value in zip(model.output_names, model.graph.outputs, strict=True):
        add(_io_box(name, value, "output"), [value])
    drawing = draw(len(boxes), list(edges))
    return {
        "boxes": [{**box, "at": place} for box, place in zip(boxes, drawing.places, strict=True)],
        "edges": [[*edge, drawing.bends.get(edge, [])] for edge in edges],
    }


def _io_box(name: str, value: Value, role: str) -> Box:
    label, facts = f"{role} {name!r}", [["type", str(summarize_tensor(name, value))]]
    return {"title": role, "name": name, "label": label, "mark": "io", "sources": [label], "facts": facts}


def _facts(node: Node, model: Model) -> list[list[str]]:
    facts = [["reads", _tensor(value)] for value in node.given]
    facts += [["gives", _tensor(value)] for value in node.outputs]
    if not node.subgraphs:
        facts += [[name, str(value)[:MAX_ATTRIBUTE_CHARACTERS]] for name, value in node.attributes.items()]
    if node.graph is not None and node.graph is not model.graph:
        facts.append(["inside", node.graph.name or "a subgraph"])
    return facts


def _tensor(value: Value) -> str:
    words = [str(summarize_tensor("", value)), value.name]
    if value.is_stored:
        array = value.array
        is_shown = array.size <= MAX_SHOWN_ELEMENTS and array.dtype.kind in "biuf"
        words.append("= " + ", ".join(map(str, array.flat)) if is_shown else "(constant)")
    return " ".join(filter(None, words))
