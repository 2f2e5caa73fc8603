"""Moves that add subgraphs. Their bodies capture whatever the graph holds."""

import numpy as np
from onnx import helper

from trust.graphs.moves import any_axis, maybe, move, need, same_shape_chain
from trust.graphs.tensors import needed


def _body(g, nodes, inputs, outputs):
    kept, _ = needed(nodes, outputs)
    return helper.make_graph(
        kept, f"body{len(g.tensors)}", [t.info() for t in inputs], [t.info() for t in outputs]
    )


def _flag(g):
    if g.chance(0.3):
        return g.constant(g.chance(0.5))
    return g.input([], bool, [np.array(value) for value in g.sample([True, False], 2)])


@move("control", 3)
def branch(g, x):
    count, branches = g.one_of(1, 1, 2), {}
    for name in ("then_branch", "else_branch"):
        with g.scope() as nodes:
            outputs = [same_shape_chain(g, x, g.randint(0, 4)) for _ in range(count)]
            outputs[0] = branch(g, outputs[0]) if g.chance(0.1) else outputs[0]
        branches[name] = _body(g, nodes, [], outputs)
    return g.choice(g.add_many("If", count, _flag(g), **branches))


@move("control", 2)
def loop(g, x):
    trips = g.constant(np.int64(g.one_of(1, 2, 3))) if g.chance(0.7) else None
    trips = trips or g.input([], np.int64, [np.array(3), np.array(1)])
    with g.scope() as nodes:
        step, goes_on, state = g.tensor([np.array(0)] * 2), g.tensor([np.array(True)] * 2), g.tensor(x.runs)
        g.pool.append(state)
        again = g.add("Identity", goes_on) if g.chance(0.7) else g.add("Less", step, 1)
        outputs = [again, *(same_shape_chain(g, state, g.randint(0, 3)) for _ in range(g.one_of(1, 2)))]
    body = _body(g, nodes, [step, goes_on, state], outputs)
    return g.choice(g.add_many("Loop", len(outputs) - 1, trips, np.array(True), x, body=body))


@move("control")
def scan(g, x):
    axis = any_axis(g, x.rank)
    need(x.is_filled)
    start = g.add("Gather", x, np.int64(0), axis=axis)
    with g.scope() as nodes:
        state, item = g.tensor(start.runs), g.tensor(start.runs)
        outputs = [g.add("Add", same_shape_chain(g, state, 2), item), same_shape_chain(g, item, 2)]
    how = {"scan_input_directions": maybe(g, [1]), "scan_output_directions": maybe(g, [1], 0.3)}
    body = _body(g, nodes, [state, item], outputs)
    return g.choice(
        g.add_many("Scan", 2, start, x, body=body, num_scan_inputs=1, scan_input_axes=[axis], **how)
    )
