"""Building operators with subgraphs, and copying graphs.

A body is given as a Python function over values and is traced: the nodes that it makes belong to the
subgraph, and older values that it reads are captured. It may be traced more than once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphport.graph import Facts, Graph, Model, Node, Value, sizes
from graphport.graph.nodes import next_serial
from graphport.graph.traversal import own_nodes
from graphport.ops.build import make_node

BodyFunction = Callable[..., Sequence[Value]]

#: Each loop is traced again when a shape of its state turns out to change. Deeper than this, no shape
#: is assumed to stay, which keeps nested loops from costing exponential time.
MAX_OPTIMISTIC_DEPTH = 8
_loop_depth: ContextVar[int] = ContextVar("loop_depth", default=0)


@dataclass(frozen=True)
class Body:
    """A subgraph that is yet to be traced. `inputs` give names, and the facts that the operator does not."""

    build: BodyFunction
    inputs: Sequence[Value] = ()
    name: str | None = None


def subgraph(build: BodyFunction, inputs: Sequence[Facts] = ()) -> Graph:
    """Trace `build` over new inputs with these facts. The result can be an attribute of one node."""
    return _trace(Body(build, [Value(facts) for facts in inputs]), inputs)


def branch(condition: Value, then: BodyFunction, otherwise: BodyFunction) -> tuple[Value, ...]:
    """The outputs of an If."""
    branches = {"then_branch": subgraph(then), "else_branch": subgraph(otherwise)}
    return make_node("", "If", [condition], branches, len(branches["then_branch"].outputs)).outputs


def loop(
    trips: Value | None, condition: Value | None, states: Sequence[Value], body: BodyFunction
) -> tuple[Value, ...]:
    """The outputs of a Loop. `body(step, condition, *states)` gives the condition, the states, and what to stack."""
    scalars = [Value(Facts(np.dtype(dtype), ())) for dtype in (np.int64, bool)]
    inputs = [trips, condition, *states]
    graph = _trace_loop(Body(body, [*scalars, *(Value(Facts()) for _ in states)]), inputs)
    return make_node("", "Loop", inputs, {"body": graph}, len(graph.outputs) - 1).outputs


def traced(kind: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a node with these inputs, with each `Body` traced into a graph."""

    def trace(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Body):
            return tuple(map(trace, value))
        if not isinstance(value, Body):
            return value
        if kind == "Loop":
            return _trace_loop(value, inputs)
        if kind == "Scan":
            return _trace_scan(value, [value for value in inputs if value], attributes)
        return _trace(value, [parameter.facts for parameter in value.inputs])

    return {name: trace(value) for name, value in attributes.items()}


def inline(
    graph: Graph,
    arguments: Sequence[Value] = (),
    substitutes: Mapping[Value, Value] | None = None,
    results: Sequence[Value] | None = None,
) -> list[Value]:
    """What `graph` computes from `arguments`, as new nodes with their facts inferred anew.

    `substitutes` stand in for other values: captured ones, or results of the graph's own nodes.
    `results` are the values of the graph to give, if not its outputs.
    """
    copies = {**(substitutes or {}), **dict(zip(graph.inputs, arguments, strict=True))}
    same_shapes = all(old.facts.shape in (None, new.facts.shape) for old, new in copies.items())
    return _copy(graph, graph.outputs if results is None else results, copies, same_shapes=same_shapes)


def retraced(
    model: Model, substitutes: Mapping[Value, Value] | None = None, *, same_shapes: bool = True
) -> Model:
    """A copy of the model that shares only constants with it, with its facts inferred anew.

    `substitutes` stand in for values of the main graph. An input stays one, unless a constant or a computed value
    stands in for it. Pass `same_shapes=False` if they make what was known of any shape untrue.
    """
    copies = {value: _copy_of(value, value.facts) for value in model.graph.inputs} | dict(substitutes or {})
    inputs = [copies[value] for value in model.graph.inputs]
    outputs = _copy(model.graph, model.graph.outputs, copies, same_shapes=same_shapes)
    return _with_graph(model, Graph([v for v in inputs if v.node is None and not v.is_stored], outputs))


def _with_graph(model: Model, graph: Graph) -> Model:
    graph.name = model.graph.name
    return replace(
        model,
        graph=graph,
        opsets=dict(model.opsets),
        defaults=dict(model.defaults),
        declared=dict(model.declared),
        permuted_io=dict(model.permuted_io),
        warnings=list(model.warnings),
        samples=None,
    )


def is_settled(nodes: Iterable[Node]) -> bool:
    """Whether every size is a number or follows from named ones, so that inferring again can add nothing."""
    facts = [value.facts for node in nodes for value in node.outputs]
    shapes = {each.shape for each in facts} | {
        tuple(each.sizes.flat) for each in facts if each.sizes is not None
    }
    return not any(shape is None or any(map(sizes.is_vague, shape)) for shape in shapes)


def copied(model: Model) -> Model:
    """A copy of the model that shares only constants with it. Quicker than `retraced` where it can be."""
    nodes = model.nodes()
    if any(node.subgraphs for node in nodes) or not is_settled(nodes):
        return retraced(model)
    copies = {value: _copy_of(value, value.facts) for value in model.graph.inputs}
    for node in nodes:
        inputs = [value and copies.get(value, value) for value in node.inputs]
        copy = Node(node.domain, node.op_type, inputs, node.attributes, len(node.outputs))
        copy.name, copy.extras, copy.origin = node.name, node.extras, node.origin
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.name, new.notes, new.facts, copies[old] = old.name, old.notes, old.facts, new
    interface = (
        [copies.get(value, value) for value in values] for values in (model.graph.inputs, model.graph.outputs)
    )
    return _with_graph(model, Graph(*interface))


