"""Refusing a model that no input can run, before any work is done on it.

A node is a suspect if its operands do not fit. It counts only if every run reaches it: exporters leave nodes in
branches that the model's sizes never take. And runtimes accept more than the standard does, such as a window that
is larger than its input, so ONNX Runtime has the last word: a suspect that it runs is let through.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from graphport.errors import InputError, listed, suggest
from graphport.graph import Array, Graph, Model, Node, NotKnown, Value, schemas
from graphport.ops.evaluation import lone_node
from graphport.ops.shapes.registry import HANDLERS
from graphport.ops.validity import flaw
from graphport.ops.versions import LEGACY

#: The domains whose operators the standard lists.
_STANDARD_DOMAINS = ("", "ai.onnx.ml")
#: No larger input is made up to try a suspect.
_MOST_ELEMENTS = 1 << 26


def require_runnable(model: Model, *, resized: bool = False) -> None:
    """Raise `InputError` about all nodes that are of no known operator, or the first that ends every run."""
    nodes = model.nodes()
    kinds = {node.kind: node for node in nodes}
    unknown = {
        kind: _namesake(n) for kind, n in kinds.items() if _is_unknown(n) and not _is_in_onnx_runtime(n)
    }
    if unknown:
        lines = [
            f"{node.full_label} is no operator of the ONNX standard.{unknown[node.kind]}"
            for node in nodes
            if node.kind in unknown
        ]
        way_out = "Give a custom operator a domain of its own, or cut it off with --output or --input."
        raise InputError(listed("The model is invalid:", lines, way_out))
    by_graph: defaultdict[Graph | None, list[Node]] = defaultdict(list)
    for node in _trusted(nodes):
        by_graph[node.graph].append(node)
    if fault := _first_fault(model.graph, by_graph):
        if resized:
            raise InputError(
                f"With the sizes that --input gives, {fault}. Choose sizes that the model can take."
            )
        raise InputError(f"The model is invalid: {fault}. Export the model again.")


def _namesake(node: Node) -> str:
    known = (schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == node.domain)
    close = suggest(node.op_type, known)
    return close if "Did you mean" in close else ""


def _is_unknown(node: Node) -> bool:
    if node.domain not in _STANDARD_DOMAINS or node.kind in HANDLERS:
        return False
    return not (onnx.defs.has(node.op_type, node.domain) if node.domain else schemas.schema(node.op_type))


def _is_in_onnx_runtime(node: Node) -> bool:
    """It keeps some operators of its own in the standard domain, and some that the standard has dropped."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    return any(
        (known.domain, known.name) == (node.domain, node.op_type) for known in get_all_operator_schema()
    )


def _trusted(nodes: list[Node]) -> Iterator[Node]:
    """Behind an unknown operator, shapes are only what the file declares, which is often stale."""
    doubtful: set[Value] = set()
    for node in nodes:
        is_foreign = node.domain and node.domain != LEGACY and node.kind not in HANDLERS
        if is_foreign or _is_unknown(node) or (doubtful and not doubtful.isdisjoint(node.operands())):
            doubtful.update(node.outputs)
        else:
            yield node


def _first_fault(graph: Graph, by_graph: defaultdict[Graph | None, list[Node]]) -> str | None:
    for node in by_graph[graph]:
        if node.subgraphs:
            faults = [_first_fault(body, by_graph) for body in _one_of_which_runs(node)]
            if faults and all(faults):
                return faults[0]
        elif (reason := flaw(node, quick=True)) and not _runs(node):
            return f"{node.label} cannot run ({reason})"
    return None


def _one_of_which_runs(node: Node) -> tuple[Graph, ...]:
    if node.kind == "If":
        if (condition := node.input(0).constant) is None:
            return node.subgraphs
        return (node.attr("then_branch" if condition.any() else "else_branch"),)
    if node.kind == "Loop":
        controls = [value.constant for value in node.inputs[:2] if value]
        return node.subgraphs if all(c is not None and (c > 0).all() for c in controls) else ()
    if node.kind == "Scan":
        return node.subgraphs if node.given[-1].is_static and 0 not in node.given[-1].shape else ()
    return ()


def _runs(node: Node) -> bool:
    """Whether ONNX Runtime runs the node alone. That is asked in a child process, which it may take down."""
    from graphport.runtimes.process import Program, RunFailure, Session

    try:
        inputs = [_example(x) if x else None for x in node.inputs]
    except NotKnown:
        return False
    if node.domain not in ("", LEGACY) or (alone := lone_node(node, inputs)) is None:
        return False
    model, feed = alone
    outputs = [info.name for info in model.graph.output]
    path = str(Path(__file__).absolute())  # it names a folder for weights, of which there are none
    try:
        with Session(
            Program("onnx", {"path": path, "content": model.SerializeToString(), "outputs": outputs})
        ) as run:
            run.run(feed)
    except RunFailure:
        return False
    return True


def _example(x: Value) -> Array:
    """Its contents as far as they are known, and else zeros. A symbolic size is 1."""
    if x.constant is not None:
        return x.constant
    shape = [size if isinstance(size, int) else 1 for size in x.shape]
    if math.prod(shape) > _MOST_ELEMENTS:
        raise NotKnown("content", x)
    if x.facts.sizes is None:
        return np.zeros(shape, x.dtype)
    return np.array([size if isinstance(size, int) else 1 for size in x.elements], x.dtype).reshape(shape)