def _copy(
    graph: Graph, results: Sequence[Value], copies: dict[Value, Value], *, same_shapes: bool
) -> list[Value]:
    for node in own_nodes(graph, results):
        copy_node(node, copies, same_shapes=same_shapes)
    return [copies.get(value, value) for value in results]


def copy_node(node: Node, copies: dict[Value, Value], *, same_shapes: bool) -> Node:
    """The node with its subgraphs, reading `copies` in place of their keys. Its results are added to them."""

    def body_of(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(body_of, value))
        if not isinstance(value, Graph):
            return value

        def build(*arguments: Value) -> list[Value]:
            known = len(copies)
            copies.update(zip(value.inputs, arguments, strict=True))
            outputs = _copy(value, value.outputs, copies, same_shapes=same_shapes)
            while len(copies) > known:  # the body may be traced again
                copies.popitem()
            return outputs

        return Body(build, value.inputs, value.name)

    inputs = [value and copies.get(value, value) for value in node.inputs]
    attributes = node.attributes
    if node.subgraphs:
        attributes = traced(node.kind, inputs, {name: body_of(value) for name, value in attributes.items()})
    copy = make_node(node.domain, node.op_type, inputs, attributes, len(node.outputs))
    _adopt(copy, node, copies, same_shapes)
    return copy


def _adopt(copy: Node, node: Node, copies: dict[Value, Value], same_shapes: bool) -> None:
    copy.name, copy.extras, copy.origin = node.name, node.extras, node.origin
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        new.name, new.notes = old.name, old.notes
        known = old.facts.without_contents()
        new.facts = new.facts.refined(known if same_shapes else known._replace(shape=None))
        copies.setdefault(old, new)


def _copy_of(value: Value, facts: Facts) -> Value:
    copy = Value(facts, value.name)
    copy.notes = value.notes
    return copy


def _trace(body: Body, facts: Sequence[Facts]) -> Graph:
    since = next_serial()
    inputs = [_copy_of(*pair) for pair in zip(body.inputs, facts, strict=True)]
    graph = Graph(inputs, body.build(*inputs), since=since)
    graph.name = body.name
    return graph


def _trace_loop(body: Body, inputs: Sequence[Value | None]) -> Graph:
    step, condition = (
        Facts(np.dtype(dtype), value.facts.shape if value.is_static else ())
        for dtype, value in zip((np.int64, bool), body.inputs, strict=False)
    )
    return _trace_states(
        body, [step, condition], [value for value in inputs[2:] if value], [], first_output=1
    )


def _trace_scan(body: Body, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Graph:
    count = attributes["num_scan_inputs"]
    slices = []
    axes = attributes.get("scan_input_axes") or [0] * count
    for value, axis, declared in zip(inputs[-count:], axes, body.inputs[-count:], strict=True):
        if shape := value.facts.shape:
            rest = tuple(size for place, size in enumerate(shape) if place != axis % len(shape))
            slices.append(Facts(value.facts.dtype, rest))
        else:  # a slice may become an output, whose rank ONNX Runtime needs
            stated = declared.facts.shape
            slices.append(Facts(value.facts.dtype, stated and tuple(sizes.unknown() for _ in stated)))
    return _trace_states(body, [], inputs[:-count], slices, first_output=0)


def _trace_states(
    body: Body, before: list[Facts], states: Sequence[Value], after: list[Facts], first_output: int
) -> Graph:
    """Assume that each state keeps its first shape, and weaken the assumption until the body upholds it."""
    declared = [value.facts.without_contents()._replace(shape=None) for value in body.inputs[len(before) :]]
    assumed = [
        state.facts.without_contents().refined(facts) for state, facts in zip(states, declared, strict=False)
    ]
    depth = _loop_depth.get()
    if depth >= MAX_OPTIMISTIC_DEPTH:
        assumed = [facts._replace(shape=None) for facts in assumed]
    loose: set[sizes.Size] = set()
    token = _loop_depth.set(depth + 1)
    try:
        while True:
            graph = _trace(body, [*before, *assumed, *after])
            results = graph.outputs[first_output : first_output + len(states)]
            upheld = [
                _weakened(facts, result.facts, loose) for facts, result in zip(assumed, results, strict=True)
            ]
            if [facts.shape for facts in upheld] == [facts.shape for facts in assumed]:
                return graph
            assumed = upheld
    finally:
        _loop_depth.reset(token)


def _weakened(assumed: Facts, result: Facts, loose: set[sizes.Size]) -> Facts:
    """`loose` holds the unknowns that already stand for a size that changes from step to step."""
    if assumed.shape is None or result.shape is None or len(assumed.shape) != len(result.shape):
        return assumed._replace(shape=None)
    shape = tuple(
        a if a == b or a in loose else sizes.unknown()
        for a, b in zip(assumed.shape, result.shape, strict=True)
    )
    loose.update(new for new, old in zip(shape, assumed.shape, strict=True) if new != old)
    return assumed._replace(shape=shape)
